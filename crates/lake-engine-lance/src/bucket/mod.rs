//! What is special to tables in buckets.

mod cause;
mod discover;
mod explained;
mod uploaded;

pub(crate) use cause::{STORE, is_missing, is_passing, unopened};
pub(crate) use discover::tables_under;
pub(crate) use explained::Explained;
pub(crate) use uploaded::uploaded_bytes;
