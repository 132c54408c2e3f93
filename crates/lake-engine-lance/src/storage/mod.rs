//! Access to files on a local disk or in a bucket, to the DynamoDB records of `s3+ddb://` tables, and to REST namespaces.
//!
//! This folder lists, creates, syncs and deletes files. Code that interprets a manifest belongs in `versions`.

mod access;
pub(crate) mod bucket;
pub(crate) mod clients;
mod create;
pub(crate) mod debris;
pub(crate) mod delete;
#[cfg(target_os = "linux")]
mod disk;
pub(crate) mod dynamodb;
pub(crate) mod engine_state;
pub(crate) mod footers;
pub(crate) mod fsync;
mod last_check;
pub(crate) mod namespace;
mod permissions;
pub(crate) mod rate_limit;
mod recent_versions;
pub(crate) mod records;
mod remnants;
mod removal;
pub(crate) mod room;
pub(crate) mod staged;
pub(crate) mod store_options;
pub(crate) mod table_store;
pub(crate) mod uri;

/// Up to this size, asking for a file takes longer than moving its bytes.
pub(crate) const SMALL_FILE_BYTES: u64 = 1 << 20;
/// Reading such files from a bucket is nearly all waiting, so this many are read at once.
pub(crate) const SMALL_READS_AT_ONCE: usize = 32;
