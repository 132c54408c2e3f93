//! What a purge and a sweep that erases have in common.
//!
//! Erasing takes two steps, with the grace period between them. A scrub makes a version with no trace of the deleted
//! rows, and a cleanup that ignores the version count then removes the older ones.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{Dataset, Run};
use lake_engine::{Facts, FactsOptions, Fate, Pin, Snapshot, Table, Timestamp, wall_clock};
use serde_json::json;

use crate::format::{count, time};
use crate::sweep::dataset::Visit;
use crate::{Result, Rules};

/// Each of the two steps may have to wait a day for its sweep.
pub(crate) const SLACK: TimeDelta = TimeDelta::days(2);

/// When a dataset's expired rows must be gone from its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erasure {
    /// How long after a row has expired.
    pub within: TimeDelta,
    /// When the oldest deleted row that is yet to be scrubbed expired.
    pub unerased_since: Option<Timestamp>,
    /// Whether anything may be left of rows that have been scrubbed.
    pub unfinished: bool,
}

impl Erasure {
    pub(crate) fn of(dataset: &Dataset) -> Option<Self> {
        let within = TimeDelta::days(dataset.policy.erase_after_days?.into());
        let erasure = Self { within, unerased_since: dataset.past.unerased_since, unfinished: dataset.past.erasing };
        dataset.registration.time_column.is_some().then_some(erasure)
    }

    /// How long a scrub can be put off. Each rebuilds the indices, so it is put off for as long as it can be.
    pub(crate) fn leeway(&self, grace: Duration) -> TimeDelta {
        (self.within - SLACK)
            .checked_sub(&TimeDelta::from_std(grace).unwrap_or(TimeDelta::MAX))
            .unwrap_or(TimeDelta::MIN)
    }

    pub(crate) fn is_scrub_due(&self, facts: &Facts, rules: &Rules) -> bool {
        let since = self.unerased_since.into_iter().chain(first_expired(facts, rules)).min();
        facts.needs_scrub || since.is_some_and(|since| rules.now - since >= self.leeway(rules.grace))
    }

    /// What the operator should know if the grace period leaves too little time.
    pub(crate) fn warning(&self, grace: Duration) -> Option<String> {
        let (days, grace_text) = (count(self.within.num_days().unsigned_abs(), "day"), crate::format::duration(grace));
        (!grace.is_zero() && self.leeway(grace) < TimeDelta::zero()).then(|| {
            format!(
                "the grace period of {grace_text} may keep expired rows for longer than the {days} that erasure allows"
            )
        })
    }
}

/// When the oldest of the due rows expired.
pub(crate) fn first_expired(facts: &Facts, rules: &Rules) -> Option<Timestamp> {
    let due = facts.parts.iter().filter(|part| part.due_rows > 0).filter_map(|part| part.time);
    due.map(|time| time.min + rules.lifetime).min()
}

/// The fates of a table's snapshots in a cleanup that erases.
pub(crate) fn fates(snapshots: &[Snapshot], grace: Duration) -> Vec<Fate> {
    let mut snapshots = snapshots.to_vec();
    snapshots.iter_mut().for_each(|snapshot| snapshot.spared_for = 0);
    Fate::of(&snapshots, grace, wall_clock())
}

/// What keeps scrubbed rows on disk.
#[derive(Debug, Default)]
pub(crate) struct Blockers {
    /// The grace period, which ends by itself.
    pub(crate) passing: Option<String>,
    pub(crate) others: Vec<String>,
}

impl Blockers {
    /// Those among the snapshots that `has_remains`.
    pub(crate) fn in_snapshots(facts: &Facts, grace: Duration, has_remains: impl Fn(&Snapshot) -> bool) -> Self {
        let (mut blockers, mut graced) = (Self::default(), Vec::new());
        for (snapshot, fate) in
            facts.snapshots.iter().zip(fates(&facts.snapshots, grace)).filter(|(found, _)| has_remains(found))
        {
            let version = &snapshot.id;
            match fate {
                Fate::Grace(until) => graced.push(until),
                Fate::Pinned(pins) => blockers.others.extend(pins.iter().map(|pin| match pin {
                    Pin::Tag(name) => format!("the tag `{name}` keeps version {version}; delete the tag"),
                    Pin::Branch(name) => format!("the branch `{name}` keeps version {version}; delete the branch"),
                    _ => format!("version {version} is pinned"),
                })),
                _ => {}
            }
        }
        let versions = count(graced.len() as u64, "older version");
        blockers.passing =
            graced.last().map(|until| format!("the grace period keeps {versions} until {}", time(*until)));
        blockers
    }

    /// Looks at a table after a cleanup that erases.
    pub(crate) async fn of(table: &mut dyn Table, options: &FactsOptions, grace: Duration) -> Result<Self> {
        let facts = table.facts(options).await?;
        let mut blockers = Self::in_snapshots(&facts, grace, |snapshot| snapshot.has_remains);
        let left = facts.snapshots.iter().filter(|snapshot| snapshot.has_remains).count() as u64;
        if left > 0 && blockers.is_empty() {
            blockers.passing = Some(format!("{} could not be removed yet", count(left, "older version")));
        }
        blockers.others.extend(table.remains().await?);
        Ok(blockers)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.passing.is_none() && self.others.is_empty()
    }

    pub(crate) fn into_list(self) -> Vec<String> {
        self.passing.into_iter().chain(self.others).collect()
    }
}

impl Visit {
    /// Ends a sweep that erases. Only the grace period is a reason to wait; anything else in the way is a failure.
    pub(crate) async fn confirm_erasure(&self, run: &Run, table: &mut dyn Table, rules: &Rules) -> Result<()> {
        let blockers = Blockers::of(table, &rules.facts_options(), rules.grace).await?;
        let (work, has_failed) = {
            let mut report = self.report();
            if !blockers.others.is_empty() {
                report.fail(format!("erasure is blocked: {}", blockers.others.join("; ")));
            }
            report.warnings.extend(blockers.passing.iter().map(|why| format!("erasure goes on later: {why}")));
            (report.work, report.error.is_some())
        };
        let erased = blockers.is_empty() && !has_failed;
        if erased || work.versions_removed > 0 {
            let result = json!({
                "run_id": run.id(),
                "erased": erased,
                "versions_removed": work.versions_removed,
                "bytes_freed": work.bytes_freed,
                "blockers": blockers.into_list(),
            });
            self.worker.retention.record("dataset.erased", &self.dataset.id, result).await?;
        }
        if erased {
            run.note_erasure(&self.dataset.id, true).await?;
        }
        Ok(())
    }
}
