//! The operations, on the in-memory engine and a real catalog.

#![cfg(test)]

mod brake;
mod capabilities;
mod compaction;
mod consent;
mod discover;
mod layout;
mod notices;
mod setup;
mod sweep;
