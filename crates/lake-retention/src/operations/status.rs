//! How a dataset stands, and what its next sweep will do.

use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, ErasureKind, Target};
use lake_engine::{Facts, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use crate::assess::{Assessment, Options};
use crate::erasure::blockers::Blockers;
use crate::notices::Notice;
use crate::plan::cap::live_bytes;
use crate::plan::reasons::{KeptRows, kept_rows};
use crate::plan::table_policy::TablePolicy;
use crate::plan::{Plan, shares_of};
use crate::retention::READS_AT_ONCE;
use crate::sweep::report::WorkReport;
use crate::{Result, Retention};

/// How a dataset stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Its settings.
    #[serde(flatten)]
    pub dataset: Dataset,
    /// Its table, if that could be read.
    #[serde(flatten)]
    pub table: Option<TableStatus>,
    /// Why the table, or its cold data, could not be read.
    pub error: Option<String>,
}

/// How a table stands.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct TableStatus {
    /// Live rows.
    pub rows: u64,
    /// The bytes of all its files.
    pub bytes: u64,
    /// The share of `bytes` in the table's own storage.
    pub hot_bytes: u64,
    /// The share of `bytes` in cold tiers.
    pub cold_bytes: u64,
    /// The current version's fragments that are in a cold tier.
    pub cold_fragments: u64,
    /// When its oldest hot fragment comes due to move, or did. Nothing moves while it is held or braked.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_move_at: Option<Timestamp>,
    /// The bytes of the current version's data files.
    pub data_bytes: u64,
    /// The bytes of its versions' manifests.
    pub manifest_bytes: u64,
    /// The current version's fragments.
    pub fragments: u64,
    /// Its versions.
    pub versions: u64,
    /// No earlier than its last change, other than by lake's maintenance.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_write_at: Option<Timestamp>,
    /// Whether the version of that change is gone, so that it may have been much earlier.
    pub last_write_is_a_bound: bool,
    /// Whether the next sweep removes it as idle.
    pub removal_due: bool,
    /// Its indices.
    pub indices: Vec<String>,
    /// Live rows that some index lacks.
    pub unindexed_rows: u64,
    /// Rows before this time expire, unless a rule says otherwise.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub cutoff: Option<Timestamp>,
    /// Live rows that are due, or that the cap takes.
    pub rows_due: u64,
    /// When its oldest row comes due, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_due_at: Option<Timestamp>,
    /// Its rows by the rule or the hold that decides for them, if it has any rule, hold with a filter, expires column or cap.
    pub rows_by_rule: Vec<KeptRows>,
    /// The bytes that its live rows take, which is what a cap limits.
    pub live_bytes: u64,
    /// Rows that are kept because their time is null.
    pub null_times: u64,
    /// Rows that are kept because their time is unreadable.
    pub unreadable_times: u64,
    /// The share of its data files that rows before the cutoff take, in any version, deleted or not.
    pub expired_bytes: u64,
    /// What a sweep would do now.
    pub next_sweep: WorkReport,
    /// What its operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    #[schema(value_type = crate::notices::WarningKeys)]
    pub notices: Vec<Notice>,
    /// Whether a hold, in the catalog or as a tag in the table, keeps anything from being deleted.
    pub held: bool,
    /// Whether the brake will skip it.
    pub braked: bool,
    /// Whether the next sweep rewrites it for an erasure. `next_sweep` leaves out that work.
    pub erasure_due: bool,
    /// Whether a tag or a branch will keep the next sweep from finishing an erasure.
    pub erasure_blocked: bool,
    /// Whether the next sweep searches it for the rows of an open forget. `next_sweep` leaves out the work that may follow.
    pub forget_open: bool,
    /// Rows that sweeps expired under earlier settings, and that its old versions may still have. `expired_bytes` may
    /// leave them out.
    pub rows_expired_earlier: u64,
    /// Why its cold data cannot be read, if it cannot. Its sweeps then fail, and `cold_bytes` is too low.
    pub unreadable: Option<String>,
}

impl Retention {
    /// How each dataset in scope stands at `now`. `grace` overrides every environment's.
    pub async fn status(&self, scope: Option<&Target>, now: Timestamp, grace: Option<Duration>) -> Result<Vec<Status>> {
        let datasets = self.catalog.view().await?.datasets(scope).await?;
        let statuses = stream::iter(datasets).map(|dataset| async move {
            let (table, error) = match self.next_sweep(&dataset, now, grace).await {
                Ok(next) => (Some(table_status(&dataset, &next)), unreadable_tier(&next.assessment.facts)),
                Err(error) => (None, Some(error.to_string())),
            };
            Status { dataset, table, error }
        });
        Ok(statuses.buffered(READS_AT_ONCE).collect().await)
    }

    /// Reads a table and plans its next sweep, as a dry run would.
    pub(super) async fn next_sweep(
        &self,
        dataset: &Dataset,
        now: Timestamp,
        grace: Option<Duration>,
    ) -> Result<NextSweep> {
        let assessment =
            self.assess(dataset, now, grace, Options { usage: true, last_write: true, ..Options::default() }).await?;
        let rows_expired_earlier = self.rows_expired_earlier(dataset, &assessment.facts, &assessment.policy).await?;
        let forget_open = dataset.sweep_state.has_active_erasures && self.has_open_forget(dataset).await?;
        Ok(NextSweep { plan: assessment.plan(), assessment, rows_expired_earlier, forget_open })
    }

