//! Says why a table still has each of its versions and expired bytes.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{Dataset, DatasetId};
use lake_engine::{Fate, Pin, Snapshot, Timestamp, wall_clock};
use serde::Serialize;
use utoipa::ToSchema;

use super::status::{NextSweep, TableStatus, table_status};
use crate::assess::Assessment;
use crate::{Result, Retention};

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
    /// The bytes of orphans: files that no version names, which a writer may be about to commit.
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
    /// When its grace period ends, if that is yet to come. It stays until then, whatever else keeps it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub grace_until: Option<Timestamp>,
}

/// Why a sweep keeps a version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case", tag = "reason")]
#[non_exhaustive]
pub enum KeptBecause {
    /// It is the current version.
    Current,
    /// Tags or branches keep it.
    Pinned {
        /// Its tags.
        tags: Vec<String>,
        /// The branches that start from it.
        branches: Vec<String>,
    },
    /// The dataset is on hold.
    Hold,
    /// It is one of the newest, which the version count keeps.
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
    /// A shallow clone reads its files.
    Cloned {
        /// The clone's location.
        clone: String,
    },
    /// The brake skips the dataset.
    Brake,
}

impl Retention {
    /// What a sweep at `now` would do to a dataset, and why it would keep what it keeps.
    pub async fn explain(&self, id: &DatasetId, now: Timestamp, grace: Option<Duration>) -> Result<Explanation> {
        let mut dataset = self.catalog.view().await?.dataset(id).await?;
        let next = self.next_sweep(&dataset, now, grace).await?;
        let NextSweep { assessment: Assessment { facts, policy, brake, .. }, plan, .. } = &next;
        dataset.grace_seconds = policy.grace.as_secs();
        let current = facts.snapshots.last().map_or(0, |current| current.expired_bytes);
        let due_bytes = facts.total(|part| part.bytes_of(part.due_rows)).min(current);
        Ok(Explanation {
            table: table_status(&dataset, &next),
            dataset,
            history: facts
                .snapshots
                .iter()
                .zip(&plan.fates)
                .map(|(old, (planned, fate))| {
                    let grace = TimeDelta::from_std(policy.grace).ok();
                    let end = planned.superseded_at.zip(grace).and_then(|(at, grace)| at.checked_add_signed(grace));
                    version_status(old, fate, brake.is_some(), end.filter(|end| *end > wall_clock()))
                })
                .collect(),
            due_bytes,
            deleted_bytes: current - due_bytes,
            leftover_bytes: facts.leftover_bytes,
            leftovers_due_at: facts.leftovers_due.filter(|_| facts.leftover_bytes > 0),
        })
    }
}

fn version_status(snapshot: &Snapshot, fate: &Fate, is_braked: bool, grace_until: Option<Timestamp>) -> VersionStatus {
    let kept = match fate {
        Fate::Removed => None,
        Fate::Held if is_braked => Some(KeptBecause::Brake),
        Fate::Held => Some(KeptBecause::Hold),
        Fate::Recent(count) => Some(KeptBecause::Recent { until_more_versions: *count }),
        Fate::Grace(until) => Some(KeptBecause::Grace { until: *until }),
        Fate::Pinned(pins) => {
            let tag = |pin: &Pin| if let Pin::Tag(name) = pin { Some(name.clone()) } else { None };
            let branch = |pin: &Pin| if let Pin::Branch(name) = pin { Some(name.clone()) } else { None };
            let (tags, branches) = (pins.iter().filter_map(tag).collect(), pins.iter().filter_map(branch).collect());
            Some(match pins.first() {
                // Clones come last, so the version has no tag or branch.
                Some(Pin::Clone(clone)) => KeptBecause::Cloned { clone: clone.clone() },
                _ => KeptBecause::Pinned { tags, branches },
            })
        }
        _ => Some(KeptBecause::Current),
    };
    let Snapshot { id, superseded_at, bytes, expired_bytes, .. } = snapshot.clone();
    VersionStatus { version: id, superseded_at, bytes, expired_bytes, kept, grace_until }
}
