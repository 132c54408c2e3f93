//! A table's versions: loading one, reading what it contains, and committing the next one safely.
//!
//! This folder also reads what is attached to versions: tags, branches, clones, holds, writers, transactions and the
//! marks that a scrub and a sweep leave.

pub(crate) mod clones;
pub(crate) mod commit_guard;
pub(crate) mod commit_log;
pub(crate) mod deletions;
pub(crate) mod files;
pub(crate) mod holds;
pub(crate) mod index_coverage;
pub(crate) mod index_health;
pub(crate) mod lifetimes;
pub(crate) mod loaded;
pub(crate) mod managed_mark;
pub(crate) mod manifest_file;
pub(crate) mod marks;
pub(crate) mod refs;
pub(crate) mod scrub_mark;
pub(crate) mod state;
pub(crate) mod swept_mark;
pub(crate) mod table_id;
pub(crate) mod tags;
mod wire;
pub(crate) mod write_times;
pub(crate) mod writers;
