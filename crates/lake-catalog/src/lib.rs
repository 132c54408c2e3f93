//! lake's catalog: environments, datasets, policies, holds, tokens, the audit log, runs and leases, in SQLite or PostgreSQL.
//!
//! Read through a [`View`] and write through a [`Change`], which is one transaction that records each of its writes in
//! the audit log. The catalog never touches a table, and reads no clock but the database's, which times the leases.

mod audit;
mod catalog;
mod connect;
mod copy;
mod daily;
mod dataset;
mod dialect;
mod environment;
mod error;
mod hold;
mod lease;
mod liveness;
mod location;
mod measure;
mod name;
mod policy;
mod root;
mod row;
mod run;
mod run_record;
mod schema;
mod sweep_state;
mod token;
mod totals;

pub use audit::AuditRecord;
pub use catalog::{Catalog, Change, View};
pub use daily::SCHEDULE;
pub use dataset::{Dataset, Registration, TimeColumnSetting};
pub use environment::{DEFAULT_GRACE, Environment};
pub use error::{Error, Result};
pub use hold::Hold;
pub use location::CatalogUrl;
pub use name::{DatasetId, EnvName, Target};
pub use policy::{EraseAfter, Policy, PolicySource, RetentionWindow};
pub use root::Root;
pub use run_record::{DatasetOutcome, RunRecord, RunStatus};
pub use token::{Role, Secret, Token};
pub use totals::Totals;
// A sweep's books. They are public for `lake-retention` alone, and may change in any release.
#[doc(hidden)]
pub use {
    lease::{Claim, LEASE_TIME, Release},
    measure::Measure,
    run::Run,
    sweep_state::{Baseline, SweepState},
};

/// An instant. The catalog keeps it to the microsecond.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
