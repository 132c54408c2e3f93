//! Puts back the rows that a run expired. The table's history says which rows; the catalog only lists the runs.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, RunRecord, Target};
use lake_engine::{Capability, Expired, FactsOptions, Selector, Table, Timestamp};
use serde::Serialize;

use crate::assess::{Options, assess};
use crate::erasure::ledger::selector_of;
use crate::erasure::machine::{Observation, Request, narrowed};
use crate::format::grace;
use crate::plan::table_policy::TablePolicy;
use crate::retention::{READS_AT_ONCE, provenance_of};
use crate::{Error, Result, Retention};

/// How many tables [`Retention::undo_states`] reads the history of.
const TABLES_READ: usize = 200;

/// An undo that can be made. It comes from [`Retention::plan_undo`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Undo {
    /// The dataset.
    pub dataset: DatasetId,
    /// The run whose expiry it undoes: a sweep's number, or a purge's name.
    pub run: String,
    /// When the run deleted the rows.
    pub expired_at: Timestamp,
    /// The rows were before this time.
    pub cutoff: Timestamp,
    /// How many they were.
    pub rows: u64,
    /// How many of them stay deleted, because a forget request covers them.
    pub rows_forgotten: u64,
    /// Whether they have been put back already, so that nothing is left to do.
    pub already_undone: bool,
    /// The columns that have been added since, and that will be null in these rows.
    pub null_columns: Vec<String>,
    /// How many deletes and updates other programs have committed since. None of them applied to these rows.
    pub later_changes: u64,
    /// Whether the next sweep would expire any of them again. Until the undo is made, false means "not all of them".
    pub expires_again: bool,
    #[serde(skip)]
    expired: Expired,
}

/// What [`Retention::undo`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UndoReport {
    /// What was undone.
    #[serde(flatten)]
    pub undo: Undo,
    /// The rows that this call put back.
    pub rows_restored: u64,
}

/// Whether a sweep's expiry from a dataset can be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "state")]
#[non_exhaustive]
pub enum UndoState {
    /// It can be undone.
    Possible,
    /// It has been undone already.
    Undone,
    /// It cannot be undone.
    Impossible {
        /// Why not.
        reason: String,
    },
}

/// The expiry of `run`, or why there is none to undo.
fn of_run<'a>(expiries: &'a [Expired], run: &str, dataset: &Dataset) -> Result<&'a Expired, String> {
    let gone = || {
        format!(
            "the versions from before it have been removed, by a purge, by another program, or after the grace period ({})",
            grace(dataset.grace_seconds)
        )
    };
    let expired = expiries.iter().find(|expired| expired.run_id == run).ok_or_else(gone)?;
    let times = || dataset.registration.time_column.iter().chain(&dataset.registration.expires_column);
    let holds_the_time = |column: &&String| {
        let is_within = |rest: &str| rest.is_empty() || rest.starts_with('.');
        times().any(|time| time.name.replace('`', "").strip_prefix(*column).is_some_and(is_within))
    };
    let timeless = expired.null_columns.iter().find(holds_the_time).map(|column| {
        format!("the time column `{column}` has been replaced since, so the rows would come back with no time")
    });
    expired.obstacle.clone().or(timeless).filter(|_| !expired.undone).map_or(Ok(expired), Err)
}

/// The rows that a sweep would expire, were the brake released.
async fn rows_due(table: &mut dyn Table, policy: TablePolicy) -> Result<u64> {
    let assessment = assess(table, None, policy, Options::default()).await?;
    Ok(if assessment.is_held() { 0 } else { assessment.facts.total(|part| part.due_rows) })
}

async fn expiries(table: &mut dyn Table) -> Result<Vec<Expired>> {
    Ok(table.undoing().ok_or(Capability::Undo)?.expiries().await?)
}

