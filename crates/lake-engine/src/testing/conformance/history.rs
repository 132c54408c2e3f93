//! The checks of [`Capability::History`].

use super::step::Step;
use super::suite::{Suite, facts, rows};
use crate::{Capability, Changes, Result};

impl Suite<'_> {
    pub(super) async fn check_history(&self) -> Result<()> {
        let (location, mut table) = self.table("history", &[rows(0..3), rows(3..8), rows(8..9)]).await?;
        let old = facts(table.as_mut()).await?;
        let serials: Option<Vec<_>> = old.snapshots.iter().map(|snapshot| snapshot.serial).collect();
        assert!(serials.is_some_and(|all| all.is_sorted_by(|a, b| a < b)), "each snapshot must have a greater serial");
        assert_eq!(old.last_scrub, None, "a table that was never scrubbed must have no last scrub");

        let start = old.serial().unwrap_or_default();
        self.fixture.append(&location, &rows(9..10)).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        assert_eq!(table.changes_since(start).await?, Changes::default(), "an append or an expiry must be no change");
        // This delete drops a whole part, so no part shows it.
        self.fixture.delete(&location, &[8]).await?;
        let changes = table.changes_since(start).await?;
        assert!(changes.removed_at.is_some(), "changes_since must report another program's delete");
        assert!(!changes.was_restored, "a delete must not count as a restore");

        if self.supports(Capability::Erasure) {
            Step::Scrub.run(table.as_mut()).await?;
            let new = facts(table.as_mut()).await?;
            assert_eq!(new.last_scrub, new.serial(), "the last scrub must be the snapshot that it made");
            let scrub = new.last_scrub.unwrap_or_default();
            assert!(table.scrub_has_lasted(scrub).await?, "a scrub that nothing has undone must have lasted");
            Step::Erase.run(table.as_mut()).await?;
            assert_eq!(table.changes_since(start).await?, Changes::UNKNOWN, "a history that is gone must be unknown");
        }
        Ok(())
    }
}
