//! The checks of [`Capability::Holds`].

use super::step::Step;
use super::suite::{Suite, facts, rows, snapshot_ids};
use crate::{Capability, Facts, MaintainOptions, Result, Work};

/// The ids of the snapshots that have a pin.
fn pinned(facts: &Facts) -> Vec<String> {
    facts.snapshots.iter().filter(|snapshot| !snapshot.pins.is_empty()).map(|snapshot| snapshot.id.clone()).collect()
}

impl Suite<'_> {
    pub(super) async fn check_holds(&self) -> Result<()> {
        self.a_hold_pins_one_snapshot_until_it_is_released().await?;
        self.a_held_table_loses_nothing_until_its_last_hold_ends().await
    }

    async fn a_hold_pins_one_snapshot_until_it_is_released(&self) -> Result<()> {
        let (location, mut table) = self.table("hold", &[rows(0..3)]).await?;
        assert!(
            !table.holds().ok_or(Capability::Holds)?.release("case").await?,
            "release must answer false when there is no such hold"
        );

        table.holds().ok_or(Capability::Holds)?.hold("case").await?;
        let held = facts(table.as_mut()).await?;
        assert_eq!(held.holds, ["case"], "facts must name the hold");
        let current = Vec::from_iter(snapshot_ids(&held).pop());
        assert_eq!(pinned(&held), current, "hold must pin the current snapshot");

        self.fixture.append(&location, &rows(3..6)).await?;
        table.holds().ok_or(Capability::Holds)?.hold("case").await?;
        let again = facts(table.as_mut()).await?;
        assert_eq!((pinned(&again), again.holds), (current, held.holds), "a repeated hold must keep its first pin");

        assert!(
            table.holds().ok_or(Capability::Holds)?.release("case").await?,
            "release must answer true when it ends a hold"
        );
        let released = facts(table.as_mut()).await?;
        assert!(!released.is_held() && pinned(&released).is_empty(), "release must remove the hold and its pin");
        assert!(
            !table.holds().ok_or(Capability::Holds)?.release("case").await?,
            "release must answer false when the hold has ended"
        );
        Ok(())
    }

    async fn a_held_table_loses_nothing_until_its_last_hold_ends(&self) -> Result<()> {
        let (location, mut table) = self.table("held", &[rows(0..3), rows(3..8)]).await?;
        self.fixture.delete(&location, &[7]).await?;
        let newer = self.outlast_version_count(&location).await?;
        let mut steps = vec![Step::Expire(5), Step::CleanUp];
        if self.has(Capability::Erasure).await? {
            steps.extend([Step::Scrub, Step::CleanUp]);
        }
        // The handle that runs the steps has seen the table without a hold, and another one places them.
        facts(table.as_mut()).await?;
        let mut other = self.engine.open(&location, None).await?;
        other.holds().ok_or(Capability::Holds)?.hold("case").await?;
        other.holds().ok_or(Capability::Holds)?.hold("audit").await?;

        for hold in ["case", "audit"] {
            for step in &steps {
                self.assert_stopped(&location, table.as_mut(), step, "a hold").await?;
            }
            let old = self.state(&location).await?;
            let work = self.engine.maintain(&location, &MaintainOptions::default()).await?.work;
            let new = self.state(&location).await?;
            assert_eq!((work, new), (Work::default(), old), "maintain must leave a held table alone");
            other.holds().ok_or(Capability::Holds)?.release(hold).await?;
        }

        for step in &steps {
            assert!(step.run(table.as_mut()).await?, "{} must do its work once the last hold has ended", step.name());
        }
        let live = Vec::from_iter((5..7).chain(newer));
        assert_eq!(self.fixture.ids(&location).await?, live, "the due rows must expire once the last hold has ended");
        Ok(())
    }
}
