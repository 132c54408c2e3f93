//! lake's catalog: environments, datasets, policies, rules, holds, tokens, erasures, the audit log, runs and leases, in SQLite or PostgreSQL.
//!
//! Read through a [`View`] and write through a [`Change`], which is one transaction that records each of its writes in
//! the audit log. The catalog never touches a table, and reads no clock but the database's, which times the leases.
//!
//! This crate is internal to lake. Only [`Catalog::open`] and [`CatalogUrl`] stay as they are from one release to the next.

mod database;
mod erasure;
mod error;
mod name;
mod records;
mod settings;
mod sweeps;

pub use database::catalog::{Catalog, Change, View};
pub use database::catalog_url::CatalogUrl;
pub use erasure::ledger::{CoveredRows, CoveredRules, ErasureStep, LedgerEntry, NewErasure, Progress};
pub use erasure::record::{ErasureCounts, ErasureDetails, StoredNotice};
pub use erasure::record::{ErasureDataset, ErasureKind, ErasureRecord, ErasureState, Waiver};
pub use error::{Error, Result};
pub use name::{DatasetId, EnvName, Target};
pub use records::alert::{Trouble, TroubleKind};
pub use records::audit::AuditRecord;
pub use records::filter::Filter;
pub use records::run_record::{DatasetOutcome, IDLE_RUN_DAYS, RunRecord, RunStatus};
pub use records::run_record::{Omissions, OutcomePage};
pub use records::table_size::{DaySize, Measure, Span};
pub use records::totals::Totals;
pub use settings::dataset::{Dataset, Registration, TimeColumnSetting};
pub use settings::dataset_list::{DatasetOrder, DatasetQuery, DatasetState};
pub use settings::environment::{DEFAULT_GRACE, Environment, PolicyFileMark};
pub use settings::followed_directory::Root;
pub use settings::hold::Hold;
pub use settings::own_policy::{Limit, OwnPolicy};
pub use settings::policy::{EraseAfter, Policy, PolicySource, RetentionWindow};
pub use settings::policy_change::PolicyChange;
pub use settings::rule::{Filters, Rule};
pub use settings::store::Store;
pub use settings::table_entry::{RuleTexts, TableEntry, TableSettings};
pub use settings::table_id::{IdOwner, Retired};
pub use settings::token::{Role, Secret, Token};
pub use sweeps::daily_pass::SCHEDULE;
pub use sweeps::lease::{Claim, LEASE_TIME, Release};
pub use sweeps::maintainer::Maintainer;
pub use sweeps::run::Run;
pub use sweeps::sweep_state::{Baseline, HistoryPosition, SweepState};

/// An instant. The catalog keeps it to the microsecond.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
