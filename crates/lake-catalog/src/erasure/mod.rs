//! The ledger of erasure requests. Each request has an entry for every dataset that it covers.
//!
//! An entry says what to do next, and what was found. It is never proof that rows are gone: only the table is.

mod joining;
pub(crate) mod ledger;
pub(crate) mod record;
mod waiver;
