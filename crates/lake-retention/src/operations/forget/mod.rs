//! Erases the rows that have some values in some columns, such as one person's, from every dataset of a scope.
//!
//! [`search`] finds the live rows and changes nothing. [`delete`] opens the request and deletes them.

mod delete;
mod search;

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{Dataset, DatasetId, ErasureState, ErasureStep, RetentionWindow, Target};
use lake_engine::{Selector, Timestamp};
use serde::Serialize;

use crate::Result;
use crate::notices::Notice;

const MAX_REFERENCE_CHARS: usize = 1000;
const MAX_COLUMNS: usize = 100;
/// A search reads one column and a mark is an empty file, so many of either can run at once.
const TABLES_AT_ONCE: usize = 16;

pub(crate) fn check_reference(reference: Option<&str>) -> Result<(), lake_catalog::Error> {
    let message = format!("a reference has at most {MAX_REFERENCE_CHARS} characters");
    match reference.is_some_and(|text| text.chars().count() > MAX_REFERENCE_CHARS) {
        true => Err(lake_catalog::Error::Invalid { message }),
        false => Ok(()),
    }
}

/// Which rows to erase. It does not implement `Debug`, so that its values cannot reach a log.
#[derive(Clone)]
#[non_exhaustive]
pub struct ForgetRequest {
    /// The environment or the dataset to search.
    pub scope: Target,
    /// Each column's name, or its path if it is nested. With none, the environment's subject columns are searched.
    pub columns: Vec<String>,
    /// Text, integers or UUIDs, as the column has them.
    pub values: Vec<String>,
    /// The time until the deadline.
    pub within: Duration,
    /// The operator's own name for the request, such as a ticket's number.
    pub reference: Option<String>,
}

impl ForgetRequest {
    /// The most values that one request may have.
    pub const MAX_VALUES: usize = 1_000_000;

    /// A request with no reference, and a deadline in 30 days.
    pub fn new(scope: Target, columns: impl IntoIterator<Item = impl Into<String>>, values: Vec<String>) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self { scope, columns, values, within: Duration::from_secs(30 * 86_400), reference: None }
    }

    /// Returns the time until the deadline.
    fn check(&self) -> Result<TimeDelta> {
        check_reference(self.reference.as_deref())?;
        let (max_values, max_days) = (Self::MAX_VALUES, RetentionWindow::MAX_DAYS);
        let within = TimeDelta::from_std(self.within).ok().filter(|within| *within <= TimeDelta::days(max_days.into()));
        let message = match (self.values.len(), within) {
            (0, _) => "there is no value to forget".to_owned(),
            (count, _) if count > max_values => format!("a request takes at most {max_values} values, not {count}"),
            // Most likely a variable that was not set. It would match every row that has no owner.
            _ if self.values.iter().any(String::is_empty) => "a value must not be empty".to_owned(),
            _ if self.columns.len() > MAX_COLUMNS => format!("a request takes at most {MAX_COLUMNS} columns"),
            (_, None) => format!("the deadline must be within {max_days} days"),
            (_, Some(within)) => return Ok(within),
        };
        Err(lake_catalog::Error::Invalid { message }.into())
    }
}

/// A forget that can be made. It comes from [`Retention::plan_forget`](crate::Retention::plan_forget).
#[derive(Clone, Debug)]
pub struct Forget {
    forecast: ForgetReport,
    selector: Selector,
    within: TimeDelta,
    /// The table of each dataset in the forecast, and the step that its entry starts at.
    tables: Vec<(String, ErasureStep)>,
    /// The tables of followed directories that could not be read. They are in the forecast too.
    unreadable: Vec<Dataset>,
    /// Those that are excluded, or were unregistered.
    tables_not_searched: Vec<String>,
    has_new_tables: bool,
}

impl Forget {
    /// What the forget would delete, as a dry run reports it.
    pub fn forecast(&self) -> &ForgetReport {
        &self.forecast
    }
}

/// What [`Retention::forget`](crate::Retention::forget) did, or would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ForgetReport {
    /// The id of its request in the ledger. A dry run has none.
    pub erasure: Option<u64>,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The environment or the dataset that was searched.
    pub scope: Target,
    /// The first of `columns`.
    pub column: String,
    /// The columns that were searched.
    pub columns: Vec<String>,
    /// How many different values were given.
    pub values: u64,
    /// The operator's own name for the request.
    pub reference: Option<String>,
    /// When the request must be done.
    pub deadline: Timestamp,
    /// Whether any dataset is blocked.
    pub state: ErasureState,
    /// The sum over its datasets.
    pub rows_deleted: u64,
    /// Each dataset that has or has had one of the columns, or that could not be read.
    pub datasets: Vec<ForgottenDataset>,
    /// The datasets that lack the columns, and that the request does not cover.
    pub datasets_without_column: Vec<DatasetId>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

/// One dataset of a forget.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ForgottenDataset {
    /// The dataset.
    pub dataset: DatasetId,
    /// Its live rows that have one of the values.
    pub rows_found: u64,
    /// Those that were deleted, or would be.
    pub rows_deleted: u64,
    /// Why its rows cannot be erased now. Sweeps go on once that is resolved.
    #[serde(flatten, serialize_with = "crate::notices::as_blockers")]
    pub notices: Vec<Notice>,
}

impl ForgetReport {
    fn add_up(&mut self) {
        self.rows_deleted = self.datasets.iter().map(|dataset| dataset.rows_deleted).sum();
        let is_blocked = self.datasets.iter().any(|dataset| !dataset.notices.is_empty());
        self.state = if is_blocked { ErasureState::Blocked } else { ErasureState::Open };
    }
}
