//! The checks of [`Capability::Erasure`].

use std::time::Duration;

use super::step::Step;
use super::suite::{Suite, facts, provenance, rows, snapshot_ids};
use crate::{Capability, Changes, Fate, Result, Snapshot, wall_clock};

/// The ids of the snapshots that a cleanup with no grace period keeps.
fn kept(snapshots: &[Snapshot]) -> Vec<String> {
    let fates = Fate::of(snapshots, Duration::ZERO, wall_clock());
    snapshots.iter().zip(fates).filter(|(_, fate)| *fate != Fate::Removed).map(|(kept, _)| kept.id.clone()).collect()
}

impl Suite<'_> {
    pub(super) async fn check_erasure(&self) -> Result<()> {
        self.a_scrub_drops_the_deleted_rows_and_marks_the_older_snapshots().await?;
        self.cleanup_ignores_the_version_count_but_not_the_grace_period().await?;
        self.cleanup_keeps_a_pinned_snapshot().await?;
        self.remains_reports_an_orphan().await?;
        self.the_history_shows_deletes_and_scrubs().await?;
        if self.has(Capability::ColdTier).await? {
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

        table.erasure().ok_or(Capability::Erasure)?.scrub(&provenance()).await?;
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
        table.erasure().ok_or(Capability::Erasure)?.scrub(&provenance()).await?;
        let is_marked = facts(table.as_mut()).await?.snapshots[..count].iter().all(|snapshot| snapshot.has_remains);
        assert!(is_marked, "a second scrub must cover the rows that were deleted since the first");
        Ok(())
    }

    async fn cleanup_ignores_the_version_count_but_not_the_grace_period(&self) -> Result<()> {
        let (location, mut table) = self.table("erase", &[rows(0..3), rows(3..8)]).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        table.erasure().ok_or(Capability::Erasure)?.scrub(&provenance()).await?;
        self.fixture.append(&location, &rows(8..10)).await?;
        let old = facts(table.as_mut()).await?;

        table.clean_up(Duration::from_secs(3600)).await?;
        let graced = snapshot_ids(&facts(table.as_mut()).await?);
        assert_eq!(graced, snapshot_ids(&old), "clean_up must keep what the grace period keeps");
        let stored = self.fixture.stored_ids(&location).await?;
        assert_eq!(stored, Vec::from_iter(0..10), "the snapshots in the grace period must keep their files");

        let expected = kept(&old.snapshots);
        let work = table.clean_up(Duration::ZERO).await?;
        let new = snapshot_ids(&facts(table.as_mut()).await?);
        assert_eq!(new, expected, "clean_up must ignore the version count for exactly the snapshots that have remains");
        let removed = (old.snapshots.len() - new.len()) as u64;
        assert_eq!(work.versions_removed, removed, "clean_up must count the snapshots that it removes");
        let live = Vec::from_iter(5..10);
        assert_eq!(self.fixture.stored_ids(&location).await?, live, "no file must hold an erased row");
        assert_eq!(self.fixture.ids(&location).await?, live, "clean_up must keep every live row");
        assert_eq!(
            table.erasure().ok_or(Capability::Erasure)?.remains().await?,
            [""; 0],
            "remains must be empty once the rows are erased"
        );
        self.assert_idle(&location, table.as_mut(), &Step::CleanUp).await
    }

    async fn cleanup_keeps_a_pinned_snapshot(&self) -> Result<()> {
        let (location, mut table) = self.table("erase_pinned", &[rows(0..8)]).await?;
        self.fixture.tag(&location, "keep").await?;
        let tagged = Vec::from_iter(snapshot_ids(&facts(table.as_mut()).await?).pop());
        for step in [Step::Expire(5), Step::Scrub, Step::CleanUp] {
            step.run(table.as_mut()).await?;
        }
        let snapshots = facts(table.as_mut()).await?.snapshots;
        let left: Vec<_> = snapshots.into_iter().filter(|kept| kept.has_remains).map(|kept| kept.id).collect();
        assert_eq!(left, tagged, "clean_up must keep a pinned snapshot, and show that it has remains");
        let stored = self.fixture.stored_ids(&location).await?;
        assert_eq!(stored, Vec::from_iter(0..8), "clean_up must keep the files of a pinned snapshot");
        Ok(())
    }

    async fn remains_reports_an_orphan(&self) -> Result<()> {
        let (location, mut table) = self.table("remains", &[rows(0..8)]).await?;
        self.fixture.leave_orphan(&location).await?;
        for step in [Step::Expire(5), Step::Scrub, Step::CleanUp] {
            step.run(table.as_mut()).await?;
        }
        assert!(
            !table.erasure().ok_or(Capability::Erasure)?.remains().await?.is_empty(),
            "remains must report an orphan that may hold deleted rows"
        );
        Ok(())
    }

    async fn erasure_reaches_the_cold_tier(&self) -> Result<()> {
        let (location, mut table) = self.table("erase_cold", &[rows(0..8)]).await?;
        self.move_every_part(table.as_mut()).await?;
        let cold_bytes = facts(table.as_mut()).await?.total(|part| part.cold_bytes);
        for step in [Step::Expire(5), Step::Scrub, Step::CleanUp, Step::Reconcile] {
            step.run(table.as_mut()).await?;
        }
        // An engine may write the scrubbed part to either tier.
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.total(|part| part.deleted_rows), 0, "scrub must leave no deleted row in a cold part");
        let unneeded = new.stored_cold_bytes.saturating_sub(new.total(|part| part.cold_bytes));
        assert!(unneeded < cold_bytes, "clean_up and reconcile must delete the cold file that held the erased rows");
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 7], "erasure must keep the live rows of a cold part");
        Ok(())
    }

    async fn the_history_shows_deletes_and_scrubs(&self) -> Result<()> {
        let (location, mut table) = self.table("history", &[rows(0..3), rows(3..8), rows(8..9)]).await?;
        let old = facts(table.as_mut()).await?;
        let serials: Option<Vec<_>> = old.snapshots.iter().map(|snapshot| snapshot.serial).collect();
        assert!(serials.is_some_and(|all| all.is_sorted_by(|a, b| a < b)), "each snapshot must have a greater serial");
        assert_eq!(old.last_scrub, None, "a table that was never scrubbed must have no last scrub");

        let start = old.serial().unwrap_or_default();
        self.fixture.append(&location, &rows(9..10)).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        assert_eq!(
            table.erasure().ok_or(Capability::Erasure)?.changes_since(start).await?,
            Changes::default(),
            "an append or an expiry must be no change"
        );
        // This delete drops a whole part, so no part shows it.
        self.fixture.delete(&location, &[8]).await?;
        let changes = table.erasure().ok_or(Capability::Erasure)?.changes_since(start).await?;
        assert!(changes.removed_at.is_some(), "changes_since must report another program's delete");
        assert!(!changes.was_restored, "a delete must not count as a restore");

        Step::Scrub.run(table.as_mut()).await?;
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.last_scrub, new.serial(), "the last scrub must be the snapshot that it made");
        let scrub = new.last_scrub.unwrap_or_default();
        assert!(
            table.erasure().ok_or(Capability::Erasure)?.scrub_has_lasted(scrub).await?,
            "a scrub that nothing has undone must have lasted"
        );
        Step::CleanUp.run(table.as_mut()).await?;
        assert_eq!(
            table.erasure().ok_or(Capability::Erasure)?.changes_since(start).await?,
            Changes::UNKNOWN,
            "a history that is gone must be unknown"
        );
        Ok(())
    }
}
