//! How tables become datasets: finding them under a followed directory, telling one from another, and checking their
//! time columns. Nothing here writes to the catalog.

pub(crate) mod new_tables;
pub(crate) mod table_identity;
pub(crate) mod time_column;
