//! The cold tier: data files in another base of the table, which stock Lance reads with no option set.
//!
//! Lance never deletes a file in another base, so lake has to know which files are its own. All that it needs for that
//! is in the table's config and in the [names](layout) of the files, so one listing tells the state of a tier.

pub(crate) mod blobs;
mod copy;
mod garbage;
mod integrity;
pub(crate) mod layout;
pub(crate) mod ownership;
pub(crate) mod state;
pub(crate) mod transfer;

pub(crate) use blobs::{managed_bytes, of_version as managed_blobs, sidecars};
pub(crate) use integrity::{before_cleanup, committed_files_exist};
pub(crate) use layout::{ColdName, is_cold};
pub(crate) use ownership::{doubts, has_cold_base, is_cold_base, own_prefixes};
pub(crate) use state::{Summary, Survey};