impl Retention {
    /// Finds what `run` expired from a dataset, or else the last run that expired anything. It changes nothing.
    pub async fn plan_undo(&self, id: &DatasetId, run: Option<&str>, now: Timestamp) -> Result<Undo> {
        let (dataset, recorded) = {
            let mut view = self.catalog.view().await?;
            (view.dataset(id).await?, view.expiring_runs(id).await?)
        };
        let refuse = |reason| Error::CannotUndo { dataset: id.clone(), reason };
        let mut table = self.open(&dataset).await?;
        let expiries = expiries(table.as_mut()).await?;
        // The table comes first, since a sweep that was killed has left no record in the catalog. If the table still shows
        // any expiry, it shows all the later ones too.
        let last = expiries.first().map(|last| last.run_id.clone()).or(recorded.last().map(u64::to_string));
        let run =
            run.map(str::to_owned).or(last).ok_or_else(|| refuse("no sweep has expired any of its rows".to_owned()))?;
        let is_known =
            recorded.iter().any(|id| id.to_string() == run) || expiries.iter().any(|found| found.run_id == run);
        if !is_known {
            return Err(refuse(format!("run {run} is not on record as having expired any of its rows")));
        }
        let expired =
            of_run(&expiries, &run, &dataset).map_err(|why| refuse(format!("run {run} cannot be undone: {why}")))?;
        let policy = TablePolicy::for_dataset(&dataset, now, None)?;
        let is_held = policy.is_held(&table.facts(&FactsOptions::default()).await?);
        let (forgotten, rules) = (self.open_forgets(&dataset).await?, policy.row_rules.clone().unwrap_or_default());
        let rows_forgotten = match forgotten.is_empty() || expired.undone {
            true => 0,
            false => table.undoing().ok_or(Capability::Undo)?.count_forgotten(expired, &forgotten, &rules).await?,
        };
        Ok(Undo {
            dataset: dataset.id,
            rows_forgotten,
            run,
            expired_at: expired.at,
            cutoff: expired.cutoff,
            rows: expired.rows,
            already_undone: expired.undone,
            null_columns: expired.null_columns.clone(),
            later_changes: expired.later_changes,
            expires_again: !is_held
                && policy.row_rules.is_none()
                && policy.cutoff().is_some_and(|cutoff| cutoff >= expired.cutoff),
            expired: expired.clone(),
        })
    }

    /// Puts the rows back, in one version. It is safe to kill and to repeat.
    pub async fn undo(&self, mut undo: Undo, now: Timestamp) -> Result<UndoReport> {
        let dataset = self.catalog.view().await?.dataset(&undo.dataset).await?;
        let mut table = self.open(&dataset).await?;
        let mut policy = TablePolicy::for_dataset(&dataset, now, None)?;
        // With one cutoff, only the restored rows can be due that early. With rules, the others have to be counted.
        let due_before = match policy.row_rules {
            Some(_) => rows_due(table.as_mut(), policy.clone()).await.unwrap_or_default(),
            None => {
                policy.now = now.min(undo.cutoff + policy.lifetime);
                0
            }
        };
        let forgotten = self.reopen_erasures(&dataset).await?;
        let rules = policy.row_rules.clone().unwrap_or_default();
        let rows_restored = table.undoing().ok_or(Capability::Undo)?.undo(&undo.expired, &forgotten, &rules).await?;
        // A sweep may have moved the requests on, or a forget may have begun, while the rows were being put back.
        let forgotten_now = self.reopen_erasures(&dataset).await?;
        if forgotten_now.len() > forgotten.len() {
            table
                .forgetting()
                .ok_or(Capability::Forget)?
                .forget(&forgotten_now, &rules, &provenance_of("forget"))
                .await?;
        }
        undo.already_undone = rows_restored == 0;

        if let Ok(due) = rows_due(table.as_mut(), policy).await {
            undo.expires_again = due > due_before;
        }
        let report = UndoReport { undo, rows_restored };
        if rows_restored > 0 {
            let (mut change, target) = (self.change().await?, Target::Dataset(dataset.id));
            change.record("dataset.undone", &target, &report).await?;
            // The operator has been told that these old rows would expire again, so they must not trip the brake.
            change.agree_to_rows(&report.undo.dataset, rows_restored).await?;
            change.commit().await?;
            self.measure_again(&report.undo.dataset).await;
        }
        Ok(report)
    }

