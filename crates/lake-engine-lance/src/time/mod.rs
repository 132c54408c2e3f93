//! A table's time column: finding it in the schema, decoding its values, and caching each fragment's time range.
//!
//! This folder decides which rows are due. It deletes nothing.

pub(crate) mod column;
pub(crate) mod range_cache;
pub(crate) mod scan;
mod value;
