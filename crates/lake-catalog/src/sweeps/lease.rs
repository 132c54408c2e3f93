//! Leases keep the workers of a pass from repeating each other's work. No table's safety depends on them.
//!
//! A lease has no expiry time of its own. It is valid while its run is alive by the database's clock, so one heartbeat
//! renews all of a run's leases and the workers' clocks do not matter.

use std::sync::PoisonError;
use std::time::Duration;

use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::database::dialect::Dialect;
use crate::database::row::Columns;
use crate::settings::dataset::{datasets_in, select_datasets};
use crate::{Baseline, Catalog, Dataset, DatasetId, DatasetOutcome, Measure, Result, Run, Target, Timestamp};

/// How long a run's leases outlast its last [heartbeat](Run::heartbeat).
pub const LEASE_TIME: Duration = Duration::from_secs(30);
pub(crate) const LEASE_MICROS: i64 = LEASE_TIME.as_micros() as i64;
/// How often a run that has nothing left to claim checks the leases of other runs.
const POLL: Duration = Duration::from_millis(100);

/// A dataset whose lease a run has taken, as it was at that moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The dataset.
    pub dataset: Dataset,
    /// The engine's cache, as the last sweep stored it.
    pub cache: Option<Vec<u8>>,
    /// Whether the catalog has the table's size.
    pub is_measured: bool,
    /// The [rows due](Measure::rows_due) of that measure.
    pub rows_due: u64,
}

/// What a run records when it frees a lease.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Release {
    /// When the run finished the dataset. If `None`, another worker of the pass may claim the dataset.
    pub finished_at: Option<Timestamp>,
    /// What the run did. An idle dataset has none.
    pub outcome: Option<DatasetOutcome>,
    /// The engine's cache, if that has changed.
    pub cache: Option<Vec<u8>>,
    /// The table's size, if that may have changed.
    pub measure: Option<Measure>,
    /// What the brake should compare the next sweep with.
    pub baseline: Option<Baseline>,
    /// Whether the outcome's error is that the brake skipped the dataset. It is ignored if there is no error.
    pub braked: bool,
}

impl Release {
    /// Whether the dataset is finished, with no outcome, cache or size to record.
    pub fn is_idle(&self) -> bool {
        self.finished_at.is_some() && self.outcome.is_none() && self.cache.is_none() && self.measure.is_none()
    }
}

impl Catalog {
    /// Frees the leases of the runs that have ended, died or stalled.
    pub(crate) async fn free_abandoned_leases(&self) -> Result<()> {
        self.end_dead_runs().await?;
        let abandoned = self.dialect.sql(
            "SELECT DISTINCT held_by FROM leases JOIN runs ON id = held_by
             WHERE held_by IS NOT NULL AND alive_until <= {now}",
        );
        for run in sqlx::query_scalar::<_, i64>(abandoned).fetch_all(&self.work).await? {
            sqlx::query("UPDATE leases SET held_by = NULL WHERE held_by = $1").bind(run).execute(&self.work).await?;
        }
        Ok(())
    }
}

impl Run {
    /// Extends all of the run's leases, and makes those that other runs have abandoned the next to be claimed.
    pub async fn heartbeat(&self) -> Result<()> {
        let renew = "UPDATE runs SET alive_until = {now} + $2 WHERE id = $1 AND alive_until > 0";
        let Catalog { dialect, work, .. } = &self.catalog;
        sqlx::query(dialect.sql(renew)).bind(self.id).bind(LEASE_MICROS).execute(work).await?;
        self.restart_claims().await?;
        self.recount(false).await
    }

    async fn restart_claims(&self) -> Result<()> {
        self.catalog.free_abandoned_leases().await?;
        *self.cursor.lock().unwrap_or_else(PoisonError::into_inner) = None;
        Ok(())
    }

    /// The environment and the name that the run is limited to.
    pub(crate) fn scope_filter(&self) -> (Option<&str>, Option<&str>) {
        (self.scope.as_ref().map(|scope| scope.environment().as_str()), self.scope.as_ref().and_then(Target::name))
    }

    /// Takes the lease of the next dataset that no run has leased, and that no run has finished since the pass began.
    pub async fn claim(&self) -> Result<Option<Claim>> {
        Ok(self.claim_up_to(1).await?.pop())
    }