    /// The rows of the dataset's unfinished forgets.
    pub(crate) async fn open_forgets(&self, dataset: &Dataset) -> Result<Vec<Selector>> {
        let (entries, mut forgotten) =
            (self.catalog.view().await?.unfinished_erasures(&dataset.registration.uri).await?, Vec::new());
        for entry in entries {
            forgotten.extend(selector_of(&entry)?.map(|selector| narrowed(&selector, &entry)));
        }
        Ok(forgotten)
    }

    /// Sends the scrubbed requests of policies and purges back a step, where sweeps check that their rows are not live.
    ///
    /// Returns the rows of the unfinished forgets. Those of a finished one are in no version that an undo could read.
    pub(super) async fn reopen_erasures(&self, dataset: &Dataset) -> Result<Vec<Selector>> {
        let (mut change, mut forgotten) = (self.change().await?, Vec::new());
        for entry in change.unfinished_erasures(&dataset.registration.uri).await? {
            forgotten.extend(selector_of(&entry)?.map(|selector| narrowed(&selector, &entry)));
            let (step, mut request) = (entry.step, Request::new(entry, None));
            request.observe(Observation::Undone);
            if request.ledger.is_active() && request.ledger.step != step {
                change.save_erasure(&mut request.ledger).await?;
            }
        }
        change.commit().await?;
        Ok(forgotten)
    }

    /// The expiries that a dataset's table shows and that the catalog has no record of, as after a sweep that was killed.
    pub async fn unrecorded_expiries(&self, dataset: &Dataset) -> Result<Vec<Expired>> {
        let recorded: BTreeSet<_> = self.catalog.view().await?.expiring_runs(&dataset.id).await?.into_iter().collect();
        let mut all = expiries(self.open(dataset).await?.as_mut()).await?;
        let is_unrecorded = |expired: &Expired| expired.run_id.parse().is_ok_and(|run: u64| !recorded.contains(&run));
        all.retain(|expired| is_unrecorded(expired) && !expired.undone && expired.obstacle.is_none());
        Ok(all)
    }

    /// For each of these runs and each dataset that it expired rows from, whether that can be undone.
    ///
    /// It reads the tables of the newest runs first, and leaves out every table after the first 200.
    pub async fn undo_states(&self, runs: &[RunRecord]) -> BTreeMap<(u64, String), UndoState> {
        let expiries = || {
            runs.iter().flat_map(|run| {
                run.datasets.iter().filter(|one| one.rows_expired > 0).map(|one| (run.id, &one.dataset))
            })
        };
        let mut names = BTreeSet::new();
        for (_, name) in expiries() {
            names.extend((names.len() < TABLES_READ).then(|| name.clone()));
        }
        let read = |name: String| async move {
            let found = async {
                let dataset = self.catalog.view().await?.dataset(&name.parse()?).await?;
                Ok::<_, Error>((self::expiries(self.open(&dataset).await?.as_mut()).await?, dataset))
            };
            let found = found.await.map_err(|error| error.to_string());
            (name, found)
        };
        let tables: BTreeMap<_, _> = stream::iter(names).map(read).buffer_unordered(READS_AT_ONCE).collect().await;
        let state = |(run, name): (u64, &String)| {
            let table = tables.get(name)?.as_ref().map_err(String::clone);
            let state = match table.and_then(|(expiries, dataset)| of_run(expiries, &run.to_string(), dataset)) {
                Ok(expired) if expired.undone => UndoState::Undone,
                Ok(_) => UndoState::Possible,
                Err(reason) => UndoState::Impossible { reason },
            };
            Some(((run, name.clone()), state))
        };
        expiries().filter_map(state).collect()
    }
}
