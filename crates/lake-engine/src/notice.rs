/// Something that a table's operator should know, with a kind that programs can tell from other kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// A word in `snake_case` that stays the same in later releases, such as `auto_cleanup`.
    pub kind: &'static str,
    /// A sentence for people. Its wording may change.
    pub message: String,
}

impl Notice {
    /// The kind of a notice that says that the table is on hold.
    pub const HELD: &str = "held";

    /// The kind of a notice that says that only sweeps remove the table's snapshots.
    pub const CLEANUP_LEFT_TO_SWEEPS: &str = "cleanup_left_to_sweeps";

    /// The kind of a notice about files in the cold tier that the engine will not delete. They block an erasure.
    pub const ABANDONED_COLD_FILES: &str = "abandoned_cold_files";

    /// The kind of a notice that says that a cold tier cannot be read.
    pub const COLD_TIER_UNREADABLE: &str = "cold_tier_unreadable";

    /// The kind of a notice that says that some work waits for free space.
    pub const DISK_NEARLY_FULL: &str = "disk_nearly_full";

    /// A notice of this kind.
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}
