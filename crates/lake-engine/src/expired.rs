use crate::Timestamp;

/// The rows that one run deleted from a table, for as long as the table's snapshots still show them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired {
    /// The run's id in its [`Provenance`](crate::Provenance).
    pub run_id: String,
    /// The rows were before this time.
    pub cutoff: Timestamp,
    /// When they were deleted.
    pub at: Timestamp,
    /// How many they were.
    pub rows: u64,
    /// Whether they have been put back.
    pub undone: bool,
    /// Why they cannot be, if they cannot.
    pub obstacle: Option<String>,
    /// The present columns that the rows have no value for, and that would be null.
    pub null_columns: Vec<String>,
    /// How often other programs have deleted or updated rows since. None of that has touched these.
    pub later_changes: u64,
}
