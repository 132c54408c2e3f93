//! The table engine that lake keeps tables through, and the neutral types that cross it.
//!
//! A [`TableEngine`] finds and opens tables. A [`Table`] describes itself as [`Facts`] and carries out steps, each of
//! which answers with the [`Work`] it did. Decisions are pure functions of facts: [`Merger`] picks the parts to merge
//! and [`Fate::of`] the snapshots to remove.
//!
//! The names are neutral: a *snapshot* is what Lance calls a version, and a *part* is what Lance calls a fragment. No
//! type of any table format appears here.
//!
//! An engine needs only the methods that have no default. Each optional [capability](Capability) is a trait of its own,
//! which a table hands out through an accessor. Structs that may gain fields are `#[non_exhaustive]`: start from
//! `default()` or `new()` and set the fields that you know.
//!
//! The `testing` feature adds an in-memory engine and the conformance suite that every engine should pass.
//! `examples/logging_engine.rs` implements and calls the traits as another crate would.

mod capability;
mod changes;
mod engine;
mod error;
mod expired;
mod facts;
mod fate;
mod gate;
mod inspection;
pub mod internal;
mod maintain;
mod merge;
mod notice;
mod recovery;
mod rules;
mod selector;
mod store;
mod sweep_groups;
mod table;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod work;

pub use async_trait::async_trait;
pub use capability::{
    Capability, ColdTier, ColdTiers, Copies, Erasure, Forget, Holds, Inspect, Lifecycle, Rules, SweepMarks, Undo,
};
pub use changes::Changes;
pub use engine::{Cache, Discovered, Location, OpenOptions, TableEngine};
pub use error::{Error, Result};
pub use expired::Expired;
pub use facts::{Facts, FactsOptions, Part, PartId, Pin, Snapshot, TimeRange};
pub use fate::Fate;
pub use gate::{Gate, Timing};
pub use inspection::{Fault, IndexHealth, Inspection, Orphan};
pub use maintain::{MaintainOptions, MaintainReport};
pub use merge::{Batch, Group, MergeCosts, Merger, Split};
pub use notice::Notice;
pub use recovery::{HistoryEntry, Point, Recovery, Repair, RepairAction, RepairOptions, Rollback, RollbackOptions};
pub use rules::{
    CapCutoff, CapRow, Classifier, ColumnPath, Comparison, Condition, HeldRows, Keeper, Literal, RowFilter, RowRule,
    RowRules, Share, Value, ValueType,
};
pub use selector::{Key, KeyType, LostColumn, Selector, Traces};
pub use store::{Store, Stores, is_in_a_namespace, is_under};
pub use sweep_groups::SweepGroups;
pub use table::Table;
pub use time::{Column, ColumnKind, Expiry, TimeColumn, TimeUnit, Timestamp, wall_clock};
pub use work::{Provenance, Work};