    async fn has_open_forget(&self, dataset: &Dataset) -> Result<bool> {
        let entries = self.catalog.view().await?.unfinished_erasures(&dataset.registration.uri).await?;
        Ok(entries.iter().any(|entry| entry.is_active() && entry.kind == ErasureKind::Forget))
    }

    /// The rows that sweeps expired under other settings, while a version from before those sweeps is left.
    async fn rows_expired_earlier(&self, dataset: &Dataset, facts: &Facts, policy: &TablePolicy) -> Result<u64> {
        let Some(since) = facts.snapshots.first().and_then(|oldest| oldest.superseded_at) else { return Ok(0) };
        let expiries = self.catalog.view().await?.expiries_since(&dataset.id, since).await?;
        // With one cutoff that has not moved back, `expired_bytes` covers them all.
        let is_counted = |cutoff| match policy.row_rules {
            None => cutoff <= policy.cutoff(),
            Some(_) => facts.snapshots.iter().any(|snapshot| snapshot.expired_bytes > 0),
        };
        Ok(expiries.iter().filter(|run| !is_counted(run.cutoff)).map(|run| run.rows_expired).sum())
    }
}

fn unreadable_tier(facts: &Facts) -> Option<String> {
    let notice = facts.notices.iter().find(|notice| notice.kind == lake_engine::Notice::COLD_TIER_UNREADABLE);
    facts.unread_parts.clone().or(notice.map(|notice| notice.message.clone()))
}

/// What a sweep would find in a table, and what it would do.
pub(super) struct NextSweep {
    pub(super) assessment: Assessment,
    pub(super) plan: Plan,
    rows_expired_earlier: u64,
    forget_open: bool,
}

/// What will keep the sweep from finishing an erasure, as far as the versions show it.
fn erasure_blockers(plan: &Plan, policy: &TablePolicy) -> Vec<Notice> {
    let snapshots: Vec<_> = plan.fates.iter().filter(|_| plan.erase).map(|(snapshot, _)| snapshot.clone()).collect();
    Blockers::in_snapshots(&snapshots, policy.grace).lasting.iter().map(Notice::erasure_will_fail).collect()
}

pub(super) fn table_status(dataset: &Dataset, next: &NextSweep) -> TableStatus {
    let NextSweep { assessment: Assessment { facts, policy, brake, .. }, plan, rows_expired_earlier, forget_open } =
        next;
    let is_stopped = brake.is_some() || policy.is_held(facts);
    let mut notices = next.assessment.notices(dataset);
    notices.extend(Notice::nothing_expires([dataset]).filter(|_| dataset.registration.flag.is_none()));
    notices.extend(brake.clone());
    notices.extend(plan.scrub.then(Notice::erasure_due));
    let blockers = erasure_blockers(plan, policy);
    notices.extend(blockers.clone());
    notices.extend(Notice::manifests_dominate(facts));
    let waiting = Some(plan.forecast.bytes_awaiting_room).filter(|bytes| *bytes > 0);
    notices.extend(waiting.map(lake_engine::internal::notices::disk_nearly_full).map(Notice::from));
    notices.extend(facts.unattended_blocker.clone().map(Notice::from));
    notices.extend(facts.unread_parts.as_deref().map(Notice::cold_tier_unreadable));
    TableStatus {
        rows: facts.total(|part| part.rows),
        bytes: facts.stored_bytes,
        hot_bytes: facts.stored_bytes - facts.stored_cold_bytes,
        cold_bytes: facts.stored_cold_bytes,
        cold_fragments: facts.total(|part| (part.cold_bytes > 0).into()),
        first_move_at: (facts.parts.iter().filter(|part| is_stopped || part.due_rows < part.rows))
            .filter_map(|part| policy.tiering.as_ref()?.moves_at(part))
            .min(),
        data_bytes: facts.total(|part| part.bytes),
        manifest_bytes: facts.manifest_bytes,
        fragments: facts.parts.len() as u64,
        versions: facts.snapshots.len() as u64,
        last_write_at: facts.last_write_at,
        last_write_is_a_bound: facts.is_last_write_a_bound,
        removal_due: next.assessment.removes_the_table(),
        indices: facts.indices.clone(),
        unindexed_rows: facts.total(|part| part.unindexed_rows),
        cutoff: policy.cutoff(),
        rows_due: facts.total(|part| part.due_rows),
        first_due_at: policy.first_due_at(facts),
        rows_by_rule: kept_rows(dataset, &shares_of(facts), policy.idle_since.is_some()),
        live_bytes: live_bytes(facts),
        null_times: facts.total(|part| part.null_times),
        unreadable_times: facts.total(|part| part.unreadable_times),
        expired_bytes: facts.snapshots.iter().map(|snapshot| snapshot.expired_bytes).sum(),
        next_sweep: plan.forecast.into(),
        notices,
        held: policy.is_held(facts),
        braked: brake.is_some(),
        erasure_due: plan.scrub,
        forget_open: *forget_open && !is_stopped,
        erasure_blocked: !blockers.is_empty(),
        rows_expired_earlier: *rows_expired_earlier,
        unreadable: facts.unread_parts.clone(),
    }
}
