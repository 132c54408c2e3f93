//! What a sweep would delete, summarised for a confirmation page.

use lake_retention::Impact;

/// How many datasets are listed.
const MAX_LISTED: usize = 20;

pub(super) struct DeletionSummary {
    /// This and the next three counts leave out the datasets that are on hold.
    pub(super) rows: u64,
    pub(super) bytes: u64,
    pub(super) datasets: u64,
    /// The datasets that could not be read.
    pub(super) unreadable: u64,
    /// The unreadable datasets first, then those with the most rows due.
    pub(super) listed: Vec<Impact>,
    pub(super) unlisted: usize,
}

impl DeletionSummary {
    pub(super) fn of(mut all: Vec<Impact>) -> Self {
        all.sort_by_key(|impact| std::cmp::Reverse((impact.error.is_some(), impact.rows_due)));
        let sum = |of: fn(&Impact) -> u64| all.iter().filter(|impact| !impact.held).map(of).sum();
        Self {
            rows: sum(|impact| impact.rows_due),
            bytes: sum(|impact| impact.bytes_due),
            datasets: sum(|_| 1),
            unreadable: sum(|impact| impact.error.is_some().into()),
            unlisted: all.split_off(all.len().min(MAX_LISTED)).len(),
            listed: all,
        }
    }
}
