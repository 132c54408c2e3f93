//! The operations, on the in-memory engine and a real catalog.

#![cfg(test)]

mod brake;
mod capabilities;
mod compaction;
mod consent;
mod discover;
#[path = "../../../lake-engine/tests/conformance/first_release_engine.rs"]
mod first_release_engine;
mod forecasts;
mod inheritance;
mod layout;
mod notices;
mod rules;
mod setup;
mod sweep;
