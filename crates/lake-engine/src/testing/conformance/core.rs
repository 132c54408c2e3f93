//! The methods that every engine has.

use std::time::Duration;

use chrono::TimeDelta;

use super::suite::{Suite, before, day, extended, facts, provenance, rows};
use crate::testing::{Row, TIME_COLUMN};
use crate::{
    Cache, ColumnKind, Error, Expiry, FactsOptions, Fate, Group, Location, MaintainOptions, Pin, Result, TimeColumn,
    TimeRange, Work, wall_clock,
};

impl Suite<'_> {
    pub(super) async fn check_core(&self) -> Result<()> {
        self.tables_are_discovered_by_name().await?;
        self.facts_describe_the_live_rows().await?;
        self.expiry_removes_exactly_the_rows_before_the_cutoff().await?;
        self.a_bad_time_column_changes_nothing().await?;
        self.steps_see_what_others_wrote_since_the_table_was_opened().await?;
        self.compaction_keeps_the_rows_and_their_index().await?;
        self.cleanup_does_what_the_facts_forecast().await?;
        self.no_cache_changes_a_result().await?;
        self.maintain_keeps_every_row().await
    }

    async fn tables_are_discovered_by_name(&self) -> Result<()> {
        let b = self.fixture.create(self.root, "b").await?;
        let a = self.fixture.create(self.root, "a").await?;
        let found = self.engine.discover(self.root).await?;
        let found: Vec<_> = found.iter().map(|table| (table.name.as_str(), &table.location)).collect();
        assert_eq!(found, [("a", &a), ("b", &b)], "discover must list every table, in order of name");
        assert_eq!(self.engine.locate(&extended(&a, "/")).await?, a, "locate must give one spelling for one place");

        let missing = self.engine.open(&Location::new(extended(self.root, "/missing")), None).await;
        assert!(matches!(missing, Err(Error::NotFound { .. })), "opening a missing table must fail with NotFound");
        Ok(())
    }

    async fn facts_describe_the_live_rows(&self) -> Result<()> {
        let undated = vec![Row { id: 100, time: None }];
        let (location, mut table) = self.table("facts", &[rows(0..10), undated]).await?;
        self.fixture.delete(&location, &[0, 9]).await?;

        let columns = table.columns().await?;
        assert!(columns.iter().any(|column| column.name == TIME_COLUMN && column.kind == ColumnKind::Timestamp));
        let facts = facts(table.as_mut()).await?;
        let parts: Vec<_> =
            facts.parts.iter().map(|part| (part.rows, part.due_rows, part.null_times, part.time)).collect();
        assert_eq!(
            parts,
            [(8, 4, 0, Some(TimeRange { min: day(1), max: day(8) })), (1, 0, 1, None)],
            "facts must describe the live rows of each part"
        );
        assert!(facts.stored_bytes >= facts.total(|part| part.bytes) && facts.parts.iter().all(|part| part.bytes > 0));
        let superseded: Vec<_> = facts.snapshots.iter().map(|snapshot| snapshot.superseded_at.is_some()).collect();
        assert_eq!(superseded, [true, true, true, false], "every snapshot but the current one must be superseded");
        assert!(facts.snapshots[3].expired_bytes > 0);
        Ok(())
    }

    async fn expiry_removes_exactly_the_rows_before_the_cutoff(&self) -> Result<()> {
        let mixed = vec![Row { id: 100, time: None }, Row { id: 101, time: Some(day(0)) }];
        let (location, mut table) = self.table("expiry", &[rows(0..3), rows(3..8), mixed]).await?;

        assert_eq!(
            table.expire(&before(day(5)), &provenance()).await?.rows_expired,
            6,
            "expire must count the rows before the cutoff"
        );
        assert_eq!(
            self.fixture.ids(&location).await?,
            [5, 6, 7, 100],
            "expire must delete exactly the rows before the cutoff"
        );

        let snapshots = facts(table.as_mut()).await?.snapshots.len();
        assert_eq!(table.expire(&before(day(5)), &provenance()).await?, Work::default());
        assert_eq!(facts(table.as_mut()).await?.snapshots.len(), snapshots, "an idle step must make no snapshot");

        table.expire(&before(day(5) + TimeDelta::nanoseconds(1)), &provenance()).await?;
        assert_eq!(self.fixture.ids(&location).await?, [6, 7, 100], "a cutoff must count to the nanosecond");
        Ok(())
    }

    async fn a_bad_time_column_changes_nothing(&self) -> Result<()> {
        let (location, mut table) = self.table("bad_column", &[rows(0..2)]).await?;
        for name in ["no_such_column", "id"] {
            let result = table.expire(&Expiry::new(TimeColumn::new(name, None), day(9)), &provenance()).await;
            assert!(matches!(&result, Err(error @ Error::BadTimeColumn { .. }) if error.to_string().contains("`ts`")));
        }
        assert_eq!(self.fixture.ids(&location).await?, [0, 1], "a bad time column must delete no row");
        Ok(())
    }

    async fn steps_see_what_others_wrote_since_the_table_was_opened(&self) -> Result<()> {
        let (location, mut table) = self.table("others", &[rows(5..7), rows(7..9), rows(9..10)]).await?;
        let parts = facts(table.as_mut()).await?.parts;
        self.fixture.append(&location, &rows(0..2)).await?;
        self.fixture.delete(&location, &[6, 9]).await?;

        assert_eq!(
            table.expire(&before(day(5)), &provenance()).await?.rows_expired,
            2,
            "expire must see rows appended since the table was opened"
        );
        let groups = [Group::of(&parts[..2]), Group::of(&parts[2..])];
        assert_eq!(
            table.compact(&groups, &provenance()).await?.parts_compacted,
            2,
            "compact must leave out a part that is gone"
        );
        assert_eq!(
            self.fixture.ids(&location).await?,
            [5, 7, 8],
            "compact must not bring back rows that others have deleted"
        );
        Ok(())
    }

    async fn compaction_keeps_the_rows_and_their_index(&self) -> Result<()> {
        let (location, mut table) = self.table("compaction", &[rows(0..3), rows(3..6), rows(6..9)]).await?;
        self.fixture.index(&location).await?;
        self.fixture.append(&location, &rows(9..11)).await?;
        self.fixture.delete(&location, &[1]).await?;
        let old = facts(table.as_mut()).await?;
        assert_eq!((old.indices.len(), old.total(|part| part.unindexed_rows)), (1, 2));

        let work = table.compact(&[Group::of([&old.parts[0], &old.parts[2]])], &provenance()).await?;
        assert!(work.parts_compacted == 2 && work.bytes_written > 0);
        let new = facts(table.as_mut()).await?;
        assert_eq!(new.snapshots.len() as u64, old.snapshots.len() as u64 + 1 + old.parts[0].extra_snapshots);
        assert_eq!((new.parts.len(), new.total(|part| part.deleted_rows)), (3, 0));
        assert_eq!(new.total(|part| part.unindexed_rows), 2);

        assert_eq!(table.refresh_indices(&provenance()).await?.rows_indexed, 2);
        assert_eq!(table.refresh_indices(&provenance()).await?, Work::default());
        let refreshed = facts(table.as_mut()).await?;
        assert_eq!(refreshed.total(|part| part.unindexed_rows), 0);
        assert_eq!(refreshed.snapshots.len(), new.snapshots.len() + 1);
        assert_eq!(
            self.fixture.ids(&location).await?,
            [0, 2, 3, 4, 5, 6, 7, 8, 9, 10],
            "compact and refresh_indices must keep every live row"
        );
        Ok(())
    }

    async fn cleanup_does_what_the_facts_forecast(&self) -> Result<()> {
        let (location, mut table) = self.table("cleanup", &[rows(0..1)]).await?;
        self.fixture.tag(&location, "keep").await?;
        self.fixture.append(&location, &rows(1..2)).await?;
        table.expire(&before(day(5)), &provenance()).await?;
        for id in 5..25 {
            self.fixture.append(&location, &rows(id..id + 1)).await?;
        }
        let old = facts(table.as_mut()).await?;
        let (fates, forecast) = old.forecast_cleanup(0, 0, Duration::ZERO, wall_clock());
        assert_eq!(fates[1].1, Fate::Pinned(vec![Pin::Tag("keep".into())]));
        assert!(forecast.versions_removed >= 3 && forecast.bytes_freed > 0);

        let graced = table.clean_up(Duration::from_secs(3600)).await?;
        assert_eq!(
            graced,
            Work { versions_kept_by_grace: forecast.versions_removed, ..Work::default() },
            "clean_up must keep what the grace period keeps"
        );

        assert_eq!(table.clean_up(Duration::ZERO).await?, forecast, "clean_up must do what the facts forecast");
        table.reconcile().await?;
        let new = facts(table.as_mut()).await?;
        let kept = fates.iter().filter(|(_, fate)| *fate != Fate::Removed).map(|(snapshot, _)| &snapshot.id);
        assert!(new.snapshots.iter().map(|snapshot| &snapshot.id).eq(kept));
        assert_eq!(new.stored_bytes, old.stored_bytes - forecast.bytes_freed);
        assert_eq!(self.fixture.ids(&location).await?, Vec::from_iter(5..25), "clean_up must keep every live row");
        Ok(())
    }

    async fn no_cache_changes_a_result(&self) -> Result<()> {
        let (_, mut table) = self.table("cache", &[rows(0..2), rows(10..12)]).await?;
        facts(table.as_mut()).await?;
        for cache in [table.cache(), Some(Cache::new(b"damaged".to_vec()))] {
            // The same place, snapshot count, part ids and sizes, with the old and the new rows swapped.
            let (location, _) = self.table("cache", &[rows(10..12), rows(0..2)]).await?;
            let mut table = self.engine.open(&location, cache).await?;
            let options = FactsOptions { expiry: Some(before(day(5))), ..FactsOptions::default() };
            let due: Vec<_> = table.facts(&options).await?.parts.iter().map(|part| part.due_rows).collect();
            assert_eq!(due, [0, 2], "a cache must not change the facts");
            table.expire(&before(day(5)), &provenance()).await?;
            assert_eq!(self.fixture.ids(&location).await?, [10, 11], "a cache must not change what expire deletes");
        }
        Ok(())
    }

    async fn maintain_keeps_every_row(&self) -> Result<()> {
        let parts: Vec<_> = (0..20).map(|id| rows(id..id + 1)).collect();
        let (location, mut table) = self.table("maintain", &parts).await?;
        let old = facts(table.as_mut()).await?;

        let dry_run = MaintainOptions { dry_run: true, ..MaintainOptions::default() };
        let forecast = self.engine.maintain(&location, &dry_run).await?.work;
        assert_eq!(facts(table.as_mut()).await?, old, "a dry run must write nothing");

        let work = self.engine.maintain(&location, &MaintainOptions::default()).await?.work;
        assert_eq!((work.parts_compacted, forecast.parts_compacted), (20, 20));
        assert!(work.versions_removed > 0 && work.versions_removed == forecast.versions_removed);
        assert_eq!(self.fixture.ids(&location).await?, Vec::from_iter(0..20), "maintain must keep every row");
        assert_eq!(self.engine.maintain(&location, &MaintainOptions::default()).await?.work, Work::default());
        Ok(())
    }
}
