//! Code that only tables in buckets need: readable errors, fewer requests for small files, and the check that uploads have arrived.

mod check_uploads;
mod errors;
mod explaining_store;
mod late_upload;
mod small_files;

pub(crate) use check_uploads::uploaded_bytes;
pub(crate) use errors::{
    DISK, explain_open_error, is_missing, is_of_a_store, is_transient, not_deleted, without_labels,
};
pub(crate) use explaining_store::ExplainingStore;
pub(crate) use small_files::SmallFiles;
