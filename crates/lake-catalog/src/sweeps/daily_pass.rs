//! Makes each day's pass run once, however many servers share the catalog.
//!
//! No separate record says whether the pass is done. That is derived from the day's runs.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use sqlx::Row;

use crate::database::catalog::next_value;
use crate::database::row::Columns;
use crate::{Catalog, Result, Run, Timestamp};

/// The actor of the daily sweep. No token can have this name.
pub const SCHEDULE: &str = "schedule";

#[derive(Default)]
struct Pass {
    is_live: bool,
    /// The pass's runs that were stopped or killed, and that no later run has resumed.
    interrupted: Vec<i64>,
}

impl Catalog {
    /// Starts a run of the pass over all datasets that was due at `due`, or returns `None` if no run is needed.
    ///
    /// A run is needed if the pass has not begun, or if one of its runs was stopped or killed. Datasets that the pass
    /// has finished are not swept again. With `join_live_pass`, a run also starts while another is working on the pass.
    pub async fn start_daily_run(
        &self,
        actor: &str,
        due: Timestamp,
        join_live_pass: bool,
        now: Timestamp,
    ) -> Result<Option<Run>> {
        self.free_abandoned_leases().await?;
        let mut transaction = self.work.begin().await?;
        let id = next_value(&mut transaction, "runs").await?;
        // Without the upper bound, a run whose clock was far ahead would count as the pass of every day until then.
        let runs = sqlx::query(self.dialect.sql(
            "SELECT r.*, {now} AS now FROM runs r JOIN runs began ON began.id = r.pass
             WHERE began.scope IS NULL AND began.as_of >= $1 AND began.started_at >= $1 AND began.started_at < $2",
        ))
        .bind(due.timestamp_micros())
        .bind((due + TimeDelta::days(1)).timestamp_micros())
        .fetch_all(&mut *transaction)
        .await?;

        let mut passes = BTreeMap::<i64, Pass>::new();
        for run in &runs {
            let (pass, is_finished) =
                (passes.entry(run.try_get("pass")?).or_default(), run.time("finished_at")?.is_some());
            if !is_finished && run.time("alive_until")? > run.time("now")? {
                pass.is_live = true;
            } else if (!is_finished || run.flag("stopped")?) && !run.flag("resumed")? {
                pass.interrupted.push(run.try_get("id")?);
            }
        }
        // Once any of the day's passes is complete, a later pass that an operator began and stopped is not resumed.
        let is_over = passes.values().any(|pass| !pass.is_live && pass.interrupted.is_empty());
        let (last_pass, last) = passes.pop_last().unzip();
        if is_over || last.as_ref().is_some_and(|last| last.interrupted.is_empty() && !join_live_pass) {
            return Ok(None);
        }
        for run in last.unwrap_or_default().interrupted {
            sqlx::query("UPDATE runs SET resumed = 1 WHERE id = $1").bind(run).execute(&mut *transaction).await?;
        }
        self.insert_run(transaction, id, Some((last_pass.unwrap_or(id), None)), actor, None, [now, now]).await.map(Some)
    }
}
