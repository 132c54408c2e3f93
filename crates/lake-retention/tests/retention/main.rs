//! The operations, on the in-memory engine and a real catalog.

#![cfg(test)]

mod brake;
mod compaction;
mod consent;
mod discover;
mod setup;
mod sweep;
