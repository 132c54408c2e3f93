//! What a sweep records about a dataset for later sweeps: the brake's baseline, and what erasure is owed.

use chrono::TimeDelta;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::row::Columns;
use crate::{Catalog, Change, DatasetId, Result, Target, Timestamp};

/// What the last sweep saw. The brake compares the next sweep with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Baseline {
    /// The time on that sweep's clock.
    pub at: Timestamp,
    /// The time between that sweep and the one before it.
    pub gap: TimeDelta,
    /// The table had no row before this time.
    pub cutoff: Option<Timestamp>,
    /// The live rows after that sweep.
    pub rows: u64,
    /// How many rows that are long due the operator has [agreed to](Change::agree_to_rows) since.
    pub agreed_rows: u64,
}

/// How far a table's history has been checked for other programs' deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryPosition {
    /// The serial number of the newest version that was checked.
    pub serial: u64,
    /// When it was checked.
    pub at: Timestamp,
}

/// What earlier sweeps recorded about a dataset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepState {
    /// None before the first sweep.
    pub baseline: Option<Baseline>,
    /// When the oldest of the rows that are yet to be scrubbed expired. It is 1970 until the first scrub.
    pub unerased_since: Option<Timestamp>,
    /// Whether the ledger has a request on the dataset that is neither done nor waived.
    pub has_active_erasures: bool,
    /// Whether one of them needs a scrub now.
    pub awaits_scrub: bool,
    /// Whether one of them has had its scrub, and some file may still contain its rows.
    pub awaits_cleanup: bool,
    /// None before the first scrub.
    pub history: Option<HistoryPosition>,
    /// Until this time, another purge continues the last one.
    pub purge_continues_until: Option<Timestamp>,
    /// Whether the dataset's `last_error` says that the brake skipped it.
    pub braked: bool,
    /// Whether nobody has agreed yet that a row may expire whose time is text in another form than ISO 8601.
    pub has_unconfirmed_time_forms: bool,
    /// If the table was idle by this time, an operator has agreed that its rows go.
    pub idleness_agreed_at: Option<Timestamp>,
    /// Whether a sweep has begun to remove the table, so that its absence is no failure.
    pub is_being_removed: bool,
}

impl SweepState {
    pub(crate) fn in_row(row: &AnyRow) -> Result<Self> {
        let baseline = |at| {
            let gap = TimeDelta::seconds(row.try_get("seen_gap")?);
            let (cutoff, rows) = (row.time("seen_cutoff")?, row.count("seen_rows")?);
            Ok::<_, crate::Error>(Baseline { at, gap, cutoff, rows, agreed_rows: row.count("agreed_rows")? })
        };
        let baseline = row.time("seen_at")?.map(baseline).transpose()?;
        let checked = row.try_get::<Option<i64>, _>("watched_serial")?.zip(row.time("watched_at")?);
        Ok(Self {
            baseline,
            unerased_since: row.time("unerased_since")?,
            has_active_erasures: row.flag("active_erasures")?,
            awaits_scrub: row.flag("awaits_scrub")?,
            awaits_cleanup: row.flag("awaits_cleanup")?,
            history: checked.map(|(serial, at)| HistoryPosition { serial: serial.cast_unsigned(), at }),
            purge_continues_until: row.time("purge_continues_until")?,
            braked: row.flag("braked")?,
            has_unconfirmed_time_forms: row.flag("unconfirmed_time_forms")?,
            idleness_agreed_at: row.time("idleness_agreed_at")?,
            is_being_removed: row.flag("is_being_removed")?,
        })
    }
}

impl Change {
    /// Marks the rows that are due as confirmed, so that they do not trip the brake. It covers every dataset that the
    /// target's policy governs.
    ///
    /// The brake also treats the time of this change as the time of their last sweep.
    pub async fn confirm_due_rows(&mut self, target: &Target) -> Result<()> {
        let query = sqlx::query(
            "UPDATE sweep_states SET seen_cutoff = NULL, seen_at = $3
             WHERE environment = $1 AND seen_at IS NOT NULL AND name IN (
                 SELECT name FROM datasets
                 WHERE environment = $1 AND (name = $2 OR $2 IS NULL AND (cold_days IS NULL OR inherits_cold = 1)))",
        );
        let at = self.at.timestamp_micros();
        query.bind(target.environment().as_str()).bind(target.name()).bind(at).execute(self.connection()).await?;
        Ok(())
    }

    /// Narrows [`Self::confirm_due_rows`] to the `rows` that were due when the dataset's cutoff was `cutoff`.
    pub async fn bound_confirmed_rows(&mut self, id: &DatasetId, cutoff: Timestamp, rows: u64) -> Result<()> {
        let sql = "UPDATE sweep_states SET seen_cutoff = $3, agreed_rows = $4
                   WHERE environment = $1 AND name = $2 AND seen_at IS NOT NULL AND seen_cutoff IS NULL";
        let query = sqlx::query(sql).bind(id.environment.as_str()).bind(id.name());
        query.bind(cutoff.timestamp_micros()).bind(rows.cast_signed()).execute(self.connection()).await?;
        Ok(())
    }

