//! The catalog's record of a sweep in progress.
//!
//! A run is one worker's sweep. Runs that overlap form a pass, which sweeps each dataset once.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, PoisonError};

use chrono::TimeDelta;
use serde_json::json;
use sqlx::{Any, AnyConnection, Transaction};

use crate::database::catalog::next_value;
use crate::sweeps::lease::LEASE_MICROS;
use crate::{
    Catalog, DatasetId, DatasetOutcome, EnvName, IDLE_RUN_DAYS, Omissions, Result, Target, Timestamp, records::totals,
};

/// How long after a pass began a worker can join it. Without a limit, the next night's sweep could join a slow pass
/// and skip the datasets that it had finished.
const JOIN_MICROS: i64 = 60 * 60 * 1_000_000;

/// A sweep in progress. Dropping it without [`Run::finish`] is the same as being killed.
#[derive(Debug)]
pub struct Run {
    pub(crate) id: i64,
    pub(crate) pass: i64,
    pub(crate) scope: Option<Target>,
    /// The last dataset claimed. The next claim starts after it instead of searching from the start.
    pub(crate) cursor: Mutex<Option<DatasetId>>,
    pub(crate) catalog: Catalog,
    /// The environments that the run has swept in, each with whether its totals have changed since they were counted.
    stale_totals: Mutex<BTreeMap<EnvName, bool>>,
    _alive: Option<File>,
}

impl Catalog {
    /// Records the start of a sweep at `now`, whose cutoffs count back from `as_of`.
    ///
    /// The run joins a pass over the same scope that began within the last hour and still has a live run. If there is
    /// none, it begins a new pass.
    pub async fn start_run(
        &self,
        actor: &str,
        scope: Option<&Target>,
        as_of: Timestamp,
        now: Timestamp,
    ) -> Result<Run> {
        self.free_abandoned_leases().await?;
        let mut transaction = self.work.begin().await?;
        // The counter's lock makes runs start one at a time, so that each sees those before it.
        let id = next_value(&mut transaction, "runs").await?;
        self.insert_run(transaction, id, None, actor, scope, [as_of, now]).await
    }

    /// Like [`Catalog::start_run`], but the run joins the pass of this name and scope, however long ago that ended.
    pub async fn start_named_run(
        &self,
        name: &str,
        actor: &str,
        scope: Option<&Target>,
        times: [Timestamp; 2],
    ) -> Result<Run> {
        crate::name::check("a pass", name)?;
        self.free_abandoned_leases().await?;
        let mut transaction = self.work.begin().await?;
        let id = next_value(&mut transaction, "runs").await?;
        let sql = "SELECT pass FROM runs WHERE pass_name = $1 AND COALESCE(scope, '') = $2 LIMIT 1";
        let query = sqlx::query_scalar(sql).bind(name).bind(scope.map(Target::to_string).unwrap_or_default());
        let pass = query.fetch_optional(&mut *transaction).await?.unwrap_or(id);
        self.insert_run(transaction, id, Some((pass, Some(name))), actor, scope, times).await
    }

    pub(crate) async fn insert_run(
        &self,
        mut transaction: Transaction<'static, Any>,
        id: i64,
        pass: Option<(i64, Option<&str>)>,
        actor: &str,
        scope: Option<&Target>,
        [as_of, now]: [Timestamp; 2],
    ) -> Result<Run> {
        let alive = self.liveness.as_ref().map(|liveness| liveness.lock(id)).transpose()?;
        let passes: Vec<i64> = sqlx::query_scalar(self.dialect.sql(
            "INSERT INTO runs (id, actor, scope, as_of, started_at, alive_until, pass_name, pass)
             VALUES ($1, $2, $3, $4, $5, {now} + $6, $9, COALESCE($8, (
                 SELECT MAX(live.pass) FROM runs live JOIN runs began ON began.id = live.pass
                 WHERE live.alive_until > {now} AND COALESCE(began.scope, '') = COALESCE($3, '')
                   AND ABS(began.started_at - $5) < $7 AND ABS(began.as_of - $4) < $7), $1))
             RETURNING pass",
        ))
        .bind(id)
        .bind(actor)
        .bind(scope.map(Target::to_string))
        .bind(as_of.timestamp_micros())
        .bind(now.timestamp_micros())
        .bind(LEASE_MICROS)
        .bind(JOIN_MICROS)
        .bind(pass.map(|(number, _)| number))
        .bind(pass.and_then(|(_, name)| name))
        .fetch_all(&mut *transaction)
        .await?;
        transaction.commit().await?;
        let pass = passes.first().copied().unwrap_or(id);
        let (cursor, stale_totals) = Default::default();
        Ok(Run { id, pass, scope: scope.cloned(), cursor, catalog: self.clone(), stale_totals, _alive: alive })
    }

