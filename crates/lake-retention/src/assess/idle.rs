//! What becomes of an idle table: whether its rows may go tonight, and whether the table itself does.

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::{Capability, Facts, Table, Timestamp, wall_clock};

use super::Assessment;
use super::brake::BELIEVED_GAP;
use crate::Result;
use crate::notices::Notice;
use crate::plan::table_policy::TablePolicy;

/// This many tables, or one in ten, may go in one night beyond those that time explains.
const FEW_TABLES: usize = 4;
/// Time explains the tables of this many ordinary days for each day since the last sweep.
const BUSY_DAY: f64 = 2.0;

/// Whether a sweep removes the table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Removal {
    /// It is not idle, or it has rows.
    #[default]
    No,
    /// Once the grace period is over.
    After(Timestamp),
    /// Not while this reason lasts.
    Blocked(String),
    Now,
}

pub(super) async fn removal(
    table: &mut dyn Table,
    dataset: &Dataset,
    facts: &Facts,
    policy: &TablePolicy,
) -> Result<Removal> {
    let Some([idle, empty]) = policy.removal_times(facts).filter(|_| facts.total(|part| part.rows) == 0) else {
        return Ok(Removal::No);
    };
    let own_reason = match facts.change_blocker.as_ref().or(facts.expiry_blocker.as_ref()) {
        _ if policy.is_held(facts) || dataset.filtered_holds().next().is_some() => {
            Some("a hold applies to it".to_owned())
        }
        _ if dataset.sweep_state.has_active_erasures => Some("it has an erasure to finish".to_owned()),
        blocker => blocker.map(|notice| notice.message.clone()),
    };
    Ok(match own_reason {
        Some(reason) => Removal::Blocked(reason),
        None if idle > policy.now || empty > wall_clock() => Removal::After(idle.max(empty)),
        None => table
            .lifecycle()
            .ok_or(Capability::Lifecycle)?
            .removal_blocker()
            .await?
            .map_or(Removal::Now, Removal::Blocked),
    })
}

fn loses_rows_unasked(dataset: &Dataset, facts: &Facts, policy: &TablePolicy) -> bool {
    let is_unasked = policy.idle_since.is_some_and(|since| dataset.sweep_state.idleness_agreed_at < Some(since));
    is_unasked && facts.total(|part| part.due_rows) > 0 && !policy.is_held(facts) && facts.expiry_blocker.is_none()
}

/// The brake of one idle table. Once it has tripped, no time that passes releases it.
pub(super) fn brake(dataset: &Dataset, facts: &Facts, policy: &TablePolicy, removal: &Removal) -> Option<Notice> {
    let (state, loses_rows) = (dataset.sweep_state, loses_rows_unasked(dataset, facts, policy));
    let jump = state.baseline.filter(|last| policy.now - last.at > BELIEVED_GAP.max(last.gap * 2));
    let is_too_soon = |last: &lake_catalog::Baseline| loses_rows && policy.idle_since > Some(last.at + last.gap);
    let is_agreed = |last: &lake_catalog::Baseline| {
        state.idleness_agreed_at.is_some_and(|at| at > last.at && policy.now - at <= BELIEVED_GAP)
    };
    match jump.filter(|last| is_too_soon(last) || *removal == Removal::Now && !is_agreed(last)) {
        Some(last) => Some(Notice::idle_by_the_clock(&dataset.id, last.at, policy.now)),
        None => (loses_rows && state.braked).then(|| Notice::idle_tables_wait(&dataset.id, None, policy.now)),
    }
}

impl Assessment {
    /// Whether an idle table is about to lose its rows, and no question has shown them.
    pub(crate) fn empties_unasked(&self, dataset: &Dataset) -> bool {
        self.brake.is_none() && loses_rows_unasked(dataset, &self.facts, &self.policy)
    }
}

/// Whether more of an environment's tables would be emptied than time explains. `all` are its datasets that go when idle,
/// each with the time since which it has been idle if it is [about to be emptied](Assessment::empties_unasked).
pub(crate) fn are_too_many(all: &[(Dataset, Option<Timestamp>)], now: Timestamp) -> bool {
    let (mut overdue, mut on_time, mut ordinary) = (0_usize, 0_usize, 0.0);
    for (dataset, idle_since) in all {
        let last_look = dataset.sweep_state.baseline.map(|last| last.at).or(dataset.sweep_state.idleness_agreed_at);
        let gap = last_look.map_or(TimeDelta::zero(), |at| now - at).as_seconds_f64() / 86_400.0;
        // If each table lives for just the idle days, this share of it goes on an ordinary day.
        ordinary += BUSY_DAY * gap.max(1.0) / f64::from(dataset.policy.drop_when_idle_days.unwrap_or(u32::MAX));
        match idle_since {
            Some(since) if last_look.is_some_and(|at| *since >= at) => on_time += 1,
            Some(_) => overdue += 1,
            None => {}
        }
    }
    overdue + on_time.saturating_sub(ordinary as usize) > FEW_TABLES.max(all.len() / 10)
}
