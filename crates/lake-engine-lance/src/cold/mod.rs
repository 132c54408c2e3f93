//! The cold tier: data files that are stored in another base path of the table. Lance reads them with no option set.
//!
//! Lance never deletes a file in another base, so lake has to know which files are its own. The table's config, its
//! [records](prefix_records) and the [file names](layout) hold everything needed for that, so one listing gives the state
//! of a tier.
//!
//! This folder copies, checks and deletes cold files. Move, recall and adopt are in `operations`.

pub(crate) mod blobs;
mod copy;
mod garbage;
mod integrity;
pub(crate) mod layout;
pub(crate) mod ownership;
pub(crate) mod prefix_records;
pub(crate) mod state;
pub(crate) mod transfer;

pub(crate) use blobs::{managed_bytes, of_version as managed_blobs, sidecars};
pub(crate) use integrity::{before_cleanup, committed_files_exist};
pub(crate) use layout::{ColdName, is_cold};
pub(crate) use ownership::{former_location, has_cold_base, is_cold_base, own_prefixes, undeletable_files};
pub(crate) use state::{ColdState, ColdSummary};
