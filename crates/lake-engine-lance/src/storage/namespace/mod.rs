//! Tables that are reached through Lance's REST namespace protocol.
//!
//! A namespace says where a table's files are. It may also vend the credentials for them, and make the table's commits.

mod address;
mod client;
mod commits;
mod listed;
mod vended;
mod versions;

pub(crate) use address::Address;
pub(crate) use client::{Namespace, Namespaces, header_name};
pub(crate) use listed::ListedTable;
