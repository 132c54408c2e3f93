//! How tables become datasets: finding them under a followed directory, telling one from another, checking their
//! time columns, recognising copies, and protecting clones.

pub(crate) mod clones;
pub(crate) mod entries;
pub(crate) mod follow;
mod gained_columns;
pub(crate) mod identity;
pub(crate) mod new_tables;
pub(crate) mod origin;
pub(crate) mod original;
pub(crate) mod places;
pub(crate) mod row_rules;
pub(crate) mod time_column;
