//! How a dataset stands, and what its next sweep will do.

use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, Target};
use lake_engine::{Facts, Fate, Pin, Snapshot, Timestamp, Work, wall_clock};
use serde::Serialize;
use utoipa::ToSchema;

use crate::retention::READS_AT_ONCE;
use crate::sweep::brake;
use crate::{Plan, Result, Retention, Rules, WorkReport, plan};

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
    /// Why it could not.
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
    /// The share of them where the table is.
    pub hot_bytes: u64,
    /// The share of them in cold tiers.
    pub cold_bytes: u64,
    /// The current version's fragments that are in a cold tier.
    pub cold_fragments: u64,
    /// When its oldest hot fragment comes due to move, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_move_at: Option<Timestamp>,
    /// The bytes of the current version's data files.
    pub data_bytes: u64,
    /// The current version's fragments.
    pub fragments: u64,
    /// Its versions.
    pub versions: u64,
    /// Its indices.
    pub indices: Vec<String>,
    /// Live rows that some index lacks.
    pub unindexed_rows: u64,
    /// Rows before this time expire.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub cutoff: Option<Timestamp>,
    /// Live rows before the cutoff.
    pub rows_due: u64,
    /// When its oldest row comes due, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_due_at: Option<Timestamp>,
    /// Rows that are kept because their time is null.
    pub null_times: u64,
    /// Rows that are kept because their time is unreadable.
    pub unreadable_times: u64,
    /// The share of its data files that rows before the cutoff take, in any version, deleted or not.
    pub expired_bytes: u64,
    /// What a sweep would do now.
    pub next_sweep: WorkReport,
    /// What its operator should know.
    pub warnings: Vec<String>,
}

/// Why each version and each expired byte of a table is still there.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// Its settings, with the grace period that the next sweep would use.
    #[serde(flatten)]
    pub dataset: Dataset,
    /// How the table stands.
    #[serde(flatten)]
    pub table: TableStatus,
    /// Each version, oldest first.
    pub history: Vec<VersionStatus>,
    /// The share of `expired_bytes` in the current version's rows that are due.
    pub due_bytes: u64,
    /// The share of `expired_bytes` in the current version's deleted rows, which stay until their fragment goes.
    pub deleted_bytes: u64,
    /// The bytes of files that no version names, which a writer may be about to commit.
    pub leftover_bytes: u64,
    /// When the first of those files can be removed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub leftovers_due_at: Option<Timestamp>,
}

/// One version, and what the next sweep does with it.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct VersionStatus {
    /// Its id.
    pub version: String,
    /// When the next version was made.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub superseded_at: Option<Timestamp>,
    /// The bytes of the files that it will be the last to name.
    pub bytes: u64,
    /// The share of them that rows before the cutoff take.
    pub expired_bytes: u64,
    /// Why the next sweep keeps it. None if it does not.
    pub kept: Option<KeptBecause>,
}

/// Why a sweep keeps a version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case", tag = "reason")]
#[non_exhaustive]
pub enum KeptBecause {
    /// It is the table.
    Current,
    /// The table's users keep it.
    Pinned {
        /// Its tags.
        tags: Vec<String>,
        /// The branches that start from it.
        branches: Vec<String>,
    },
    /// The dataset is on hold.
    Hold,
    /// It is one of the newest.
    Recent {
        /// How many more versions push it out.
        until_more_versions: u64,
    },
    /// A reader or writer may still hold it.
    Grace {
        /// When its grace period ends.
        #[schema(value_type = String, format = DateTime)]
        until: Timestamp,
    },
}

impl Retention {
    /// How each dataset in scope stands at `now`. `grace` overrides every environment's.
    pub async fn status(&self, scope: Option<&Target>, now: Timestamp, grace: Option<Duration>) -> Result<Vec<Status>> {
        let datasets = self.catalog.view().await?.datasets(scope).await?;
        let statuses = stream::iter(datasets).map(|dataset| async move {
            let (table, error) = match self.look(&dataset, now, grace).await {
                Ok((facts, rules, plan)) => (Some(table_status(&dataset, &facts, &rules, &plan)), None),
                Err(error) => (None, Some(error.to_string())),
            };
            Status { dataset, table, error }
        });
        Ok(statuses.buffered(READS_AT_ONCE).collect().await)
    }

