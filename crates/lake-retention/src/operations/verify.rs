//! Checks datasets, and writes to neither their tables nor the catalog.

use std::time::Duration;

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, ErasureKind, Target};
use lake_engine::{Capability, Fault, RowFilter, Table, Timestamp};
use serde::Serialize;

use super::recovery::TableRef;
use crate::assess::{Assessment, Options, assess};
use crate::erasure::ledger::Erasures;
use crate::format::{count, time};
use crate::notices::Notice;
use crate::operations::index_health::{IndexReport, index_reports};
use crate::plan::erasure::{Erasure, first_expired};
use crate::plan::holds;
use crate::plan::table_policy::TablePolicy;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// What [`Retention::verify`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The datasets that were checked.
    pub datasets: u64,
    /// Their versions.
    pub versions: u64,
    /// The files that those versions name.
    pub files: u64,
    /// What is wrong.
    pub problems: Vec<Problem>,
    /// The sum of the orphans' bytes.
    pub orphaned_bytes: u64,
    /// The files that no version names. They are not problems: a writer may be about to commit them.
    pub orphans: Vec<OrphanedFile>,
    /// With a deep check: the health of each vector index. A poor one is no problem.
    pub index_health: Vec<IndexReport>,
    /// What the operator should know, although it is no problem.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

/// Something that is wrong with a dataset.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The dataset, or the name of a table that is none.
    pub dataset: String,
    /// What is wrong.
    pub problem: String,
    /// How to fix it.
    pub mend: String,
    /// The live rows that cannot be read or searched because of it.
    pub rows: u64,
    /// Whether `lake repair` ends it.
    pub repairable: bool,
}

impl Problem {
    /// One that is no damage.
    pub fn new(dataset: &impl ToString, problem: String, mend: String) -> Self {
        Self { dataset: dataset.to_string(), problem, mend, rows: 0, repairable: false }
    }
}

impl Verification {
    /// Adds what was found in other tables.
    async fn with(mut self, other: Self) -> Self {
        (self.datasets, self.versions, self.files) =
            (self.datasets + other.datasets, self.versions + other.versions, self.files + other.files);
        self.orphaned_bytes += other.orphaned_bytes;
        self.problems.extend(other.problems);
        self.orphans.extend(other.orphans);
        self.index_health.extend(other.index_health);
        self.notices.extend(other.notices);
        self
    }

    /// Adds the state of one table's files.
    async fn inspect(&mut self, name: &str, table: &mut dyn Table, is_deep: bool) -> Result<()> {
        let files = table.inspection().ok_or(Capability::Inspection)?;
        let inspection = if is_deep { files.inspect_deeply().await? } else { files.inspect().await? };
        if is_deep && inspection.faults.is_empty() {
            self.index_health = index_reports(name, table, u64::MAX).await?;
        }
        (self.versions, self.files) = (inspection.snapshots, inspection.files);
        for file in inspection.orphans {
            self.orphaned_bytes += file.bytes;
            self.orphans.push(OrphanedFile {
                dataset: name.to_owned(),
                path: file.path,
                bytes: file.bytes,
                due_at: file.due,
            });
        }
        let problem = |fault: Fault| Problem {
            rows: fault.rows,
            repairable: fault.is_repairable,
            ..Problem::new(&name, fault.what, fault.mend)
        };
        self.problems.extend(inspection.faults.into_iter().map(problem));
        Ok(())
    }
}

impl TableRef {
    /// Checks the tables' files, and nothing that needs a catalog.
    pub async fn verify_all(tables: &[Self], is_deep: bool) -> Verification {
        let checks: Vec<_> = tables.iter().map(|table| table.verify(is_deep)).collect();
        stream::iter(checks).buffered(READS_AT_ONCE).fold(Verification::default(), Verification::with).await
    }

    async fn verify(&self, is_deep: bool) -> Verification {
        let mut found = Verification { datasets: 1, ..Verification::default() };
        if let Err(error) = async { found.inspect(&self.name, self.open().await?.as_mut(), is_deep).await }.await {
            found.problems.push(Problem::new(&self.name, error.to_string(), "make the table readable".to_owned()));
        }
        found
    }
}

/// A file that no version names.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OrphanedFile {
    /// The dataset, or the name of a table that is none.
    pub dataset: String,
    /// Where it is.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// When a sweep may delete it.
    pub due_at: Timestamp,
}

fn overdue(erasure: u64, deadline: Timestamp) -> String {
    format!("erasure {erasure} is overdue: its deadline was {}", time(deadline))
}

fn see_receipt(erasure: u64) -> String {
    format!("resolve what `lake erasures {erasure}` shows, then run `lake sweep`")
}

