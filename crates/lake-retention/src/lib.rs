//! lake's sweep, and the operations that its front ends share.
//!
//! Data flows one way: a table's [facts](lake_engine::Facts), a pure [`plan()`], the applied plan, a report. The sweep,
//! its dry run, `status` and `explain` all use the same plan. Every operation is a method of [`Retention`], and every
//! result serializes as the JSON that scripts rely on.

mod ages;
mod apply;
mod brake;
mod compaction;
mod consent;
mod discover;
mod environment;
mod erasure;
mod error;
mod follow;
#[doc(hidden)]
pub mod format;
mod gate;
mod hand;
mod hold;
mod impact;
mod isolate;
mod place;
mod plan;
mod policy;
mod purge;
mod register;
mod report;
mod service;
mod status;
mod sweep;
mod tier;
mod tiering;
mod time_column;
mod token;
mod undo;
mod verify;
mod worker;

pub use ages::Ages;
pub use consent::{Consent, Edit, Question};
pub use discover::{DiscoveredTable, Discovery, DiscoveryReport, DiscoveryStatus};
pub use environment::EnvironmentDetails;
pub use erasure::Erasure;
pub use error::{Error, Result};
pub use hold::{HoldFailure, HoldReport};
pub use impact::{Impact, Preview};
pub use plan::{Plan, Rules, plan};
pub use policy::{Bounds, ClearPolicy, ClearReport, PolicyView, SetPolicy, SetReport};
pub use purge::{Purge, PurgeReport};
pub use register::{DatasetSettings, Register, RegisterReport};
pub use report::{DatasetReport, DatasetStatus, SweepReport, WorkReport};
pub use service::Retention;
pub use status::{Explanation, KeptBecause, Status, TableStatus, VersionStatus};
pub use sweep::{Stop, Sweep, SweepOptions};
pub use tier::{ColdTierReport, RecallReport, SetColdTier};
pub use tiering::Tiering;
pub use undo::{Undo, UndoReport, UndoState};
pub use verify::{OrphanedFile, Problem, Verification};
