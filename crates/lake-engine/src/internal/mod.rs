//! What lake's own crates share. An engine needs none of it, and it may change in any release.

pub mod executor;
pub mod maintenance;
pub mod notices;

pub use crate::maintain::run as maintain_table;
