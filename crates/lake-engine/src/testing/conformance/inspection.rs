//! The checks of [`Capability::Inspection`].

use super::step::Step;
use super::suite::{Suite, facts, rows};
use crate::{Capability, Result, wall_clock};

impl Suite<'_> {
    pub(super) async fn check_inspection(&self) -> Result<()> {
        self.a_healthy_table_has_no_fault().await?;
        self.an_orphan_is_listed_and_is_no_fault().await?;
        self.a_lost_file_is_a_fault("lost_current", 7, "the current snapshot").await?;
        self.a_lost_file_is_a_fault("lost_old", 0, "only old snapshots").await
    }

    async fn a_healthy_table_has_no_fault(&self) -> Result<()> {
        let (location, mut table) = self.table("healthy", &[rows(0..3), rows(3..8)]).await?;
        self.fixture.index(&location).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        let old = facts(table.as_mut()).await?;

        let inspection = table.inspection().ok_or(Capability::Inspection)?.inspect().await?;
        assert_eq!(inspection.faults, [], "inspect must find no fault in a healthy table");
        assert_eq!(inspection.orphans, [], "a file that an old snapshot names must not count as an orphan");
        assert_eq!(inspection.snapshots, old.snapshots.len() as u64, "inspect must check every snapshot");
        assert!(inspection.files >= 2, "inspect must count the files of every snapshot");
        assert_eq!(facts(table.as_mut()).await?, old, "inspect must write nothing");
        Ok(())
    }

    async fn an_orphan_is_listed_and_is_no_fault(&self) -> Result<()> {
        let (location, mut table) = self.table("orphan", &[rows(0..3)]).await?;
        self.fixture.leave_orphan(&location).await?;

        let inspection = table.inspection().ok_or(Capability::Inspection)?.inspect().await?;
        assert_eq!(inspection.faults, [], "an orphan must not count as a fault");
        let [orphan] = &inspection.orphans[..] else {
            panic!("inspect must list the one orphan, but it gave {:?}", inspection.orphans);
        };
        assert!(orphan.may_hold_rows && orphan.bytes > 0, "inspect must describe the orphan: {orphan:?}");

        assert!(orphan.due > wall_clock(), "a new orphan must not be due, since a writer may be about to commit it");
        Step::CleanUp.run(table.as_mut()).await?;
        assert_eq!(
            table.inspection().ok_or(Capability::Inspection)?.inspect().await?.orphans,
            inspection.orphans,
            "clean_up must keep an orphan until it is due"
        );
        Ok(())
    }

    /// Loses the file of the row `id`, once the first of two parts has expired.
    async fn a_lost_file_is_a_fault(&self, name: &str, id: i64, named_by: &str) -> Result<()> {
        let (location, mut table) = self.table(name, &[rows(0..3), rows(5..8)]).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        // The handle has seen the file, so an answer from memory would miss the loss.
        table.inspection().ok_or(Capability::Inspection)?.inspect().await?;
        self.fixture.lose_file(&location, id).await?;

        let faults = table.inspection().ok_or(Capability::Inspection)?.inspect().await?.faults;
        assert!(!faults.is_empty(), "inspect must find a lost file that is named by {named_by}");
        let is_explained = faults.iter().all(|fault| !fault.what.is_empty() && !fault.mend.is_empty());
        assert!(is_explained, "a fault must say what is wrong and how to fix it: {faults:?}");
        Ok(())
    }
}
