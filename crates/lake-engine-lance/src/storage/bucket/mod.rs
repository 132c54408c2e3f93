//! What is special to tables in buckets.

mod check_uploads;
mod errors;
mod explaining_store;

pub(crate) use check_uploads::uploaded_bytes;
pub(crate) use errors::{STORE, is_missing, is_passing, unopened};
pub(crate) use explaining_store::Explained;
