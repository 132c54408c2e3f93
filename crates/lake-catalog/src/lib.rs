//! lake's catalog: environments, datasets, policies, rules, holds, tokens, erasures, the audit log, runs and leases, in SQLite or PostgreSQL.
//!
//! Read through a [`View`] and write through a [`Change`], which is one transaction that records each of its writes in
//! the audit log. The catalog never touches a table, and reads no clock but the database's, which times the leases.

mod database;
mod erasure;
mod error;
mod name;
mod records;
mod settings;
mod sweeps;

pub use database::catalog::{Catalog, Change, View};
pub use database::catalog_url::CatalogUrl;
pub use erasure::record::{ErasureDataset, ErasureKind, ErasureRecord, ErasureState, Waiver};
pub use error::{Error, Result};
pub use name::{DatasetId, EnvName, Target};
pub use records::audit::AuditRecord;
pub use records::filter::Filter;
pub use records::run_record::{DatasetOutcome, IDLE_RUN_DAYS, RunRecord, RunStatus};
pub use records::totals::Totals;
pub use settings::dataset::{Dataset, Registration, TimeColumnSetting};
pub use settings::environment::{DEFAULT_GRACE, Environment, PolicyFileMark};
pub use settings::followed_directory::Root;
pub use settings::hold::Hold;
pub use settings::policy::{EraseAfter, Policy, PolicySource, RetentionWindow};
pub use settings::policy_change::PolicyChange;
pub use settings::rule::{Filters, Rule};
pub use settings::token::{Role, Secret, Token};
pub use sweeps::daily_pass::SCHEDULE;
#[doc(hidden)]
pub use sweeps::maintainer::Maintainer;
// The bookkeeping of sweeps. These items are public only for `lake-retention`, and may change in any release.
#[doc(hidden)]
pub use {
    erasure::ledger::{CoveredRows, CoveredRules, ErasureStep, LedgerEntry, NewErasure, Progress},
    erasure::record::{ErasureCounts, ErasureDetails, StoredNotice},
    records::alert::{Trouble, TroubleKind},
    records::run_record::{Omissions, OutcomePage},
    records::table_size::{DaySize, Measure, Span},
    settings::dataset_list::{DatasetOrder, DatasetQuery, DatasetState},
    settings::own_policy::{Limit, OwnPolicy},
    settings::table_entry::{RuleTexts, TableEntry, TableSettings},
    sweeps::lease::{Claim, LEASE_TIME, Release},
    sweeps::run::Run,
    sweeps::sweep_state::{Baseline, SweepState, Watch},
};

/// An instant. The catalog keeps it to the microsecond.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
