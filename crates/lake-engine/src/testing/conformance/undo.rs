//! The checks of [`Capability::Undo`].

use chrono::TimeDelta;

use super::step::Step;
use super::suite::{Suite, day, facts, rows};
use crate::{Capability, Error, Expired, Group, Result, RowRules, Table, wall_clock};

/// Expires the rows before this day, and returns the run that did.
pub(super) async fn expired_run(table: &mut dyn Table, cutoff: i64) -> Result<Expired> {
    Step::Expire(cutoff).run(table).await?;
    let newest = table
        .undoing()
        .ok_or(Capability::Undo)?
        .expiries()
        .await?
        .into_iter()
        .next()
        .filter(|run| run.cutoff == day(cutoff));
    Ok(newest.expect("expiries must list the run that has just expired rows, and list it first"))
}

impl Suite<'_> {
    pub(super) async fn check_undo(&self) -> Result<()> {
        self.expiries_lists_the_runs_that_deleted_rows().await?;
        self.undo_puts_back_the_rows_of_one_run_once().await?;
        self.a_run_whose_snapshots_are_gone_cannot_be_undone().await
    }

    async fn expiries_lists_the_runs_that_deleted_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("expiries", &[rows(0..3), rows(3..10)]).await?;
        self.fixture.delete(&location, &[1]).await?;
        Step::Expire(0).run(table.as_mut()).await?;
        assert_eq!(
            table.undoing().ok_or(Capability::Undo)?.expiries().await?,
            [],
            "expiries must list neither an idle run nor another program's delete"
        );

        Step::Expire(4).run(table.as_mut()).await?;
        self.fixture.delete(&location, &[9]).await?;
        Step::Expire(6).run(table.as_mut()).await?;
        let runs = table.undoing().ok_or(Capability::Undo)?.expiries().await?;
        let found: Vec<_> = runs.iter().map(|run| (&*run.run_id, run.cutoff, run.rows, run.later_changes)).collect();
        let expected = [("before-day-6", day(6), 2, 0), ("before-day-4", day(4), 3, 1)];
        assert_eq!(found, expected, "expiries must describe each run, newest first");
        for run in &runs {
            let is_pending = !run.undone && run.obstacle.is_none() && run.null_columns.is_empty();
            assert!(is_pending, "nothing must stand in the way of undoing {run:?}");
            let is_recent = (wall_clock() - run.at).abs() < TimeDelta::days(1);
            assert!(is_recent, "expiries must say when the rows were deleted: {run:?}");
        }
        Ok(())
    }

    async fn undo_puts_back_the_rows_of_one_run_once(&self) -> Result<()> {
        let (location, mut table) = self.table("undo", &[rows(0..3), rows(3..8), rows(8..10)]).await?;
        self.fixture.delete(&location, &[1]).await?;
        let first = expired_run(table.as_mut(), 4).await?;
        let second = expired_run(table.as_mut(), 6).await?;
        // The table moves on: the parts that held the rows are rewritten, and other programs write.
        let parts = facts(table.as_mut()).await?.parts;
        Step::Compact(vec![Group::of(&parts)]).run(table.as_mut()).await?;
        self.fixture.delete(&location, &[9]).await?;
        self.fixture.append(&location, &rows(10..11)).await?;
        let old = facts(table.as_mut()).await?;

        let count = table.undoing().ok_or(Capability::Undo)?.undo(&first, &[], &RowRules::default()).await?;
        let ids = self.fixture.ids(&location).await?;
        assert_eq!(ids, [0, 2, 3, 6, 7, 8, 10], "undo must put back exactly the rows that the run expired");
        assert_eq!(count, 3, "undo must count the rows that it puts back");
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.snapshots.len(), old.snapshots.len() + 1, "undo must make one snapshot");
        let times = (new.oldest(), new.total(|part| part.due_rows));
        assert_eq!(times, (Some(day(0)), 3), "the rows that undo puts back must have their times");
        let undone: Vec<_> =
            table.undoing().ok_or(Capability::Undo)?.expiries().await?.iter().map(|run| run.undone).collect();
        assert_eq!(undone, [false, true], "expiries must say which run is undone");

        // A second caller has its own handle, and a description of the run from before the undo.
        let mut other = self.engine.open(&location, None).await?;
        self.assert_idle(&location, other.as_mut(), &Step::Undo(first)).await?;

        assert_eq!(
            other.undoing().ok_or(Capability::Undo)?.undo(&second, &[], &RowRules::default()).await?,
            2,
            "undoing one run must leave another undoable"
        );
        let ids = self.fixture.ids(&location).await?;
        assert_eq!(ids, [0, 2, 3, 4, 5, 6, 7, 8, 10], "undo must put back exactly the rows that the run expired");
        Ok(())
    }

    async fn a_run_whose_snapshots_are_gone_cannot_be_undone(&self) -> Result<()> {
        let (location, mut table) = self.table("undo_too_late", &[rows(0..3)]).await?;
        let run = expired_run(table.as_mut(), 5).await?;
        self.outlast_version_count(&location).await?;
        Step::CleanUp.run(table.as_mut()).await?;
        assert_eq!(
            table.undoing().ok_or(Capability::Undo)?.expiries().await?,
            [],
            "expiries must not list a run whose rows no snapshot shows"
        );

        // A count of zero would tell the caller that the rows are back already.
        let old = self.state(&location).await?;
        let result = table.undoing().ok_or(Capability::Undo)?.undo(&run, &[], &RowRules::default()).await;
        assert!(matches!(result, Err(Error::Refused { .. })), "undo must refuse when the rows are gone: {result:?}");
        assert_eq!(self.state(&location).await?, old, "a refused undo must change nothing");
        Ok(())
    }
}