    /// Has the brake compare a dataset's next sweep with the last one of `original`, whose table it has or has a copy of.
    pub async fn inherit_brake(&mut self, id: &DatasetId, original: &DatasetId) -> Result<()> {
        let query = sqlx::query(
            "UPDATE sweep_states SET seen_at = o.seen_at, seen_gap = o.seen_gap, seen_cutoff = o.seen_cutoff,
                 seen_rows = o.seen_rows, agreed_rows = o.agreed_rows
             FROM (SELECT * FROM sweep_states WHERE environment = $3 AND name = $4) AS o
             WHERE sweep_states.environment = $1 AND sweep_states.name = $2",
        );
        let query = query.bind(id.environment.as_str()).bind(id.name());
        query.bind(original.environment.as_str()).bind(original.name()).execute(self.connection()).await?;
        Ok(())
    }

    /// Sets [`SweepState::braked`].
    pub async fn trip_brake(&mut self, id: &DatasetId) -> Result<()> {
        let query = sqlx::query("UPDATE sweep_states SET braked = 1 WHERE environment = $1 AND name = $2");
        query.bind(id.environment.as_str()).bind(id.name()).execute(self.connection()).await?;
        Ok(())
    }

    /// Lets this many more rows pass the brake than the time explains. It confirms no other row.
    pub async fn agree_to_rows(&mut self, id: &DatasetId, rows: u64) -> Result<()> {
        let sql = "UPDATE sweep_states SET agreed_rows = agreed_rows + $3 WHERE environment = $1 AND name = $2";
        let query = sqlx::query(sql).bind(id.environment.as_str()).bind(id.name()).bind(rows.cast_signed());
        query.execute(self.connection()).await?;
        Ok(())
    }

    /// Sets [`SweepState::idleness_agreed_at`].
    pub async fn agree_to_idleness(&mut self, id: &DatasetId, at: Timestamp) -> Result<()> {
        let query = sqlx::query("UPDATE sweep_states SET idleness_agreed_at = $3 WHERE environment = $1 AND name = $2");
        query
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(at.timestamp_micros())
            .execute(self.connection())
            .await?;
        Ok(())
    }

    /// Sets [`SweepState::is_being_removed`].
    pub async fn note_removal(&mut self, id: &DatasetId, has_begun: bool) -> Result<()> {
        let query = sqlx::query("UPDATE sweep_states SET is_being_removed = $3 WHERE environment = $1 AND name = $2");
        query
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(i64::from(has_begun))
            .execute(self.connection())
            .await?;
        Ok(())
    }

    /// Clears [`SweepState::has_unconfirmed_time_forms`].
    pub async fn confirm_time_forms(&mut self, id: &DatasetId) -> Result<()> {
        let query =
            sqlx::query("UPDATE sweep_states SET unconfirmed_time_forms = 0 WHERE environment = $1 AND name = $2");
        query.bind(id.environment.as_str()).bind(id.name()).execute(self.connection()).await?;
        Ok(())
    }
}

impl Catalog {
    /// Records that rows which expire or were deleted at `since` will need a scrub. Call it before deleting any.
    ///
    /// The record survives a power cut.
    pub async fn note_expiry(&self, id: &DatasetId, since: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "UPDATE sweep_states SET unerased_since = $3
             WHERE environment = $1 AND name = $2 AND (unerased_since IS NULL OR unerased_since > $3)",
        );
        query
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(since.timestamp_micros())
            .execute(&self.changes)
            .await?;
        Ok(())
    }

    /// Records that a purge has scrubbed all rows that expired before `until`.
    pub async fn note_purge(&self, id: &DatasetId, until: Timestamp) -> Result<()> {
        // The column is not cleared, because a sweep may have expired more rows during the purge.
        let sql =
            "UPDATE sweep_states SET unerased_since = $3 WHERE environment = $1 AND name = $2 AND unerased_since < $3";
        let query = sqlx::query(sql).bind(id.environment.as_str()).bind(id.name());
        query.bind(until.timestamp_micros()).execute(&self.work).await?;
        Ok(())
    }

    /// Records how far the table's history has been checked, and until when a purge can be continued.
    pub async fn note_history(
        &self,
        id: &DatasetId,
        checked: Option<HistoryPosition>,
        purge_until: Option<Timestamp>,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE sweep_states SET watched_serial = $3, watched_at = $4, purge_continues_until = $5
             WHERE environment = $1 AND name = $2",
        );
        (query.bind(id.environment.as_str()).bind(id.name()))
            .bind(checked.map(|position| position.serial.cast_signed()))
            .bind(checked.map(|position| position.at.timestamp_micros()))
            .bind(purge_until.map(|until| until.timestamp_micros()))
            .execute(&self.work)
            .await?;
        Ok(())
    }
}

impl crate::Run {
    /// Records that the rows expired so far are scrubbed.
    pub async fn note_scrub(&self, id: &DatasetId) -> Result<()> {
        let sql = "UPDATE sweep_states SET unerased_since = NULL WHERE environment = $1 AND name = $2
                     AND EXISTS (SELECT 1 FROM leases WHERE environment = $1 AND name = $2 AND held_by = $3)";
        sqlx::query(sql)
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(self.id)
            .execute(&self.catalog.work)
            .await?;
        Ok(())
    }
}
