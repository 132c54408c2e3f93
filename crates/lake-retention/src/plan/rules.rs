//! A dataset's settings, in the form that a plan needs.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::{Expiry, Facts, FactsOptions, Location, Part, TimeColumn, Timestamp};

use super::cold_moves::Tiering;
use super::erasure::{Erasure, Requested};
use super::holds;
use crate::Result;
use crate::datasets::time_column::column_of;
use crate::notices::Notice;

/// How one dataset is to be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// The time that rows' ages are counted from.
    pub now: Timestamp,
    /// The column that holds each row's time. Without one, no row expires.
    pub time_column: Option<TimeColumn>,
    /// How long a row lives.
    pub lifetime: TimeDelta,
    /// How long a version is kept after it was superseded.
    pub grace: Duration,
    /// Whether new rows are added to the indices.
    pub refresh_indices: bool,
    /// The most bytes that compaction may rewrite.
    pub max_rewrite_bytes: Option<u64>,
    /// Where old data moves, and when. Without it, nothing moves.
    pub tiering: Option<Tiering>,
    /// Whether the catalog has a hold on the dataset. A held table is compacted and indexed, but loses no row, version or
    /// file.
    pub held: bool,
    /// The deadline for erasure. Without it, expired rows stay in the files until their versions are removed.
    pub erasure: Option<Erasure>,
    pub(crate) requested: Requested,
}

impl Rules {
    /// Rules with no grace period, no cold tier and no cap on compaction.
    pub fn new(now: Timestamp, time_column: Option<TimeColumn>, lifetime: TimeDelta) -> Self {
        Self {
            now,
            time_column,
            lifetime,
            grace: Duration::ZERO,
            refresh_indices: true,
            max_rewrite_bytes: None,
            tiering: None,
            held: false,
            erasure: None,
            requested: Requested::default(),
        }
    }

    pub(crate) fn for_dataset(dataset: &Dataset, now: Timestamp, grace: Option<Duration>) -> Result<Self> {
        let time_column = dataset.registration.time_column.as_ref().map(column_of).transpose()?;
        let window = dataset.policy.window;
        let tier =
            dataset.cold_tier.as_ref().filter(|_| time_column.is_some() && window.hot_days() < window.cold_days());
        Ok(Self {
            tiering: tier.map(|tier| Tiering::new(Location::new(tier), TimeDelta::days(window.hot_days().into()))),
            grace: grace.unwrap_or(Duration::from_secs(dataset.grace_seconds)),
            refresh_indices: dataset.registration.refresh_indices,
            held: dataset.is_held() || dataset.registration.copy_of.is_some(),
            requested: Requested {
                scrub: dataset.sweep_state.awaits_scrub,
                cleanup: dataset.sweep_state.awaits_cleanup,
                orphans: false,
            },
            erasure: Erasure::of(dataset),
            ..Self::new(now, time_column, TimeDelta::days(window.cold_days().into()))
        })
    }

    /// Whether the part has been hot for long enough to move.
    pub(super) fn is_due_to_move(&self, part: &Part) -> bool {
        self.tiering.as_ref().and_then(|tiering| tiering.moves_at(part)).is_some_and(|at| at < self.now)
    }

    /// The facts that a plan needs.
    pub fn facts_options(&self) -> FactsOptions {
        let mut options = FactsOptions::default();
        (options.expiry, options.cold_tier) =
            (self.expiry(), self.tiering.as_ref().map(|tiering| tiering.tier.clone()));
        options
    }

    /// The rows that are expired.
    pub fn expiry(&self) -> Option<Expiry> {
        self.time_column.clone().map(|column| Expiry::new(column, self.now - self.lifetime))
    }

    /// Rows before this time expire. A dataset with no time column has no cutoff.
    pub(crate) fn cutoff(&self) -> Option<Timestamp> {
        self.expiry().map(|expiry| expiry.cutoff)
    }

    /// What the dataset's operator should know about its settings and its table, whatever a sweep goes on to do.
    pub(crate) fn notices(&self, dataset: &Dataset, facts: &Facts) -> Vec<Notice> {
        let mut notices = holds::notices(dataset, facts);
        let flag = dataset.registration.flag.as_deref().filter(|_| dataset.registration.copy_of.is_none());
        notices.extend(flag.map(Notice::no_time_column));
        notices.extend(facts.notices().into_iter().map(Notice::from));
        notices.extend(self.erasure.and_then(|erasure| erasure.notice(self.grace)));
        notices.extend(Notice::erases_expired_rows_only(&dataset.policy));
        notices
    }
}
