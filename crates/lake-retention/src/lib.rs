//! lake's sweep, and the operations that its front ends share.
//!
//! Data flows one way: a table's [facts](lake_engine::Facts), a pure [`plan()`], the steps, a report. The sweep, its dry
//! run, `status` and `explain` all use the same plan. Every operation is a method of [`Retention`], and every result
//! serializes as the JSON that scripts rely on.

// Each of these eight folders uses only those above it. A test checks that.
mod datasets;

mod plan;

mod config;

mod erasure;

mod sweep;

#[doc(hidden)]
pub mod maintenance;

mod operations;

mod policy_file;

mod error;
mod filter;
#[doc(hidden)]
pub mod format;
mod notices;
#[doc(hidden)]
pub mod parse;
mod retention;

pub use config::cold_tier::{ColdTierReport, SetColdTier};
pub use config::consent::{Consent, Edit};
pub use config::discover::{DiscoveredTable, Discovery, DiscoveryOptions, DiscoveryReport, DiscoveryStatus};
pub use config::environment::EnvironmentDetails;
pub use config::filters::Unaffected;
pub use config::impact::{Impact, Preview};
pub use config::policy::{Bounds, ClearPolicy, ClearReport, PolicyView, SetPolicy, SetReport};
pub use config::question::{Answer, Question};
pub use config::register::{DatasetSettings, Register, RegisterReport};
pub use config::rule::{AddRule, RemoveRule, RuleReport};
pub use config::settings::SettingChange;
#[doc(hidden)]
pub use config::{
    guard::{Expected, Guarded},
    settings::{Part as SettingsPart, Settings},
};
pub use error::{Error, Result};
pub use filter::MAX_FILTER_BYTES;
pub use notices::{Notice, NoticeKind};
pub use operations::ages::Ages;
pub use operations::command_runs::{CommandKind, CommandRun};
pub use operations::erasures::Receipt;
pub use operations::explain::{Explanation, KeptBecause, VersionStatus};
pub use operations::forget::{Forget, ForgetReport, ForgetRequest, ForgottenDataset};
pub use operations::hold::{FilteredHoldReport, HoldFailure, HoldReport};
pub use operations::purge::{Purge, PurgeReport};
pub use operations::recall::RecallReport;
pub use operations::status::{Status, TableStatus};
pub use operations::undo::{Undo, UndoReport, UndoState};
pub use operations::verify::{OrphanedFile, Problem, Verification};
#[doc(hidden)]
pub use operations::{
    dataset_list::{DatasetList, ListedDataset, Standing},
    estimate::{Estimate, EstimateOptions, TableEstimate, Usage, estimate},
};
pub use plan::cold_moves::Tiering;
pub use plan::erasure::Erasure;
pub use plan::keepers::{ExpiredRows, KeptRows, Reason};
pub use plan::rules::Rules;
pub use plan::{Plan, plan};
#[doc(hidden)]
pub use policy_file::{
    PolicyFile,
    apply::{ApplyFile, FileReport},
};
pub use retention::Retention;
pub use sweep::Sweep;
pub use sweep::alerts::Alerts;
pub use sweep::options::{Stop, SweepOptions};
pub use sweep::report::{DatasetReport, DatasetStatus, SweepReport, WorkReport};
