//! One file or folder for each thing that a caller can do with the engine or with a table.
//!
//! A table operation is a `try_…` method of `LanceTable`, which makes one attempt on the newest version. `traits.rs`
//! repeats the attempt if it loses a race.

mod adopt;
mod cap_rows;
pub(crate) mod check_tier;
mod clean_up;
mod collect_cold;
pub(crate) mod compact;
mod delete_rows;
mod discard;
pub(crate) mod discover;
pub(crate) mod expire;
mod forget;
mod history;
mod hold;
mod indices;
mod inspect;
mod log;
mod lost_column;
mod move_to_tier;
pub(crate) mod probe_store;
mod recall;
mod reconcile;
mod remains;
mod remove;
mod repair;
mod rollback;
mod row_hashes;
mod scrub;
mod survey;
mod traces;
mod transfer;
mod undo;
