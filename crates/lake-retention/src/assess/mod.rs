//! Decides which rows of a table go. Nothing else does, and nothing here writes.
//!
//! The sweep, its dry run, `status`, `explain`, `estimate`, `verify`, `purge` and every question run or print an
//! [`Assessment`].

pub(crate) mod brake;
mod cap;
pub(crate) mod history;
mod time_forms;

use std::time::Duration;

use lake_catalog::Dataset;
use lake_engine::{Capability, Facts, Table, Timestamp, wall_clock};

use self::history::HistoryScan;
use self::time_forms::OtherForms;
use crate::datasets::row_rules::absent_columns;
use crate::notices::Notice;
use crate::plan::table_policy::TablePolicy;
use crate::plan::{Plan, plan};
use crate::{Result, Retention};

/// What a sweep finds in a table.
pub(crate) struct Assessment {
    /// The rows that go count as due in them, those that the cap takes included.
    pub(crate) facts: Facts,
    /// The policy that the facts follow, with the cap's cutoff and all that erasure owes.
    pub(crate) policy: TablePolicy,
    /// Why the table must be skipped, if it must.
    pub(crate) brake: Option<Notice>,
    /// How far its history has been checked for other programs' deletes.
    pub(crate) history: HistoryScan,
    /// Whether some rows' times are in forms that the operator has yet to confirm.
    pub(crate) has_unconfirmed_times: bool,
}

/// How an assessment differs from a nightly sweep's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    /// Its facts account for every stored byte.
    pub(crate) usage: bool,
    /// They say what merging each part would save.
    pub(crate) overhead: bool,
    /// An operator has vouched for the rows that time has made due.
    pub(crate) releases_brake: bool,
}

/// A table that is no `dataset` has had no earlier sweep, and so has no brake and owes no erasure.
pub(crate) async fn assess(
    table: &mut dyn Table,
    dataset: Option<&Dataset>,
    mut policy: TablePolicy,
    options: Options,
) -> Result<Assessment> {
    if policy.row_rules.is_some() && table.rules().is_none() {
        return Err(Capability::Rules.into());
    }
    let wanted = |policy: &TablePolicy| {
        let mut wanted = policy.facts_options();
        (wanted.usage, wanted.overhead) = (options.usage, options.overhead);
        wanted
    };
    let mut facts = table.facts(&wanted(&policy)).await?;
    if let Some(rules) = policy.row_rules.as_ref().filter(|_| policy.expiry().is_none()) {
        facts.absent_columns = absent_columns(table, rules).await?;
    }
    let cap = cap::measure(table, &facts, &policy).await?;
    policy = policy.with_cap(cap.cutoff, cap.bytes_over);
    if cap.cutoff.is_some() {
        facts = table.facts(&wanted(&policy)).await?;
    }

    let (mut brake, mut history) = (None, dataset.map(HistoryScan::of).unwrap_or_default());
    if let Some(dataset) = dataset.filter(|_| !options.releases_brake) {
        brake = brake::check(table, dataset, &facts, &policy).await?;
    }
    let other_forms = time_forms::find(table, dataset, &facts, &policy).await?;
    if let (OtherForms::Due, Some((dataset, column))) = (other_forms, dataset.zip(policy.time_column.as_ref())) {
        brake = Some(Notice::time_forms_unconfirmed(&dataset.id, &column.name));
    }
    if brake.is_none() && !policy.is_held(&facts) {
        history = history.advanced(table, &facts).await?;
        policy.erasure.iter_mut().for_each(|erasure| erasure.unerased_since = history.unerased_since);
    }
    Ok(Assessment { facts, policy, brake, history, has_unconfirmed_times: other_forms != OtherForms::None })
}

impl Assessment {
    pub(crate) fn is_held(&self) -> bool {
        self.policy.is_held(&self.facts)
    }

    /// The steps that follow from it.
    pub(crate) fn plan(&self) -> Plan {
        if self.brake.is_some() { Plan::skipping(&self.facts) } else { plan(&self.facts, &self.policy, wall_clock()) }
    }
}

impl Retention {
    /// Assesses a dataset as a sweep at `now` would. `grace` overrides its grace period.
    pub(crate) async fn assess(
        &self,
        dataset: &Dataset,
        now: Timestamp,
        grace: Option<Duration>,
        options: Options,
    ) -> Result<Assessment> {
        let policy = TablePolicy::for_dataset(dataset, now, grace)?;
        assess(self.open(dataset).await?.as_mut(), Some(dataset), policy, options).await
    }
}
