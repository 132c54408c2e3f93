//! The database itself: connecting to SQLite or PostgreSQL, transactions, migrations and decoding rows.

pub(crate) mod catalog;
pub(crate) mod catalog_url;
pub(crate) mod connect;
pub(crate) mod copy;
pub(crate) mod dialect;
pub(crate) mod row;
pub(crate) mod schema;
