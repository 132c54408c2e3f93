//! lake's catalog: environments, datasets, policies, the audit log, runs and leases.
//!
//! Read through a [`View`] and write through a [`Change`], which is one transaction that records each of its writes in
//! the audit log. A sweep keeps its books through a [`Run`]. The catalog never reads the clock or touches a table.

mod audit;
mod catalog;
mod dataset;
mod environment;
mod error;
mod lease;
mod liveness;
mod name;
mod policy;
mod root;
mod row;
mod run;

pub use audit::AuditRecord;
pub use catalog::{Catalog, CatalogUrl, Change, View};
pub use dataset::{Dataset, Registration, TimeColumnSetting};
pub use environment::{DEFAULT_GRACE, Environment};
pub use error::{Error, Result};
pub use lease::{Claim, LEASE_TIME};
pub use name::{DatasetId, EnvName, Target};
pub use policy::{Policy, PolicySource, RetentionWindow};
pub use root::Root;
pub use run::{DatasetOutcome, Run, RunRecord, RunStatus};

/// An instant. The catalog keeps it to the microsecond.
pub type Timestamp = chrono::DateTime<chrono::Utc>;