    /// Marks the runs whose process on this machine has died as ended.
    pub(crate) async fn end_dead_runs(&self) -> Result<()> {
        let Some(liveness) = &self.liveness else { return Ok(()) };
        let runs = sqlx::query_scalar::<_, i64>("SELECT id FROM runs WHERE alive_until > 0");
        for run in runs.fetch_all(&self.work).await?.into_iter().filter(|run| self.has_died(*run)) {
            sqlx::query("UPDATE runs SET alive_until = 0 WHERE id = $1").bind(run).execute(&self.work).await?;
            liveness.forget(run);
        }
        Ok(())
    }

    pub(crate) fn has_died(&self, run: i64) -> bool {
        self.liveness.as_ref().and_then(|liveness| liveness.is_alive(run)) == Some(false)
    }

    pub(crate) fn is_surely_alive(&self, run: i64) -> bool {
        self.liveness.as_ref().and_then(|liveness| liveness.is_alive(run)) == Some(true)
    }
}

impl Run {
    /// The run's number.
    pub fn id(&self) -> u64 {
        self.id.cast_unsigned()
    }

    /// The number of the run that began its pass.
    pub fn pass(&self) -> u64 {
        self.pass.cast_unsigned()
    }

    /// Records a failure for which the run holds no lease.
    pub async fn record(&self, outcome: &DatasetOutcome) -> Result<()> {
        let mut connection = self.catalog.work.acquire().await?;
        sqlx::query("UPDATE totals SET root_error = $2, root_pass = $3 WHERE environment = $1")
            .bind(outcome.dataset.split('/').next())
            .bind(outcome.storable_error())
            .bind(self.pass)
            .execute(&mut *connection)
            .await?;
        self.insert(&mut connection, outcome).await
    }

    pub(crate) fn mark_totals_stale(&self, id: &DatasetId) {
        self.stale_totals.lock().unwrap_or_else(PoisonError::into_inner).insert(id.environment.clone(), true);
    }

