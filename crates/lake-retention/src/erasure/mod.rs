//! Carries out the ledger's requests on one table. A sweep, a purge and a forget all go through the same stages:
//!
//! 1. [`forgotten`] deletes the live rows of forget requests, and searches the old versions for those that have none.
//! 2. [`policy`] opens a request for what the policy owes, and [`watch`] finds other programs' deletes for it.
//! 3. [`scrub`] checks that earlier scrubs still stand, and records a new one once the caller has made it.
//! 4. [`confirm`] reads the table after the cleanup. Only it and the search can mark a request as done.
//!
//! [`entries`] holds the table's requests meanwhile, and stores their progress.

pub(crate) mod blockers;
pub(crate) mod confirm;
pub(crate) mod covered;
pub(crate) mod entries;
mod forgotten;
pub(crate) mod gate;
mod policy;
pub(crate) mod scrub;
pub(crate) mod watch;

/// `fallback` if the engine cannot read a table's history, as one written for the first release cannot.
fn or_without_history<T>(result: lake_engine::Result<T>, fallback: T) -> lake_engine::Result<T> {
    match result {
        Err(lake_engine::Error::Unsupported { .. }) => Ok(fallback),
        result => result,
    }
}
