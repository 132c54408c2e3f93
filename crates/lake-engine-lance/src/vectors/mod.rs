//! Measures how well a vector index suits the rows that its table has now. Nothing here changes a table's versions.

pub(crate) mod drift;
pub(crate) mod model;
pub(crate) mod recall;
pub(crate) mod record;
pub(crate) mod sample;
