//! What an operator is shown before rows go, and how a yes is bound to it.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::str::FromStr;

use lake_catalog::{Root, Target};
use lake_engine::Timestamp;
use serde::Serialize;

use super::expiry_terms::ExpiryTerms;
use super::impact::Impact;
use super::settings::SettingChange;
use crate::{Result, Retention};

/// On a busy table, rows that are already due keep arriving. A yes allows for one in this many more than it was shown.
const LATE_SHARE: u64 = 100;

/// What an edit would have sweeps delete or move.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Question {
    /// The settings that would change, each with its old and its new value.
    pub changes: Vec<SettingChange>,
    /// The tables whose rows would start to expire, or expire sooner.
    pub datasets: Vec<Impact>,
    /// The followed directories in which the rows of future tables would do the same.
    pub roots: Vec<Root>,
    /// The cold tier that data would start to move to.
    pub cold_tier: Option<String>,
    /// What setting that tier would mean, each a sentence.
    pub consequences: Vec<&'static str>,
    /// What else the change would do, such as end erasure, each a sentence.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<crate::notices::Notice>,
    /// The time as of which the rows were counted.
    #[serde(skip)]
    pub(super) asked_at: Timestamp,
    /// A hash of the settings and the holds that the counts rest on.
    #[serde(skip)]
    pub(super) settings: u64,
}

/// A yes to one [`Question`], in a form that can come back in another request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    asked_at: Timestamp,
    rows_due: u64,
    fingerprint: u64,
}

pub(super) fn hash_of(value: impl fmt::Debug) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(format!("{value:?}"))
}

impl Question {
    pub(super) fn new(datasets: Vec<Impact>, asked_at: Timestamp, settings: u64) -> Self {
        let (changes, roots, cold_tier, consequences, notices) = Default::default();
        Self { changes, datasets, roots, cold_tier, consequences, notices, asked_at, settings }
    }

    /// A hash of what was asked, apart from the counts.
    fn fingerprint(&self) -> u64 {
        let state = |one: &Impact| {
            (one.dataset.clone(), one.rows_to_forget, one.held, one.braked, one.blocker.is_some(), one.error.is_some())
        };
        hash_of((self.settings, self.datasets.iter().map(state).collect::<Vec<_>>()))
    }

    /// The rows that the next sweep would delete.
    pub fn rows_deleted(&self) -> u64 {
        self.datasets.iter().filter(|impact| impact.loses_rows()).map(|impact| impact.rows_due).sum()
    }

    /// The rows that it would also delete for open forget requests. Some may be among the due ones.
    pub fn rows_to_forget(&self) -> u64 {
        self.datasets.iter().filter(|impact| !impact.held).map(|impact| impact.rows_to_forget).sum()
    }

    /// A yes to this question.
    pub fn answer(&self) -> Answer {
        let rows_due = self.datasets.iter().map(|impact| impact.rows_due).sum();
        Answer { asked_at: self.asked_at, rows_due, fingerprint: self.fingerprint() }
    }
}

impl Answer {
    /// The time as of which the question counted its rows.
    pub fn asked_at(&self) -> Timestamp {
        self.asked_at
    }

    /// Whether it covers a question that has been counted again, as of [the same time](Self::asked_at). That leaves out
    /// the rows which have come due meanwhile.
    pub fn covers(&self, recounted: &Question) -> bool {
        let now = recounted.answer();
        now.fingerprint == self.fingerprint && now.rows_due <= self.rows_due.saturating_add(self.rows_due / LATE_SHARE)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.asked_at.timestamp_nanos_opt().unwrap_or_default(), self.rows_due, self.fingerprint)
    }
}

impl FromStr for Answer {
    type Err = lake_catalog::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [at, rows, fingerprint] = text.split('_').collect::<Vec<_>>().try_into().ok()?;
            let asked_at = Timestamp::from_timestamp_nanos(str::parse(at).ok()?);
            Some(Self { asked_at, rows_due: rows.parse().ok()?, fingerprint: fingerprint.parse().ok()? })
        };
        parse().ok_or_else(|| Self::Err::Invalid { message: "that is not the answer to a question".to_owned() })
    }
}

impl Retention {
    /// What a sweep of `scope` at `now` would delete, to ask before it starts.
    pub async fn sweep_question(
        &self,
        scope: Option<&Target>,
        releases_brake: bool,
        now: Timestamp,
    ) -> Result<Question> {
        let mut datasets = self.expiring(scope).await?;
        for dataset in datasets.iter_mut().filter(|_| releases_brake) {
            (dataset.sweep_state.baseline, dataset.sweep_state.braked) = (None, false);
        }
        let terms: Vec<_> = datasets.iter().map(|one| (ExpiryTerms::of_dataset(one), &one.holds)).collect();
        let settings = hash_of((terms, releases_brake));
        Ok(Question::new(self.impacts(&datasets, now).await, now, settings))
    }
}
