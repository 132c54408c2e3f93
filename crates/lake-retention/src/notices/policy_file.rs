//! The notices about a policy file.

use std::fmt::Display;

use lake_catalog::DatasetId;

use super::{Notice, NoticeKind};

impl Notice {
    pub(crate) fn file_is_empty() -> Self {
        Self::new(
            NoticeKind::EntryMatchesNothing,
            "the file names no environment; start one with a line such as [env.prod]",
        )
    }

    pub(crate) fn entry_matches_nothing(line: usize, path: &str, exists: bool) -> Self {
        let why =
            if exists { format!("it covers none of those in {path}") } else { format!("nothing exists at {path}") };
        Self::new(NoticeKind::EntryMatchesNothing, format!("the entry on line {line} matches no table: {why}"))
    }

    pub(crate) fn stays_registered(dataset: &DatasetId, why: impl Display) -> Self {
        let message =
            format!("{dataset} is not in the file, and stays registered with no row expiring, since it {why}");
        Self::new(NoticeKind::StaysRegistered, message)
    }

    pub(crate) fn table_unreadable(dataset: &DatasetId, error: impl Display) -> Self {
        Self::new(NoticeKind::TableUnreadable, format!("{dataset} could not be read: {error}"))
    }

    /// The same notice, about one of several datasets.
    pub(crate) fn about(self, dataset: &DatasetId) -> Self {
        Self::new(self.kind, format!("{dataset}: {}", self.message))
    }
}
