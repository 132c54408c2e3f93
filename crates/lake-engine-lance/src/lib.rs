//! [`lake_engine::TableEngine`] for Lance and LanceDB tables, on a local disk or in a bucket.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use lake_engine::{MaintainOptions, TableEngine};
//! use lake_engine_lance::{LanceEngine, LanceMaintenancePolicy};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let engine = LanceEngine::local().with_maintenance_policy(LanceMaintenancePolicy::try_new(25)?);
//! let mut options = MaintainOptions::default();
//! options.grace = Duration::from_secs(24 * 60 * 60);
//! let report = engine.maintain(&engine.locate("data/events.lance").await?, &options).await?;
//! assert_eq!(report.work.rows_expired, 0);
//! # Ok(())
//! # }
//! ```
//!
//! Lance needs `protoc` to build. Install it, or see the `vendored-protoc` feature in `Cargo.toml`.

// Lance's futures nest deeply enough to exceed the default when their layout is computed.
#![recursion_limit = "256"]

// A module uses only those before it in `tests/tables/layout.rs`.
mod clients;
mod cold;
mod columns;
mod engine;
mod facts;
mod failure;
mod filter;
#[cfg(feature = "fixture")]
mod fixture;
mod layout;
mod notices;
mod operations;
mod parallel;
mod policy;
mod releases;
mod select;
mod storage;
mod table;
mod time;
mod traits;
mod vectors;
mod versions;

pub use engine::LanceEngine;
#[cfg(feature = "fixture")]
pub use fixture::LanceFixture;
pub use policy::{LanceMaintenancePolicy, MaintenancePolicyError};
pub use storage::store_options::is_endpoint;