    /// Recounts the stale totals. At the end of a run, `all` recounts every environment that it swept in, because a
    /// heartbeat may have been cancelled in the middle of its recount.
    pub(crate) async fn recount(&self, all: bool) -> Result<()> {
        let outdated: Vec<_> = (self.stale_totals.lock().unwrap_or_else(PoisonError::into_inner).iter_mut())
            .filter_map(|(environment, outdated)| (std::mem::take(outdated) || all).then(|| environment.clone()))
            .collect();
        for environment in outdated {
            let mut transaction = self.catalog.work.begin().await?;
            totals::recount(&mut transaction, &environment).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    pub(crate) async fn insert(&self, connection: &mut AnyConnection, outcome: &DatasetOutcome) -> Result<()> {
        let (environment, name) = outcome.dataset.split_once('/').unwrap_or((&outcome.dataset, ""));
        sqlx::query(
            "INSERT INTO run_datasets
             (run_id, environment, name, cutoff, rows_expired, bytes_written, bytes_freed, versions_removed, error,
              bytes_moved, rows_forgotten)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(self.id)
        .bind(environment)
        .bind(name)
        .bind(outcome.cutoff.map(|cutoff| cutoff.timestamp_micros()))
        .bind(outcome.rows_expired.cast_signed())
        .bind(outcome.bytes_written.cast_signed())
        .bind(outcome.bytes_freed.cast_signed())
        .bind(outcome.versions_removed.cast_signed())
        .bind(outcome.storable_error())
        .bind(outcome.bytes_moved.cast_signed())
        .bind(outcome.rows_forgotten.cast_signed())
        .execute(&mut *connection)
        .await?;
        let add = sqlx::query(
            "INSERT INTO run_totals VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (run_id, environment)
             DO UPDATE SET datasets = run_totals.datasets + $3, errors = run_totals.errors + $4,
                           rows_expired = run_totals.rows_expired + $5, bytes_moved = run_totals.bytes_moved + $6,
                           bytes_freed = run_totals.bytes_freed + $7",
        );
        let counts = outcome.counts().map(u64::cast_signed).into_iter();
        counts
            .fold(add.bind(self.id).bind(environment), |add, count| add.bind(count))
            .execute(&mut *connection)
            .await?;
        totals::add(connection, environment, outcome).await
    }

    /// Records how many datasets the run has finished, of all that it has in scope.
    pub async fn note_progress(&self, done: u64, total: u64) -> Result<()> {
        let query = sqlx::query("UPDATE runs SET done = $2, total = $3 WHERE id = $1").bind(self.id);
        query.bind(done.cast_signed()).bind(total.cast_signed()).execute(&self.catalog.work).await?;
        Ok(())
    }

    /// Records the datasets that the run has deleted nothing from. Call it once.
    pub async fn note_omissions(&self, omissions: &Omissions) -> Result<()> {
        if *omissions != Omissions::default() {
            let query = sqlx::query("INSERT INTO run_omissions (run_id, content) VALUES ($1, $2)").bind(self.id);
            query.bind(json!(omissions).to_string()).execute(&self.catalog.work).await?;
        }
        Ok(())
    }

    /// Ends the run and frees any lease that it still has. `idle` and `skipped` count the datasets with no outcome.
    pub async fn finish(&self, idle: u64, skipped: u64, stopped: bool, now: Timestamp) -> Result<()> {
        if self.pass != self.id {
            // A run of the pass that was killed may have left its last datasets uncounted.
            let environments =
                self.catalog.view().await?.environments().await?.into_iter().map(|found| (found.name, true));
            let in_scope =
                |(name, _): &(EnvName, bool)| self.scope.as_ref().is_none_or(|scope| scope.environment() == name);
            self.stale_totals.lock().unwrap_or_else(PoisonError::into_inner).extend(environments.filter(in_scope));
        }
        self.recount(true).await?;
        if !stopped && !matches!(self.scope, Some(Target::Dataset(_))) {
            sqlx::query(
                "UPDATE totals SET root_error = NULL, root_pass = NULL
                 WHERE root_pass < $1 AND ($2 IS NULL OR environment = $2)",
            )
            .bind(self.pass)
            .bind(self.scope.as_ref().map(Target::to_string))
            .execute(&self.catalog.work)
            .await?;
        }
        sqlx::query(
            "UPDATE runs SET finished_at = $2, alive_until = 0, idle = $3, skipped = $4, stopped = $5 WHERE id = $1",
        )
        .bind(self.id)
        .bind(now.timestamp_micros())
        .bind(idle.cast_signed())
        .bind(skipped.cast_signed())
        .bind(i64::from(stopped))
        .execute(&self.catalog.work)
        .await?;
        self.catalog.liveness.iter().for_each(|liveness| liveness.forget(self.id));
        self.catalog.prune_sizes(now).await?;
        self.prune_idle_runs(now).await
    }

    /// The totals are kept apart from the runs, so this changes no metric.
    async fn prune_idle_runs(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM runs WHERE started_at < $1 AND finished_at IS NOT NULL AND stopped = 0 AND id < $2
               AND NOT EXISTS (SELECT 1 FROM run_datasets WHERE run_id = runs.id)",
        );
        let oldest_kept = now - TimeDelta::days(IDLE_RUN_DAYS.into());
        query.bind(oldest_kept.timestamp_micros()).bind(self.pass).execute(&self.catalog.work).await?;
        Ok(())
    }
}
