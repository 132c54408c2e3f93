//! lake's sweep, and the operations that its front ends share.
//!
//! Data flows one way: a table's [facts](lake_engine::Facts), a pure [`plan()`], the applied plan, a report. The sweep,
//! its dry run, `status` and `explain` all use the same plan. Every operation is a method of [`Retention`], and every
//! result serializes as the JSON that scripts rely on.

mod config;
mod datasets;
mod error;
#[doc(hidden)]
pub mod format;
mod operations;
mod plan;
mod retention;
mod sweep;

pub use config::cold_tier::{ColdTierReport, RecallReport, SetColdTier};
pub use config::consent::{Consent, Edit, Question};
pub use config::discover::{DiscoveredTable, Discovery, DiscoveryReport, DiscoveryStatus};
pub use config::environment::EnvironmentDetails;
pub use config::impact::{Impact, Preview};
pub use config::policy::{Bounds, ClearPolicy, ClearReport, PolicyView, SetPolicy, SetReport};
pub use config::register::{DatasetSettings, Register, RegisterReport};
pub use error::{Error, Result};
pub use operations::ages::Ages;
pub use operations::hold::{HoldFailure, HoldReport};
pub use operations::purge::{Purge, PurgeReport};
pub use operations::status::{Explanation, KeptBecause, Status, TableStatus, VersionStatus};
pub use operations::undo::{Undo, UndoReport, UndoState};
pub use operations::verify::{OrphanedFile, Problem, Verification};
pub use plan::cold_moves::Tiering;
pub use plan::erasure::Erasure;
pub use plan::{Plan, Rules, plan};
pub use retention::Retention;
pub use sweep::report::{DatasetReport, DatasetStatus, SweepReport, WorkReport};
pub use sweep::{Stop, Sweep, SweepOptions};
