//! What has happened, for people to read: the audit log, finished runs, sizes, totals and alerts.

pub(crate) mod alert;
pub(crate) mod audit;
pub(crate) mod filter;
pub(crate) mod run_record;
pub(crate) mod table_size;
pub(crate) mod totals;
