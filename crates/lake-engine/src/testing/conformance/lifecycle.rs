//! The checks of [`Capability::Lifecycle`].

use std::time::Duration;

use super::suite::{Suite, before, day, provenance, rows};
use crate::{
    Capability, Error, Expiry, Facts, FactsOptions, Group, Lifecycle, Location, Result, Table, TimeColumn, Timestamp,
};

fn of(table: &mut dyn Table) -> Result<&mut dyn Lifecycle> {
    Ok(table.lifecycle().ok_or(Capability::Lifecycle)?)
}

impl Suite<'_> {
    pub(super) async fn check_lifecycle(&self) -> Result<()> {
        self.write_times_outlast_maintenance().await?;
        self.only_an_empty_table_with_no_pin_is_removed().await
    }

    /// From a table that is opened anew, with no cache.
    async fn written_before(&self, location: &Location, cutoff: Timestamp) -> Result<Facts> {
        let expiry = Some(Expiry::new(TimeColumn::written(), cutoff));
        let options = FactsOptions { expiry, last_write: true, ..FactsOptions::default() };
        self.engine.open(location, None).await?.facts(&options).await
    }

    async fn write_times_outlast_maintenance(&self) -> Result<()> {
        let (location, mut table) = self.table("written", &[rows(0..3)]).await?;
        of(table.as_mut())?.record_write_times().await?;
        let started = crate::wall_clock();
        let later = self.outlast_version_count(&location).await?;
        let facts = self.written_before(&location, started).await?;
        let times: Vec<_> = facts.parts.iter().filter_map(|part| part.time).map(|time| time.max).collect();
        assert_eq!(times.len(), facts.parts.len(), "every row must have a time");
        assert!(times[1..].iter().all(|time| *time >= started), "no row may be older than its write");
        assert!(facts.last_write_at >= Some(started), "the last write must not be too early");

        let cutoff = times[0] + chrono::TimeDelta::nanoseconds(1);
        let due = self.written_before(&location, cutoff).await?.total(|part| part.due_rows);
        table.compact(&[Group::of(&facts.parts)], &provenance()).await?;
        table.clean_up(Duration::ZERO).await?;
        let after = self.written_before(&location, cutoff).await?;
        assert_eq!(after.total(|part| part.due_rows), due, "maintenance must not change a row's age");
        assert_eq!(after.last_write_at, facts.last_write_at, "maintenance must not count as a write");
        let work = table.expire(&Expiry::new(TimeColumn::written(), cutoff), &provenance()).await?;
        assert_eq!(work.rows_expired, due, "expire must delete the rows that were due");
        let left = self.fixture.ids(&location).await?;
        assert!(left.iter().all(|id| later.contains(id)), "the oldest rows must go first");
        Ok(())
    }

    async fn only_an_empty_table_with_no_pin_is_removed(&self) -> Result<()> {
        let serial =
            async |location| Ok::<_, Error>(self.written_before(location, day(0)).await?.serial().unwrap_or(0));
        let is_refused = |result| matches!(result, Err(Error::Refused { .. } | Error::Stopped { .. }));
        let (tagged, mut table) = self.table("tagged_and_empty", &[]).await?;
        self.fixture.tag(&tagged, "kept").await?;
        assert!(is_refused(of(table.as_mut())?.remove(serial(&tagged).await?, Duration::ZERO).await), "it has a tag");

        let (location, mut table) = self.table("removed", &[rows(0..3)]).await?;
        let with_rows = serial(&location).await?;
        assert!(of(table.as_mut())?.removal_blocker().await?.is_some(), "a live row must block a removal");
        assert!(is_refused(of(table.as_mut())?.remove(with_rows, Duration::ZERO).await), "it has a live row");
        table.expire(&before(day(5)), &provenance()).await?;
        let (empty, hour) = (serial(&location).await?, Duration::from_secs(3600));
        assert_eq!(of(table.as_mut())?.removal_blocker().await?, None, "nothing needs this table");
        assert!(is_refused(of(table.as_mut())?.remove(with_rows, Duration::ZERO).await), "it has changed");
        assert!(is_refused(of(table.as_mut())?.remove(empty, hour).await), "remove must keep to the grace period");
        of(table.as_mut())?.remove(empty, Duration::ZERO).await?;
        let opened = self.engine.open(&location, None).await.map(drop);
        assert!(matches!(opened, Err(Error::NotFound { .. })), "remove must leave nothing: {opened:?}");
        Ok(())
    }
}
