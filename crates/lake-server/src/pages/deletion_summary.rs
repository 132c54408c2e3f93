//! What a sweep would delete, as a question shows it.

use lake_retention::Impact;

/// How many datasets are listed.
const LISTED: usize = 20;

pub(super) struct Loss {
    /// Of the datasets that are not on hold.
    pub(super) rows: u64,
    pub(super) bytes: u64,
    pub(super) datasets: u64,
    /// The datasets that could not be read.
    pub(super) unread: u64,
    /// Those first, then the ones with the most rows due.
    pub(super) listed: Vec<Impact>,
    pub(super) unlisted: usize,
}

impl Loss {
    pub(super) fn of(mut all: Vec<Impact>) -> Self {
        all.sort_by_key(|impact| std::cmp::Reverse((impact.error.is_some(), impact.rows_due)));
        let sum = |of: fn(&Impact) -> u64| all.iter().filter(|impact| !impact.held).map(of).sum();
        Self {
            rows: sum(|impact| impact.rows_due),
            bytes: sum(|impact| impact.bytes_due),
            datasets: sum(|_| 1),
            unread: sum(|impact| impact.error.is_some().into()),
            unlisted: all.split_off(all.len().min(LISTED)).len(),
            listed: all,
        }
    }
}
