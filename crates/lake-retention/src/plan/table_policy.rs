//! A dataset's settings, in the form that a plan needs.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::internal::executor::Selection;
use lake_engine::{CapCutoff, Expiry, Facts, FactsOptions, Location, Part, RowRules, TimeColumn, TimeRange, Timestamp};

use super::cold_moves::Tiering;
use super::erasure::{Erasure, Requested};
use super::{cap, holds, shares_of};
use crate::Result;
use crate::datasets::row_rules::{lifetime_of, row_rules_of};
use crate::datasets::time_column::column_of;
use crate::notices::Notice;

/// How one dataset is to be kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TablePolicy {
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
    /// The id of the table that the policy is for.
    pub(crate) table_id: Option<String>,
    /// The column with each row's own expiry.
    pub(crate) expires_column: Option<TimeColumn>,
    /// What gives rows other due times, if one cutoff does not serve all its rows.
    pub(crate) row_rules: Option<Arc<RowRules>>,
    /// The cap.
    pub(crate) max_bytes: Option<u64>,
    /// Once the cap has been applied: by how much the table exceeds it, if it cannot be met.
    pub(crate) bytes_over_cap: u64,
    /// How long the table may go without a write.
    pub(crate) drop_when_idle: Option<TimeDelta>,
    /// If it has gone that long: since when. The other fields are then those of [`Self::once_idle`].
    pub(crate) idle_since: Option<Timestamp>,
}

impl TablePolicy {
    /// A policy with no grace period, no cold tier and no cap on compaction.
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
            table_id: None,
            expires_column: None,
            row_rules: None,
            max_bytes: None,
            bytes_over_cap: 0,
            drop_when_idle: None,
            idle_since: None,
        }
    }

    pub(crate) fn for_dataset(dataset: &Dataset, now: Timestamp, grace: Option<Duration>) -> Result<Self> {
        let time_column = dataset.registration.time_column.as_ref().map(column_of).transpose()?;
        let (window, row_rules) = (dataset.policy.window, row_rules_of(dataset)?);
        let longest_days = dataset.rules().map(|rule| rule.keep_days).fold(window.cold_days(), u32::max);
        let tier = dataset.cold_tier.as_ref().filter(|_| time_column.is_some() && window.hot_days() < longest_days);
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
            table_id: dataset.table_id.clone(),
            expires_column: row_rules.as_ref().and_then(|rules| rules.expires_column.clone()),
            row_rules,
            max_bytes: dataset.policy.max_bytes,
            drop_when_idle: dataset.policy.drop_when_idle_days.map(|days| TimeDelta::days(days.into())),
            ..Self::new(now, time_column, lifetime_of(dataset))
        })
    }

    /// The same policy, by which the rows before the cap's `cutoff` are due too.
    pub(crate) fn with_cap(mut self, cutoff: Option<CapCutoff>, bytes_over_cap: u64) -> Self {
        if let Some(rules) = self.row_rules.as_mut().filter(|rules| rules.cap != cutoff) {
            Arc::make_mut(rules).cap = cutoff;
        }
        Self { bytes_over_cap, ..self }
    }

    /// The same policy for a caller that deals only with the rows whose time has come.
    pub(crate) fn without_cap(self) -> Self {
        Self { max_bytes: None, ..self.with_cap(None, 0) }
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
        (options.row_rules, options.room) = (self.row_rules.clone(), true);
        options.last_write = self.drop_when_idle.is_some();
        options
    }

    /// The rows that are expired.
    pub fn expiry(&self) -> Option<Expiry> {
        let column = self.time_column.as_ref().or(self.expires_column.as_ref())?;
        Some(Expiry::new(column.clone(), self.now - self.lifetime))
    }

    /// The rows that are due.
    pub(crate) fn selection(&self) -> Option<Selection> {
        Some(Selection { expiry: self.expiry()?, rules: self.row_rules.clone() })
    }

    /// When the part's first and last rows come due, or did.
    pub(crate) fn due_range(&self, part: &Part) -> Option<TimeRange> {
        match self.row_rules {
            Some(_) => part.shares.iter().filter_map(|share| share.due).reduce(TimeRange::union),
            None => part.time.map(|time| TimeRange { min: time.min + self.lifetime, max: time.max + self.lifetime }),
        }
    }

    /// When the table's first row comes due, or did.
    pub(crate) fn first_due_at(&self, facts: &Facts) -> Option<Timestamp> {
        let idle_at = self.idle_at(facts).filter(|_| !facts.parts.is_empty());
        facts.parts.iter().filter_map(|part| self.due_range(part)).map(|due| due.min).chain(idle_at).min()
    }

    /// Rows before this time expire, unless a rule says otherwise. A dataset whose rows never expire has no cutoff.
    pub(crate) fn cutoff(&self) -> Option<Timestamp> {
        self.expiry().map(|expiry| expiry.cutoff)
    }

    /// What the dataset's operator should know about its settings and its table, whatever a sweep goes on to do.
    pub(crate) fn notices(&self, dataset: &Dataset, facts: &Facts) -> Vec<Notice> {
        let mut notices = holds::notices(dataset, facts);
        notices.retain(|notice| *notice != Notice::other_table() || self.has_other_table(facts));
        let flag = dataset.registration.flag.as_deref().filter(|_| dataset.registration.copy_of.is_none());
        notices.extend(flag.map(Notice::no_time_column));
        notices.extend(facts.notices.iter().cloned().map(Notice::from));
        notices.extend(self.erasure.and_then(|erasure| erasure.notice(self.grace)));
        notices.extend(Notice::rules_need_a_time_column(dataset));
        notices.extend(Notice::columns_absent(&facts.absent_columns));
        notices.extend(self.max_bytes.into_iter().flat_map(|cap| self.cap_notices(cap, facts)));
        notices
    }

    fn cap_notices(&self, cap: u64, facts: &Facts) -> Vec<Notice> {
        if self.is_held(facts) {
            let excess = cap::live_bytes(facts).saturating_sub(cap);
            return Vec::from_iter((excess > 0).then(|| Notice::held_over_cap(excess, cap)));
        }
        let capped = shares_of(facts).iter().map(|share| share.capped_rows).sum();
        let mut notices =
            Vec::from_iter((capped > 0 && facts.expiry_blocker.is_none()).then(|| Notice::capped(capped, cap)));
        let excess = self.bytes_over_cap;
        notices.extend((excess > 0).then(|| Notice::over_cap(excess, cap, self.expiry().is_some(), facts)));
        notices
    }
}
