//! The cold tier: data files in another base of the table, which stock Lance reads with no option set.
//!
//! Lance never deletes a file in another base, so lake has to know which files are its own. All that it needs for that
//! is in the table's config and in the [names](name) of the files, so one listing tells the state of a tier.

mod blobs;
mod check;
mod collect;
mod copy;
mod name;
mod owner;
mod probe;
mod steps;
mod survey;
mod transfer;

pub(crate) use blobs::{managed_bytes, of_version as managed_blobs, sidecars};
pub(crate) use check::{before_cleanup, committed_files_exist};
pub(crate) use name::{ColdName, is_cold};
pub(crate) use owner::{doubts, has_cold_base, is_cold_base, own_prefixes};
pub(crate) use probe::{locate_tier, probe_tier};
pub(crate) use survey::{Summary, Survey};
