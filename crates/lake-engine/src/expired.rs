use crate::Timestamp;

/// The rows that one run deleted from a table, while the table's older snapshots still have them.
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
    /// Why the rows cannot be put back, if they cannot.
    pub obstacle: Option<String>,
    /// The present columns that the rows have no value for, and that would be null.
    pub null_columns: Vec<String>,
    /// How many deletes and updates other programs have committed since. None of them applied to these rows.
    pub later_changes: u64,
}