    /// What a sweep at `now` would do to a dataset, and why it would keep what it keeps.
    pub async fn explain(&self, id: &DatasetId, now: Timestamp, grace: Option<Duration>) -> Result<Explanation> {
        let mut dataset = self.catalog.view().await?.dataset(id).await?;
        let (facts, rules, plan) = self.look(&dataset, now, grace).await?;
        dataset.grace_seconds = rules.grace.as_secs();
        let current = facts.snapshots.last().map_or(0, |current| current.expired_bytes);
        let due_bytes = facts.total(|part| part.bytes_of(part.due_rows)).min(current);
        Ok(Explanation {
            table: table_status(&dataset, &facts, &rules, &plan),
            dataset,

            history: facts
                .snapshots
                .iter()
                .zip(&plan.fates)
                .map(|(old, (_, fate))| version_status(old, fate))
                .collect(),
            due_bytes,
            deleted_bytes: current - due_bytes,
            leftover_bytes: facts.leftover_bytes,
            leftovers_due_at: facts.leftovers_due.filter(|_| facts.leftover_bytes > 0),
        })
    }

    async fn look(&self, dataset: &Dataset, now: Timestamp, grace: Option<Duration>) -> Result<(Facts, Rules, Plan)> {
        let rules = Rules::for_dataset(dataset, now, grace)?;
        let mut options = rules.facts_options();
        options.usage = true;
        let mut table = self.open(dataset).await?;
        let mut facts = table.facts(&options).await?;
        let mut plan = plan(&facts, &rules, wall_clock());
        if let Some(reason) = brake::check(table.as_mut(), dataset, &facts, &rules).await? {
            facts.warnings.push(reason);
            plan.forecast = Work::default();
        }
        Ok((facts, rules, plan))
    }
}

fn table_status(dataset: &Dataset, facts: &Facts, rules: &Rules, plan: &Plan) -> TableStatus {
    TableStatus {
        rows: facts.total(|part| part.rows),
        bytes: facts.stored_bytes,
        hot_bytes: facts.stored_bytes - facts.stored_cold_bytes,
        cold_bytes: facts.stored_cold_bytes,
        cold_fragments: facts.total(|part| (part.cold_bytes > 0).into()),
        first_move_at: (facts.parts.iter().filter(|part| part.due_rows < part.rows))
            .filter_map(|part| rules.tiering.as_ref()?.moves_at(part))
            .min(),
        data_bytes: facts.total(|part| part.bytes),
        fragments: facts.parts.len() as u64,
        versions: facts.snapshots.len() as u64,
        indices: facts.indices.clone(),
        unindexed_rows: facts.total(|part| part.unindexed_rows),
        cutoff: rules.expiry().map(|expiry| expiry.cutoff),
        rows_due: facts.total(|part| part.due_rows),
        first_due_at: facts.oldest().map(|oldest| oldest + rules.lifetime),
        null_times: facts.total(|part| part.null_times),
        unreadable_times: facts.total(|part| part.unreadable_times),
        expired_bytes: facts.snapshots.iter().map(|snapshot| snapshot.expired_bytes).sum(),
        next_sweep: plan.forecast.into(),
        warnings: crate::sweep::report::warnings(dataset, facts, rules)
            .into_iter()
            .chain(facts.unread_parts.clone())
            .collect(),
    }
}

fn version_status(snapshot: &Snapshot, fate: &Fate) -> VersionStatus {
    let kept = match fate {
        Fate::Removed => None,
        Fate::Held => Some(KeptBecause::Hold),
        Fate::Recent(count) => Some(KeptBecause::Recent { until_more_versions: *count }),
        Fate::Grace(until) => Some(KeptBecause::Grace { until: *until }),
        Fate::Pinned(pins) => {
            let tag = |pin: &Pin| if let Pin::Tag(name) = pin { Some(name.clone()) } else { None };
            let branch = |pin: &Pin| if let Pin::Branch(name) = pin { Some(name.clone()) } else { None };
            let (tags, branches) = (pins.iter().filter_map(tag).collect(), pins.iter().filter_map(branch).collect());
            Some(KeptBecause::Pinned { tags, branches })
        }
        _ => Some(KeptBecause::Current),
    };
    let Snapshot { id, superseded_at, bytes, expired_bytes, .. } = snapshot.clone();
    VersionStatus { version: id, superseded_at, bytes, expired_bytes, kept }
}