impl Retention {
    /// Checks the datasets in scope. A row is overdue once it has been due for `patience`.
    pub async fn verify(
        &self,
        scope: Option<&Target>,
        now: Timestamp,
        patience: Duration,
        is_deep: bool,
    ) -> Result<Verification> {
        let datasets = self.catalog.view().await?.datasets(scope).await?;
        self.require(Capability::Inspection, &datasets).await?;
        let then = TimeDelta::from_std(patience).ok().and_then(|patience| now.checked_sub_signed(patience));
        let then = then.unwrap_or_default().max(Timestamp::UNIX_EPOCH);
        let problems = self.late_requests(scope, then).await?;
        let check = |dataset: Dataset| async move {
            let mut found = Verification { datasets: 1, ..Verification::default() };
            if let Err(error) = self.check(&dataset, (then, is_deep), &mut found).await {
                let mend = match &error {
                    Error::Engine {
                        source: lake_engine::Error::NotFound { .. } | lake_engine::Error::NotATable { .. },
                    } => "make the table readable, or forget it with `lake dataset unregister`",
                    _ => "make the table readable; in a bucket, check its store and this process's credentials",
                }
                .to_owned();
                found.problems.push(Problem::new(&dataset.id, error.to_string(), mend));
            }
            found
        };
        Ok(stream::iter(datasets)
            .map(check)
            .buffered(READS_AT_ONCE)
            .fold(Verification { problems, ..Verification::default() }, Verification::with)
            .await)
    }

    /// The purges and forgets that were due by `then`. They are late even if the dataset is held or has been unregistered.
    async fn late_requests(&self, scope: Option<&Target>, then: Timestamp) -> Result<Vec<Problem>> {
        let late = self.catalog.view().await?.late_erasures(scope.map(Target::environment), then).await?;
        let mut problems = Vec::new();
        for request in late.iter().filter(|request| request.kind != ErasureKind::Policy) {
            for part in request.datasets.iter().filter(|part| part.is_active()) {
                let dataset: DatasetId = part.dataset.parse()?;
                if !matches!(scope, Some(Target::Dataset(only)) if *only != dataset) {
                    problems.push(Problem::new(
                        &dataset,
                        overdue(request.id, request.deadline),
                        see_receipt(request.id),
                    ));
                }
            }
        }
        Ok(problems)
    }

    /// Adds the problems of one dataset to `found`. Work that was due by `then` and is not done is one.
    async fn check(
        &self,
        dataset: &Dataset,
        (then, is_deep): (Timestamp, bool),
        found: &mut Verification,
    ) -> Result<()> {
        // With no cache, so that the times are read afresh.
        let mut table = self.open_with(dataset, None, None).await?;
        found.inspect(&dataset.id.to_string(), table.as_mut(), is_deep).await?;
        let has_faults = !found.problems.is_empty();
        let mut report = |problem: String, mend: String| found.problems.push(Problem::new(&dataset.id, problem, mend));

        // A table that is over its cap is not late for that, and the brake changes nothing of what is overdue.
        let policy = TablePolicy::for_dataset(dataset, then, None)?.without_cap();
        let options = Options { releases_brake: true, ..Options::default() };
        let Assessment { facts, policy, .. } = match assess(table.as_mut(), Some(dataset), policy, options).await {
            Err(Error::Engine { .. }) if has_faults => return Ok(()),
            assessment => assessment?,
        };
        let is_idle = |hold: &&RowFilter| hold.columns().all(|column| facts.absent_columns.contains(&column.key()));
        let idle = policy.row_rules.iter().flat_map(|rules| &rules.holds).filter(is_idle);
        found.notices.extend(idle.map(|hold| Notice::hold_lacks_columns(hold).about(&dataset.id)));
        for name in holds::missing_tags(dataset, &facts) {
            report(
                format!("the hold on its {name} has no tag in the table"),
                "run `lake hold add` again, or `lake sweep`".to_owned(),
            );
        }
        holds::unknown_tags(dataset, &facts).into_iter().for_each(|tag| report(tag.problem(), tag.fix()));
        if let Some(why) = facts.unread_parts.clone().filter(|_| !has_faults) {
            report(why, "give lake access to the cold tier".to_owned());
        }
        if policy.is_held(&facts) {
            return Ok(());
        }
        let sweep = || "run `lake sweep`, and see in `lake runs` why it has not done this".to_owned();
        if let Some(since) = first_expired(&facts, &policy) {
            report(
                format!(
                    "{} overdue, the oldest since {}",
                    count(facts.total(|part| part.due_rows), "row"),
                    time(since)
                ),
                facts.expiry_blocker.as_ref().map_or_else(sweep, |blocker| blocker.message.clone()),
            );
        }
        let mut erasures = Erasures::load(self, dataset).await?;
        erasures.requests.retain(|entry| entry.ledger.kind == ErasureKind::Policy);
        // 1970 means that no sweep has scrubbed the table yet. That is not late: the first sweep will.
        let is_late = |erasure: Erasure| {
            erasure.unerased_since.is_some_and(|since| since > Timestamp::UNIX_EPOCH && since + erasure.within < then)
        };
        if policy.erasure.is_some_and(is_late) {
            report("expired or deleted rows are overdue for erasure".to_owned(), sweep());
        } else if let Some(late) =
            erasures.requests.iter().map(|entry| &entry.ledger).find(|entry| entry.deadline < then)
        {
            report(overdue(late.erasure, late.deadline), see_receipt(late.erasure));
        }
        // What this finds is not stored.
        erasures.confirm(table.as_mut(), &policy).await?;
        let mut blockers = Vec::new();
        for blocker in erasures.requests.into_iter().flat_map(|entry| entry.blockers.lasting) {
            if !blockers.contains(&blocker) {
                report(format!("erasure is blocked: {blocker}"), "resolve that, then run `lake sweep`".to_owned());
                blockers.push(blocker);
            }
        }
        Ok(())
    }
}
