//! Lets any number of servers run each day's pass once between them. The runs themselves are the only record of it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use sqlx::Row;

use crate::catalog::next;
use crate::row::Columns;
use crate::{Catalog, Result, Run, Timestamp};

/// The actor of the daily sweep. No token can have this name.
pub const SCHEDULE: &str = "schedule";

#[derive(Default)]
struct Pass {
    is_live: bool,
    /// Its runs that were stopped or killed, and that no later run has taken up.
    broken: Vec<i64>,
}

#[doc(hidden)]
impl Catalog {
    /// Starts a run of the pass over all datasets that was due at `due`, unless there is no need for one.
    ///
    /// There is need if no such pass has begun, or if one of its runs was stopped or killed; the datasets that it has
    /// finished are not swept again. With `help`, there is also need while another run is at work on it.
    pub async fn start_daily_run(
        &self,
        actor: &str,
        due: Timestamp,
        help: bool,
        now: Timestamp,
    ) -> Result<Option<Run>> {
        self.free_abandoned_leases().await?;
        let mut transaction = self.work.begin().await?;
        let id = next(&mut transaction, "runs").await?;
        // The upper bound keeps a run under a clock that was wrong from standing in for every day up to its own.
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
                pass.broken.push(run.try_get("id")?);
            }
        }
        // Once one is over, a later one that an operator began and then stopped stays stopped.
        let is_over = passes.values().any(|pass| !pass.is_live && pass.broken.is_empty());
        let (last_pass, last) = passes.pop_last().unzip();
        if is_over || last.as_ref().is_some_and(|last| last.broken.is_empty() && !help) {
            return Ok(None);
        }
        for run in last.unwrap_or_default().broken {
            sqlx::query("UPDATE runs SET resumed = 1 WHERE id = $1").bind(run).execute(&mut *transaction).await?;
        }
        self.insert_run(transaction, id, Some(last_pass.unwrap_or(id)), actor, None, [now, now]).await.map(Some)
    }
}
