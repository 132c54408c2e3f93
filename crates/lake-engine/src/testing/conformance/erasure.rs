//! The checks of [`Capability::Erasure`].

use std::time::Duration;

use super::step::Step;
use super::suite::{Suite, facts, provenance, rows, snapshot_ids};
use crate::{Capability, Fate, Result, Snapshot, wall_clock};

/// The ids of the snapshots that a cleanup with no grace period keeps.
fn kept(snapshots: &[Snapshot]) -> Vec<String> {
    let fates = Fate::of(snapshots, Duration::ZERO, wall_clock());
    snapshots.iter().zip(fates).filter(|(_, fate)| *fate != Fate::Removed).map(|(kept, _)| kept.id.clone()).collect()
}

impl Suite<'_> {
    pub(super) async fn check_erasure(&self) -> Result<()> {
        self.a_scrub_drops_the_deleted_rows_and_marks_the_older_snapshots().await?;
        self.erase_ignores_the_version_count_but_not_the_grace_period().await?;
        self.erase_keeps_a_pinned_snapshot().await?;
        self.remains_reports_an_orphan().await?;
        if self.supports(Capability::ColdTier) {
            self.erasure_reaches_the_cold_tier().await?;
        }
        Ok(())
    }

    async fn a_scrub_drops_the_deleted_rows_and_marks_the_older_snapshots(&self) -> Result<()> {
        let (location, mut table) = self.table("scrub", &[rows(0..3), rows(3..8), rows(8..11)]).await?;
        self.fixture.index(&location).await?;
        self.fixture.delete(&location, &[9]).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        let old = facts(table.as_mut()).await?;
        assert!(!old.snapshots.iter().any(|snapshot| snapshot.has_remains), "only a scrub must mark a snapshot");

        table.scrub(&provenance()).await?;
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.total(|part| part.deleted_rows), 0, "scrub must leave no deleted row in any part");
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 7, 8, 10], "scrub must keep every live row");
        let indexed = (&new.indices, new.total(|part| part.unindexed_rows));
        assert_eq!(indexed, (&old.indices, 0), "scrub must keep the indices, and every live row in them");
        let marks: Vec<_> = new.snapshots.iter().map(|snapshot| snapshot.has_remains).collect();
        let is_marked = marks.starts_with(&vec![true; old.snapshots.len()]) && marks.ends_with(&[false]);
        assert!(is_marked, "every snapshot from before a scrub must have remains, and the new one none: {marks:?}");
        assert!(!new.needs_scrub, "a table must need no scrub just after one");
        self.assert_idle(&location, table.as_mut(), &Step::Scrub).await?;

        // This delete drops a whole part, so no part shows a deleted row.
        self.fixture.append(&location, &rows(11..12)).await?;
        self.fixture.delete(&location, &[11]).await?;
        let count = facts(table.as_mut()).await?.snapshots.len();
        table.scrub(&provenance()).await?;
        let is_marked = facts(table.as_mut()).await?.snapshots[..count].iter().all(|snapshot| snapshot.has_remains);
        assert!(is_marked, "a second scrub must cover the rows that were deleted since the first");
        Ok(())
    }

    async fn erase_ignores_the_version_count_but_not_the_grace_period(&self) -> Result<()> {
        let (location, mut table) = self.table("erase", &[rows(0..3), rows(3..8)]).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        table.scrub(&provenance()).await?;
        self.fixture.append(&location, &rows(8..10)).await?;
        let old = facts(table.as_mut()).await?;

        table.erase(Duration::from_secs(3600)).await?;
        let graced = snapshot_ids(&facts(table.as_mut()).await?);
        assert_eq!(graced, snapshot_ids(&old), "erase must keep what the grace period keeps");
        let stored = self.fixture.stored_ids(&location).await?;
        assert_eq!(stored, Vec::from_iter(0..10), "the snapshots in the grace period must keep their files");

        table.clean_up(Duration::ZERO).await?;
        let cleaned = facts(table.as_mut()).await?;
        assert_eq!(snapshot_ids(&cleaned), kept(&old.snapshots), "clean_up must keep its version count after a scrub");

        let expected = kept(&Vec::from_iter(cleaned.snapshots.iter().cloned().map(Snapshot::when_erasing)));
        let work = table.erase(Duration::ZERO).await?;
        let new = snapshot_ids(&facts(table.as_mut()).await?);
        assert_eq!(new, expected, "erase must ignore the version count for exactly the snapshots that have remains");
        let removed = (cleaned.snapshots.len() - new.len()) as u64;
        assert_eq!(work.versions_removed, removed, "erase must count the snapshots that it removes");
        let live = Vec::from_iter(5..10);
        assert_eq!(self.fixture.stored_ids(&location).await?, live, "no file must hold an erased row");
        assert_eq!(self.fixture.ids(&location).await?, live, "erase must keep every live row");
        assert_eq!(table.remains().await?, [""; 0], "remains must be empty once the rows are erased");
        self.assert_idle(&location, table.as_mut(), &Step::Erase).await
    }

    async fn erase_keeps_a_pinned_snapshot(&self) -> Result<()> {
        let (location, mut table) = self.table("erase_pinned", &[rows(0..8)]).await?;
        self.fixture.tag(&location, "keep").await?;
        let tagged = Vec::from_iter(snapshot_ids(&facts(table.as_mut()).await?).pop());
        for step in [Step::Expire(5), Step::Scrub, Step::Erase] {
            step.run(table.as_mut()).await?;
        }
        let snapshots = facts(table.as_mut()).await?.snapshots;
        let left: Vec<_> = snapshots.into_iter().filter(|kept| kept.has_remains).map(|kept| kept.id).collect();
        assert_eq!(left, tagged, "erase must keep a pinned snapshot, and show that it has remains");
        let stored = self.fixture.stored_ids(&location).await?;
        assert_eq!(stored, Vec::from_iter(0..8), "erase must keep the files of a pinned snapshot");
        Ok(())
    }

    async fn remains_reports_an_orphan(&self) -> Result<()> {
        let (location, mut table) = self.table("remains", &[rows(0..8)]).await?;
        self.fixture.leave_orphan(&location).await?;
        for step in [Step::Expire(5), Step::Scrub, Step::Erase] {
            step.run(table.as_mut()).await?;
        }
        assert!(!table.remains().await?.is_empty(), "remains must report an orphan that may hold deleted rows");
        Ok(())
    }

    async fn erasure_reaches_the_cold_tier(&self) -> Result<()> {
        let (location, mut table) = self.table("erase_cold", &[rows(0..8)]).await?;
        self.move_every_part(table.as_mut()).await?;
        let cold_bytes = facts(table.as_mut()).await?.total(|part| part.cold_bytes);
        for step in [Step::Expire(5), Step::Scrub, Step::Erase, Step::Reconcile] {
            step.run(table.as_mut()).await?;
        }
        // An engine may write the scrubbed part to either tier.
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.total(|part| part.deleted_rows), 0, "scrub must leave no deleted row in a cold part");
        let unneeded = new.stored_cold_bytes.saturating_sub(new.total(|part| part.cold_bytes));
        assert!(unneeded < cold_bytes, "erase and reconcile must delete the cold file that held the erased rows");
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 7], "erasure must keep the live rows of a cold part");
        Ok(())
    }
}
