//! When each row of a table is due: finding its time in the schema, decoding the values, applying the row rules, and
//! caching a summary of each fragment.
//!
//! This folder decides which rows are due. It deletes nothing.

pub(crate) mod column;
pub(crate) mod field;
pub(crate) mod range_cache;
pub(crate) mod scan;
pub(crate) mod stats;
mod text;
pub(crate) mod value;
mod written;
