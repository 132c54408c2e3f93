use crate::Timestamp;

/// How a table's files compare with what its snapshots name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// The snapshots that were checked.
    pub snapshots: u64,
    /// The files that they name.
    pub files: u64,
    /// What is wrong.
    pub faults: Vec<Fault>,
    /// The files that no snapshot names. They are not faults: a writer may be about to commit them.
    pub orphans: Vec<Orphan>,
}

/// Something that is wrong with a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What is wrong.
    pub what: String,
    /// How to fix it.
    pub mend: String,
    /// The live rows that cannot be read or searched because of it.
    pub rows: u64,
    /// Whether a [repair](crate::Recovery::repair) ends it, perhaps by dropping those rows.
    pub is_repairable: bool,
}

impl Fault {
    /// What is wrong, and how to fix it.
    pub fn new(what: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { what: what.into(), mend: mend.into(), rows: 0, is_repairable: false }
    }
}

/// A file that no snapshot names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Orphan {
    /// Where it is.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// When, by the real clock, cleanup may delete it.
    pub due: Timestamp,
    /// Whether it is of a kind that holds rows' values.
    pub may_hold_rows: bool,
}
