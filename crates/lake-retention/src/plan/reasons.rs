//! Says in the catalog's terms which rule or hold the rows of a table fall under.

use lake_catalog::Dataset;
use lake_engine::{Keeper, Share, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

/// What decides when some rows go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case", tag = "kind")]
#[non_exhaustive]
pub enum Reason {
    /// They match no rule, so they live for the dataset's cold days.
    Keep {
        /// The cold days.
        keep_days: u32,
    },
    /// This is the longest rule that they match.
    Rule {
        /// The rule's name.
        name: String,
        /// The environment or the dataset that it is on.
        scope: String,
        /// Its days.
        keep_days: u32,
    },
    /// They have their own expiry.
    ExpiresColumn,
    /// A hold with a filter keeps them.
    Hold {
        /// The hold's id.
        id: u64,
        /// The environment or the dataset that it is on.
        scope: String,
        /// Why it was placed.
        reason: String,
    },
    /// They go early, so that the table stays under its cap.
    Cap,
    /// No program has written to the table for its idle days.
    Idle {
        /// Those days.
        idle_days: u32,
    },
}

/// The rows that a sweep expired for one reason, or would.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ExpiredRows {
    /// The reason.
    #[serde(flatten)]
    pub reason: Reason,
    /// How many they are.
    pub rows: u64,
}

/// The live rows that one rule or hold decides for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct KeptRows {
    /// The rule or the hold. It is never the cap.
    #[serde(flatten)]
    pub reason: Reason,
    /// How many they are.
    pub rows: u64,
    /// Those that are due, or that the cap takes.
    pub rows_due: u64,
    /// When the first of them comes due, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_due_at: Option<Timestamp>,
}

fn reason(dataset: &Dataset, keeper: Keeper) -> Option<Reason> {
    Some(match keeper {
        Keeper::Lifetime => Reason::Keep { keep_days: dataset.policy.window.cold_days() },
        Keeper::OwnExpiry => Reason::ExpiresColumn,
        Keeper::Rule(position) => {
            let rule = dataset.rules().nth(position)?;
            Reason::Rule { name: rule.name.clone(), scope: rule.scope.clone(), keep_days: rule.keep_days }
        }
        Keeper::Hold(position) => {
            let hold = dataset.filtered_holds().nth(position)?;
            Reason::Hold { id: hold.id?, scope: hold.scope.clone(), reason: hold.reason.clone() }
        }
        _ => return None,
    })
}

/// The due rows of `shares`, which have different keepers.
pub(crate) fn expired_rows(dataset: &Dataset, shares: &[Share]) -> Vec<ExpiredRows> {
    let by_age = |share: &Share| {
        Some(ExpiredRows { reason: reason(dataset, share.keeper)?, rows: share.due_rows - share.capped_rows })
    };
    let capped = ExpiredRows { reason: Reason::Cap, rows: shares.iter().map(|share| share.capped_rows).sum() };
    shares.iter().filter_map(by_age).chain([capped]).filter(|expired| expired.rows > 0).collect()
}

pub(crate) fn kept_rows(dataset: &Dataset, shares: &[Share], is_idle: bool) -> Vec<KeptRows> {
    let kept = |share: &Share| {
        let idle_days = dataset.policy.drop_when_idle_days.filter(|_| is_idle && share.keeper == Keeper::Lifetime);
        let reason = idle_days.map(|idle_days| Reason::Idle { idle_days }).or_else(|| reason(dataset, share.keeper))?;
        let first_due_at = share.due.map(|due| due.min);
        Some(KeptRows { reason, rows: share.rows, rows_due: share.due_rows, first_due_at })
    };
    shares.iter().filter_map(kept).collect()
}
