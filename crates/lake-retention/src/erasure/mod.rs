//! Carries out the ledger's requests on one table.
//!
//! - [`machine`] decides what becomes of a request, as a pure function of the request and of an observation.
//! - [`driver`] makes those observations, around the steps of a sweep, a purge or a forget.
//! - [`ledger`] holds the table's requests meanwhile, and stores their progress.

pub(crate) mod blockers;
pub(crate) mod columns;
pub(crate) mod covered;
pub(crate) mod driver;
pub(crate) mod ledger;
pub(crate) mod machine;
