//! The conformance suite passes sound engines, and rejects engines that are broken on purpose.

#![cfg(test)]

mod first_release_engine;
mod flawed_engine;
mod forgetful_wrapper;
#[path = "../../examples/logging_engine.rs"]
mod logging_engine;
mod passes;
mod rejects;
