//! Finds the tables under a directory or a bucket prefix.

pub(crate) mod bucket;
pub(crate) mod local;
