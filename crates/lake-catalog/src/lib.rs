//! lake's catalog: environments, datasets, policies, rules, holds, tokens, erasures, the audit log, runs and leases, in SQLite or PostgreSQL.
//!
//! Read through a [`View`] and write through a [`Change`], which is one transaction that records each of its writes in
//! the audit log. The catalog never touches a table, and reads no clock but the database's, which times the leases.

mod alert;
mod audit;
mod catalog;
mod catalog_url;
mod connect;
mod copy;
mod daily_pass;
mod dataset;
mod dataset_list;
mod dialect;
mod environment;
mod erasure;
mod error;
mod filter;
mod followed_directory;
mod hold;
mod lease;
mod lineage;
mod liveness;
mod maintainer;
mod name;
mod own_policy;
mod policy;
mod policy_change;
mod row;
mod rule;
mod run;
mod run_record;
mod schema;
mod sweep_state;
mod table_entry;
mod table_size;
mod token;
mod totals;

pub use audit::AuditRecord;
pub use catalog::{Catalog, Change, View};
pub use catalog_url::CatalogUrl;
pub use daily_pass::SCHEDULE;
pub use dataset::{Dataset, Registration, TimeColumnSetting};
pub use environment::{DEFAULT_GRACE, Environment, PolicyFileMark};
pub use erasure::record::{ErasureDataset, ErasureKind, ErasureRecord, ErasureState, Waiver};
pub use error::{Error, Result};
pub use filter::Filter;
pub use followed_directory::Root;
pub use hold::Hold;
#[doc(hidden)]
pub use maintainer::Maintainer;
pub use name::{DatasetId, EnvName, Target};
pub use policy::{EraseAfter, Policy, PolicySource, RetentionWindow};
pub use policy_change::PolicyChange;
pub use rule::{Filters, Rule};
pub use run_record::{DatasetOutcome, IDLE_RUN_DAYS, RunRecord, RunStatus};
pub use token::{Role, Secret, Token};
pub use totals::Totals;
// The bookkeeping of sweeps. These items are public only for `lake-retention`, and may change in any release.
#[doc(hidden)]
pub use {
    alert::{Trouble, TroubleKind},
    dataset_list::{DatasetOrder, DatasetQuery, DatasetState},
    erasure::ledger::{CoveredRows, CoveredRules, ErasureStep, LedgerEntry, NewErasure, Progress},
    erasure::record::{ErasureCounts, ErasureDetails, StoredNotice},
    lease::{Claim, LEASE_TIME, Release},
    own_policy::{Limit, OwnPolicy},
    run::Run,
    run_record::{Omissions, OutcomePage},
    sweep_state::{Baseline, SweepState, Watch},
    table_entry::{RuleTexts, TableEntry, TableSettings},
    table_size::{DaySize, Measure, Span},
};

/// An instant. The catalog keeps it to the microsecond.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
