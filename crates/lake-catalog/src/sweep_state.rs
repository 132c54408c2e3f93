//! What a sweep records about a dataset for later sweeps: the brake's baseline, and how far erasure has come.

use chrono::TimeDelta;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::row::Columns;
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
}

/// What earlier sweeps recorded about a dataset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepState {
    /// None before the first sweep.
    pub baseline: Option<Baseline>,
    /// When the oldest of the rows that are yet to be scrubbed expired. It is 1970 until the first scrub.
    pub unerased_since: Option<Timestamp>,
    /// Whether some file may still contain rows that a scrub has removed from the current version.
    pub erasing: bool,
    /// Whether the dataset's `last_error` says that the brake skipped it.
    pub braked: bool,
}

impl SweepState {
    pub(crate) fn in_row(row: &AnyRow) -> Result<Self> {
        let baseline = |at| {
            let gap = TimeDelta::seconds(row.try_get("seen_gap")?);
            Ok::<_, crate::Error>(Baseline { at, gap, cutoff: row.time("seen_cutoff")?, rows: row.count("seen_rows")? })
        };
        let baseline = row.time("seen_at")?.map(baseline).transpose()?;
        let unerased_since = row.time("unerased_since")?;
        Ok(Self { baseline, unerased_since, erasing: row.flag("erasing")?, braked: row.flag("braked")? })
    }
}

#[doc(hidden)]
impl Change {
    /// Marks the rows that are due as confirmed, so that they do not trip the brake. It covers every dataset that the
    /// target's policy governs.
    ///
    /// With `confirm_clock`, the brake also treats the time of this change as the time of their last sweep.
    pub async fn confirm_due_rows(&mut self, target: &Target, confirm_clock: bool) -> Result<()> {
        let query = sqlx::query(
            "UPDATE leases SET seen_cutoff = NULL, seen_at = COALESCE($3, seen_at)
             WHERE environment = $1 AND seen_at IS NOT NULL AND name IN (
                 SELECT name FROM datasets WHERE environment = $1 AND (name = $2 OR $2 IS NULL AND cold_days IS NULL))",
        );
        let at = confirm_clock.then(|| self.at.timestamp_micros());
        query.bind(target.environment().as_str()).bind(target.name()).bind(at).execute(self.connection()).await?;
        Ok(())
    }
}

#[doc(hidden)]
impl Catalog {
    /// Records that rows which expire at `since` will need a scrub. Call it before deleting them.
    ///
    /// The record survives a power cut.
    pub async fn note_expiry(&self, id: &DatasetId, since: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "UPDATE leases SET unerased_since = $3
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

    /// Records that a purge has erased all rows that expired before `until`.
    pub async fn note_purge(&self, id: &DatasetId, until: Timestamp) -> Result<()> {
        // The column is not cleared, because a sweep may have expired more rows during the purge.
        let sql = "UPDATE leases SET unerased_since = $3 WHERE environment = $1 AND name = $2 AND unerased_since < $3";
        let query = sqlx::query(sql).bind(id.environment.as_str()).bind(id.name());
        query.bind(until.timestamp_micros()).execute(&self.work).await?;
        Ok(())
    }
}

impl crate::Run {
    /// Records that the rows expired so far are scrubbed, or with `nothing_is_left` that erasure is complete.
    pub async fn note_erasure(&self, id: &DatasetId, nothing_is_left: bool) -> Result<()> {
        let query = sqlx::query(match nothing_is_left {
            false => {
                "UPDATE leases SET unerased_since = NULL, erasing = 1 WHERE environment = $1 AND name = $2 AND held_by = $3"
            }
            true => "UPDATE leases SET erasing = 0 WHERE environment = $1 AND name = $2 AND held_by = $3",
        });
        query.bind(id.environment.as_str()).bind(id.name()).bind(self.id).execute(&self.catalog.work).await?;
        Ok(())
    }
}
