//! Decides which rows of a table go. Nothing else does, and nothing here writes.
//!
//! The sweep, its dry run, `status`, `explain`, `estimate`, `verify`, `purge` and every question run or print an
//! [`Assessment`].

pub(crate) mod brake;
mod cap;
pub(crate) mod history;
pub(crate) mod idle;
mod time_forms;

use std::time::Duration;

use lake_catalog::Dataset;
use lake_engine::{Capability, Facts, Table, Timestamp, wall_clock};

use self::history::HistoryScan;
use self::idle::Removal;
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
    /// Whether the table itself goes.
    pub(crate) removal: Removal,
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
    /// They say when the table was last written, whatever its policy.
    pub(crate) last_write: bool,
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
    if policy.needs_write_times() && table.lifecycle().is_none() {
        return Err(Capability::Lifecycle.into());
    }
    let wanted = |policy: &TablePolicy| {
        let mut wanted = policy.facts_options();
        (wanted.usage, wanted.overhead) = (options.usage, options.overhead);
        wanted.last_write |= options.last_write;
        wanted
    };
    let mut facts = table.facts(&wanted(&policy)).await?;
    if let Some(idle) = policy.once_idle(&facts) {
        let has_rows = facts.total(|part| part.rows) > 0;
        let as_idle = if has_rows { table.facts(&wanted(&idle)).await? } else { facts.clone() };
        if as_idle.last_write_at == facts.last_write_at {
            (policy, facts) = (idle, as_idle);
        }
    }
    if let Some(rules) = policy.row_rules.as_ref().filter(|_| policy.expiry().is_none()) {
        facts.absent_columns = absent_columns(table, rules).await?;
    }
    let cap = cap::measure(table, &facts, &policy).await?;
    policy = policy.with_cap(cap.cutoff, cap.bytes_over);
    if cap.cutoff.is_some() {
        facts = table.facts(&wanted(&policy)).await?;
    }

    let (mut brake, mut history) = (None, dataset.map(HistoryScan::of).unwrap_or_default());
    let removal = match dataset {
        Some(dataset) => idle::removal(table, dataset, &facts, &policy).await?,
        None => Removal::No,
    };
    if let Some(dataset) = dataset.filter(|_| !options.releases_brake) {
        brake = match policy.idle_since {
            Some(_) => idle::brake(dataset, &facts, &policy, &removal),
            None => brake::check(table, dataset, &facts, &policy).await?,
        };
    }
    let other_forms = time_forms::find(table, dataset, &facts, &policy).await?;
    if let (OtherForms::Due, Some((dataset, column))) = (other_forms, dataset.zip(policy.time_column.as_ref())) {
        brake = Some(Notice::time_forms_unconfirmed(&dataset.id, &column.name));
    }
    if brake.is_none() && !policy.is_held(&facts) {
        history = history.advanced(table, &facts).await?;
        policy.erasure.iter_mut().for_each(|erasure| erasure.unerased_since = history.unerased_since);
    }
    Ok(Assessment { facts, policy, brake, removal, history, has_unconfirmed_times: other_forms != OtherForms::None })
}

impl Assessment {
    pub(crate) fn is_held(&self) -> bool {
        self.policy.is_held(&self.facts)
    }

    /// Whether a sweep removes the table, in place of any step.
    pub(crate) fn removes_the_table(&self) -> bool {
        self.removal == Removal::Now && self.brake.is_none()
    }

    /// What the operator should know, whatever a sweep goes on to do.
    pub(crate) fn notices(&self, dataset: &Dataset) -> Vec<Notice> {
        let mut notices = self.policy.notices(dataset, &self.facts);
        let last_write = self.policy.idle_since.and(self.facts.last_write_at);
        notices.extend(last_write.map(|at| Notice::idle(at, &self.removal, self.is_held())));
        notices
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
