//! Code that only tables in buckets need: readable errors, and the check that uploads have arrived.

mod check_uploads;
mod errors;
mod explaining_store;

pub(crate) use check_uploads::uploaded_bytes;
pub(crate) use errors::{
    DISK, explain_open_error, is_missing, is_of_a_store, is_transient, not_deleted, without_labels,
};
pub(crate) use explaining_store::ExplainingStore;
