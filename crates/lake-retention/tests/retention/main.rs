//! The operations, on the in-memory engine and a real catalog.

#![cfg(test)]

mod brake;
mod capabilities;
mod compaction;
mod consent;
mod discover;
mod estate;
mod forecasts;
mod inheritance;
mod layout;
mod maintenance;
#[path = "../../../lake-engine/tests/conformance/minimal_engine.rs"]
mod minimal_engine;
mod notices;
mod rules;
mod setup;
mod sweep;
