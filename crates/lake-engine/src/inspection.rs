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

/// How well a vector index suits the rows that its table has now.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct IndexHealth {
    /// The index's name.
    pub name: String,
    /// The share of the 10 true nearest rows that a search finds, on a sample. None if it was not measured.
    pub recall: Option<f64>,
    /// Its partitions.
    pub partitions: u64,
    /// How many times as many rows a search reads as it would if all partitions had one size.
    pub imbalance: f64,
    /// The share of the rows that are known to have come after its training.
    pub newer_share: f64,
}

impl IndexHealth {
    /// That of an index with these partitions.
    pub fn new(name: impl Into<String>, partitions: u64, imbalance: f64) -> Self {
        Self { name: name.into(), partitions, imbalance, ..Self::default() }
    }
}
