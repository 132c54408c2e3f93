//! lake's sweep, and the operations that its front ends share.
//!
//! Data flows one way: an assessment of a table, the brake, the steps, a report. The sweep, its dry run, `status`, `explain`,
//! `estimate` and every question use the same assessment. Every operation is a method of [`Retention`], and every result
//! serializes as the JSON that scripts rely on.
//!
//! Other crates may rely on [`Retention::new`] and [`Retention::sweep`], with [`SweepOptions`] and [`SweepReport`]. All else
//! is internal to lake, and may change in any release.

// Each of these nine folders uses only those above it. A test checks that.
mod datasets;

mod plan;

mod assess;

mod config;

mod erasure;

mod sweep;

pub mod maintenance;

mod operations;

mod policy_file;

mod error;
mod filter;
#[expect(missing_docs, reason = "each function is named for what it prints")]
pub mod format;
mod gate;
mod isolate;
mod notices;
#[expect(missing_docs, reason = "each function is named for what it reads")]
pub mod parse;
mod retention;
mod router;

pub use config::cold_tier::{ColdTierReport, SetColdTier};
pub use config::consent::{Consent, Edit};
pub use config::discover::{
    DiscoveredTable, Discovery, DiscoveryOptions, DiscoveryReport, DiscoveryStatus, ForgetRoot,
};
pub use config::environment::{EnvironmentDetails, SetGrace};
pub use config::filters::Unaffected;
pub use config::guard::{Expected, Guarded};
pub use config::impact::{Impact, Preview};
pub use config::policy::{Bounds, ClearPolicy, ClearReport, PolicyView, SetPolicy, SetReport};
pub use config::question::{Answer, Question};
pub use config::register::{DatasetSettings, Register, RegisterReport};
pub use config::rule::{AddRule, RemoveRule, RuleReport};
pub use config::settings::SettingChange;
pub use config::settings::{Part as SettingsPart, Settings};
pub use error::{Error, Result};
pub use filter::MAX_FILTER_BYTES;
pub use notices::{Notice, NoticeKind, as_warnings};
pub use operations::ages::Ages;
pub use operations::command_runs::{CommandKind, CommandRun};
pub use operations::dataset_list::{DatasetList, ListedDataset, Standing};
pub use operations::erasures::Receipt;
pub use operations::estimate::{Estimate, EstimateOptions, TableEstimate, Usage, estimate};
pub use operations::explain::{Explanation, KeptBecause, VersionStatus};
pub use operations::forget::{Forget, ForgetReport, ForgetRequest, ForgottenDataset};
pub use operations::hold::{FilteredHoldReport, HoldFailure, HoldReport, ReleaseFilteredHold, ReleaseHold};
pub use operations::index_health::IndexReport;
pub use operations::purge::{Purge, PurgeReport};
pub use operations::recall::RecallReport;
pub use operations::recovery::TableRef;
pub use operations::recovery::history::{HistoryLine, HistoryPage, HistoryReport};
pub use operations::recovery::repair::{Action, RepairRequest, TableRepair};
pub use operations::recovery::rollback::RollbackReport;
pub use operations::status::{Status, TableStatus};
pub use operations::undo::{Undo, UndoReport, UndoState};
pub use operations::verify::{OrphanedFile, Problem, Verification};
pub use plan::cold_moves::Tiering;
pub use plan::erasure::Erasure;
pub use plan::reasons::{ExpiredRows, KeptRows, Reason};
pub use plan::table_policy::TablePolicy;
pub use plan::{Plan, plan};
pub use policy_file::PolicyFile;
pub use policy_file::apply::{ApplyFile, FileReport};
pub use policy_file::read::ReadText;
pub use retention::Retention;
pub use sweep::Sweep;
pub use sweep::alerts::Alerts;
pub use sweep::options::{Stop, SweepOptions};
pub use sweep::report::{DatasetReport, DatasetStatus, SweepReport, WorkReport};
