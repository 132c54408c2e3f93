//! What the core promises to a caller that comes back: to read again, to repeat a step, or to look for new tables.

use std::collections::HashSet;
use std::time::Duration;

use super::step::Step;
use super::suite::{Suite, day, facts, rows, snapshot_ids};
use crate::{Error, Expiry, FactsOptions, Group, MaintainOptions, OpenOptions, Result, TimeColumn};

impl Suite<'_> {
    pub(super) async fn check_repetition(&self) -> Result<()> {
        self.only_unknown_tables_are_discovered_as_new().await?;
        self.reading_changes_nothing().await?;
        self.a_repeated_step_does_nothing().await?;
        self.a_stale_cache_hides_no_row().await?;
        self.a_watcher_sees_each_commit().await?;
        self.maintain_honours_the_grace_period().await
    }

    async fn a_watcher_sees_each_commit(&self) -> Result<()> {
        let (location, mut table) = self.table("watched", &[rows(0..3)]).await?;
        let options = FactsOptions::default();
        table.current_facts(&options).await?;
        let mark = self.engine.change_mark(&location).await?;
        assert_eq!(self.engine.change_mark(&location).await?, mark, "change_mark must not change without a commit");

        // A mark may miss a commit that is made just as it is taken.
        std::thread::sleep(Duration::from_millis(20));
        self.fixture.append(&location, &rows(3..5)).await?;
        self.fixture.append(&location, &rows(5..8)).await?;
        let is_noticed = mark.is_none() || self.engine.change_mark(&location).await? != mark;
        assert!(is_noticed, "change_mark must change with a commit");
        let current = table.current_facts(&options).await?;
        assert_eq!(current.total(|part| part.rows), 8, "current_facts must describe the newest snapshot");
        Ok(())
    }

    async fn only_unknown_tables_are_discovered_as_new(&self) -> Result<()> {
        let known = self.engine.discover(self.root).await?;
        let known: HashSet<_> = known.iter().map(|table| table.location.place()).collect();
        let location = self.fixture.create(self.root, "new").await?;
        let found = self.engine.discover_new(self.root, &known).await?;
        let found: Vec<_> = found.iter().map(|table| (table.name.as_str(), &table.location)).collect();
        assert_eq!(found, [("new", &location)], "discover_new must list exactly the tables that are not known");
        Ok(())
    }

    async fn reading_changes_nothing(&self) -> Result<()> {
        let (location, mut table) = self.table("reading", &[rows(0..8)]).await?;
        let old = facts(table.as_mut()).await?;

        let mut other = self.engine.open(&location, table.cache()).await?;
        other.columns().await?;
        let expiry = Some(Expiry::new(TimeColumn::new("no_such_column", None), day(5)));
        let result = other.facts(&FactsOptions { expiry, ..FactsOptions::default() }).await;
        assert!(matches!(result, Err(Error::BadTimeColumn { .. })), "facts must refuse a missing column: {result:?}");
        let engine_options = [("no_such_option".to_owned(), "true".to_owned())].into();
        let result = self.engine.open_with(&location, OpenOptions { engine_options, ..OpenOptions::default() }).await;
        assert!(
            matches!(result, Err(Error::BadOption { .. })),
            "open_with must refuse an option that it does not know"
        );
        if let Some(copies) = other.copies() {
            assert_eq!(copies.sources().await?, [], "a table that is no clone must have no sources");
        }
        assert_eq!(facts(table.as_mut()).await?, old, "open, columns and facts must write nothing");
        Ok(())
    }

    async fn a_repeated_step_does_nothing(&self) -> Result<()> {
        let (location, mut table) = self.table("repeated", &[rows(0..3), rows(3..8), rows(8..10)]).await?;
        let compact = Step::Compact(vec![Group::of(&facts(table.as_mut()).await?.parts[1..])]);
        self.assert_idle(&location, table.as_mut(), &Step::Compact(Vec::new())).await?;
        self.assert_idle(&location, table.as_mut(), &Step::RefreshIndices).await?;
        for step in [Step::Expire(5), compact, Step::CleanUp, Step::Reconcile] {
            step.run(table.as_mut()).await?;
            self.assert_idle(&location, table.as_mut(), &step).await?;
        }
        Ok(())
    }

    async fn a_stale_cache_hides_no_row(&self) -> Result<()> {
        let (location, mut table) = self.table("stale_cache", &[rows(5..8)]).await?;
        facts(table.as_mut()).await?;
        self.fixture.append(&location, &rows(0..2)).await?;

        let mut reopened = self.engine.open(&location, table.cache()).await?;
        Step::Expire(5).run(reopened.as_mut()).await?;
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 7], "a stale cache must not hide due rows");
        Ok(())
    }

    async fn maintain_honours_the_grace_period(&self) -> Result<()> {
        let (location, mut table) = self.table("maintain_grace", &[]).await?;
        self.outlast_version_count(&location).await?;
        let old = snapshot_ids(&facts(table.as_mut()).await?);

        let options = MaintainOptions { grace: Duration::from_secs(3600), ..MaintainOptions::default() };
        let work = self.engine.maintain(&location, &options).await?.work;
        let new = snapshot_ids(&facts(table.as_mut()).await?);
        assert!(new.starts_with(&old), "maintain must keep what the grace period keeps: {old:?} became {new:?}");
        assert!(work.versions_kept_by_grace > 0, "maintain must count what the grace period keeps");
        Ok(())
    }
}
