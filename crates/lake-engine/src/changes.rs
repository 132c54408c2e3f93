use crate::Timestamp;

/// What has happened to a table's rows [since some snapshot](crate::Erasure::changes_since).
///
/// Where the snapshots that would tell are gone, each field has its worst value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// No later than when a row or a column was first deleted or changed, other than by an expiry.
    pub removed_at: Option<Timestamp>,
    /// Whether the table was put back to an earlier state.
    pub was_restored: bool,
    /// Whether that made rows live again which had been deleted by that snapshot, other than by an expiry.
    pub has_restored_rows: bool,
}

impl Changes {
    /// The answer when the history cannot tell.
    pub const UNKNOWN: Self =
        Self { removed_at: Some(Timestamp::UNIX_EPOCH), was_restored: true, has_restored_rows: true };
}