    /// Like [`Run::claim`], for up to `count` datasets in order of name.
    ///
    /// In PostgreSQL it claims only one, because workers that each lock many rows could deadlock.
    pub async fn claim_up_to(&self, count: usize) -> Result<Vec<Claim>> {
        let count = if self.catalog.dialect == Dialect::Sqlite { count as i64 } else { 1 };
        let (environment, name) = self.scope_filter();
        let mut connection = self.catalog.work.acquire().await?;
        loop {
            let after = self.cursor.lock().unwrap_or_else(PoisonError::into_inner).clone();
            // Every condition is on the locked row: after locking, PostgreSQL would not recheck one on another table.
            let taken = sqlx::query(self.catalog.dialect.sql(
                "UPDATE leases SET held_by = $1 WHERE (environment, name) {among} (
                     SELECT environment, name FROM leases
                     WHERE held_by IS NULL AND done_for < $2 AND (environment, name) > ($3, $4)
                       AND ($5 IS NULL OR environment = $5) AND ($6 IS NULL OR name = $6)
                     ORDER BY environment, name LIMIT $7 {skip_locked})
                 RETURNING environment, name",
            ))
            .bind(self.id)
            .bind(self.pass)
            .bind(after.as_ref().map_or("", |id| id.environment.as_str()))
            .bind(after.as_ref().map_or("", |id| id.name()))
            .bind(environment)
            .bind(name)
            .bind(count)
            .fetch_all(&mut *connection)
            .await?;
            let taken: Vec<_> = taken.iter().map(Columns::dataset_id).collect::<Result<_>>()?;
            let Some((first, last)) = taken.iter().min().zip(taken.iter().max()) else { return Ok(Vec::new()) };
            {
                // A heartbeat may have sent the cursor back to the start.
                let mut cursor = self.cursor.lock().unwrap_or_else(PoisonError::into_inner);
                if *cursor == after {
                    *cursor = Some(last.clone());
                }
            }
            let mut claims = self.read_held(&mut connection, first, last).await?;
            claims.retain(|claim| taken.contains(&claim.dataset.id));
            if !claims.is_empty() {
                return Ok(claims);
            }
        }
    }

    /// Claims a dataset that another worker has left unfinished. Call it when [`Run::claim`] finds none.
    ///
    /// It waits until each run that has a lease in this pass finishes the dataset, proves alive or loses its leases.
    pub async fn take_over(&self) -> Result<Option<Claim>> {
        let initial = self.holders().await?;
        loop {
            let is_silent = |holder: &(i64, i64)| initial.contains(holder) && !self.catalog.is_surely_alive(holder.0);
            let waiting = !initial.is_empty() && self.holders().await?.iter().any(is_silent);
            self.restart_claims().await?;
            match self.claim().await? {
                None if waiting => tokio::time::sleep(POLL).await,
                claim => return Ok(claim),
            }
        }
    }

    /// The other runs that have leases in this pass, each with the time until which it counts as alive.
    async fn holders(&self) -> Result<Vec<(i64, i64)>> {
        let (environment, name) = self.scope_filter();
        let holders = sqlx::query_as(
            "SELECT DISTINCT held_by, alive_until FROM leases JOIN runs ON id = held_by
             WHERE held_by IS NOT NULL AND held_by <> $1 AND done_for < $2
               AND ($3 IS NULL OR environment = $3) AND ($4 IS NULL OR name = $4)",
        );
        Ok(holders.bind(self.id).bind(self.pass).bind(environment).bind(name).fetch_all(&self.catalog.work).await?)
    }

    /// The dataset as it is now, if this run still holds its lease.
    pub async fn held(&self, id: &DatasetId) -> Result<Option<Dataset>> {
        let query = sqlx::query(select_datasets!(
            "",
            "WHERE d.environment = $1 AND d.name = $2
             AND EXISTS (SELECT 1 FROM leases WHERE environment = $1 AND name = $2 AND held_by = $3)"
        ));
        let query = query.bind(id.environment.as_str()).bind(id.name()).bind(self.id);
        let mut connection = self.catalog.work.acquire().await?;
        let row = query.fetch_optional(&mut *connection).await?;
        Ok(datasets_in(&mut connection, row.as_slice()).await?.pop())
    }

    async fn read_held(
        &self,
        connection: &mut AnyConnection,
        first: &DatasetId,
        last: &DatasetId,
    ) -> Result<Vec<Claim>> {
        let rows = sqlx::query(select_datasets!(
            ", c.content, m.cold_spans, l.rows_due",
            "JOIN leases h ON h.environment = d.environment AND h.name = d.name
             LEFT JOIN caches c ON c.environment = d.environment AND c.name = d.name
             LEFT JOIN measures m ON m.environment = d.environment AND m.name = d.name
             WHERE h.held_by = $1 AND (h.environment, h.name) >= ($2, $3) AND (h.environment, h.name) <= ($4, $5)
             ORDER BY h.environment, h.name"
        ))
        .bind(self.id)
        .bind(first.environment.as_str())
        .bind(first.name())
        .bind(last.environment.as_str())
        .bind(last.name())
        .fetch_all(&mut *connection)
        .await?;
        let claim = |(row, dataset): (&AnyRow, _)| {
            let is_measured = row.try_get::<Option<String>, _>("cold_spans")?.is_some();
            Ok(Claim { dataset, cache: row.try_get("content")?, is_measured, rows_due: row.count("rows_due")? })
        };
        rows.iter().zip(datasets_in(connection, &rows).await?).map(claim).collect()
    }

    /// Frees the leases of datasets that were [idle](Release::is_idle), in SQLite all at once.
    pub async fn release_idle(&self, releases: &[(DatasetId, Release)]) -> Result<()> {
        let mut rows = Vec::new();
        for (id, release) in releases {
            match release
                .finished_at
                .zip(release.baseline)
                .filter(|_| release.is_idle() && self.catalog.dialect == Dialect::Sqlite)
            {
                None => self.release(id, release).await?,
                Some((at, Baseline { at: seen_at, gap, cutoff, rows: seen_rows, agreed_rows })) => {
                    let [at, seen_at, cutoff] =
                        [Some(at), Some(seen_at), cutoff].map(|time| Some(time?.timestamp_micros()));
                    rows.push(json!([
                        id.environment,
                        id.name(),
                        at,
                        seen_at,
                        gap.num_seconds(),
                        cutoff,
                        seen_rows,
                        agreed_rows
                    ]));
                }
            }
        }
        if !rows.is_empty() {
            let record = "UPDATE sweep_states
                 SET last_error = NULL, braked = 0, swept_at = r.value ->> 2, succeeded_at = r.value ->> 2,
                     seen_at = r.value ->> 3, seen_gap = r.value ->> 4, seen_cutoff = r.value ->> 5, seen_rows = r.value ->> 6,
                     agreed_rows = r.value ->> 7
                 FROM json_each($2) r WHERE environment = r.value ->> 0 AND name = r.value ->> 1 AND EXISTS (
                     SELECT 1 FROM leases l WHERE l.environment = r.value ->> 0 AND l.name = r.value ->> 1 AND +held_by = $1)";
            let free = "UPDATE leases SET held_by = NULL, done_for = (SELECT value FROM counters WHERE name = 'runs')
                 FROM json_each($2) r WHERE environment = r.value ->> 0 AND name = r.value ->> 1 AND +held_by = $1";
            let (mut transaction, rows) = (self.catalog.work.begin().await?, json!(rows).to_string());
            for sql in [record, free] {
                sqlx::query(sql).bind(self.id).bind(&rows).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            releases.iter().for_each(|(id, _)| self.mark_totals_stale(id));
        }
        Ok(())
    }

    /// Frees a dataset's lease. If another run has taken the lease over, only the outcome is recorded.
    pub async fn release(&self, id: &DatasetId, release: &Release) -> Result<()> {
        let Release { finished_at, outcome, cache, measure, baseline, braked } = release;
        let free = sqlx::query(match finished_at {
            None => "UPDATE leases SET held_by = NULL WHERE held_by = $1 AND environment = $2 AND name = $3",
            Some(_) => {
                "UPDATE leases SET held_by = NULL, done_for = (SELECT value FROM counters WHERE name = 'runs')
                 WHERE held_by = $1 AND environment = $2 AND name = $3"
            }
        });
        let free = free.bind(self.id).bind(id.environment.as_str()).bind(id.name());
        let mut transaction = self.catalog.work.begin().await?;
        let was_held = free.execute(&mut *transaction).await?.rows_affected() == 1;
        if let Some(at) = finished_at.filter(|_| was_held) {
            let error = outcome.as_ref().and_then(DatasetOutcome::storable_error);
            let (succeeded_at, braked) = (error.is_none().then_some(at.timestamp_micros()), *braked && error.is_some());
            sqlx::query(
                "UPDATE sweep_states
                 SET swept_at = $3, last_error = $4, succeeded_at = COALESCE($5, succeeded_at), braked = $6,
                     seen_at = COALESCE($7, seen_at), seen_gap = COALESCE($8, seen_gap), seen_rows = COALESCE($9, seen_rows),
                     seen_cutoff = CASE WHEN $7 IS NULL THEN seen_cutoff ELSE $10 END, agreed_rows = COALESCE($11, agreed_rows)
                 WHERE environment = $1 AND name = $2",
            )
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(at.timestamp_micros())
            .bind(error)
            .bind(succeeded_at)
            .bind(i64::from(braked))
            .bind(baseline.map(|seen| seen.at.timestamp_micros()))
            .bind(baseline.map(|seen| seen.gap.num_seconds()))
            .bind(baseline.map(|seen| seen.rows.cast_signed()))
            .bind(baseline.and_then(|seen| seen.cutoff).map(|cutoff| cutoff.timestamp_micros()))
            .bind(baseline.map(|seen| seen.agreed_rows.cast_signed()))
            .execute(&mut *transaction)
            .await?;
        }
        if let Some(cache) = cache.as_deref().filter(|_| was_held) {
            sqlx::query(
                "INSERT INTO caches (environment, name, content) VALUES ($1, $2, $3)
                 ON CONFLICT (environment, name) DO UPDATE SET content = $3",
            )
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(cache)
            .execute(&mut *transaction)
            .await?;
        }
        if let Some(measure) = measure.as_ref().filter(|_| was_held) {
            measure.store(&mut transaction, id).await?;
        }
        if let Some(outcome) = outcome {
            self.insert(&mut transaction, outcome).await?;
        }
        transaction.commit().await?;
        self.mark_totals_stale(id);
        Ok(())
    }
}
