//! The cold tier: data files that are stored in another base path of the table. Lance reads them with no option set.
//!
//! Lance never deletes a file in another base, so lake has to know which files are its own. The table's config, its
//! [records](prefix_records) and the [file names](crate::layout::cold) hold everything needed for that, so one listing gives the state
//! of a tier.
//!
//! This folder copies and checks cold files. Moving, recalling, adopting and deleting them are in `operations`.

pub(crate) mod blobs;
pub(crate) mod copy;
mod integrity;
pub(crate) mod ownership;
pub(crate) mod prefix_records;
pub(crate) mod state;

pub(crate) use blobs::{managed_bytes, of_version as managed_blobs, sidecars};
pub(crate) use integrity::before_cleanup;
pub(crate) use ownership::undeletable_files;
pub(crate) use state::{ColdState, ColdSummary};
