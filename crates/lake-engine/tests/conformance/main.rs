//! The conformance suite passes sound engines, and rejects engines that are broken on purpose.

#![cfg(test)]

mod flawed_engine;
#[path = "../../examples/logging_engine.rs"]
mod logging_engine;
mod minimal_engine;
mod passes;
mod rejects;
