//! An in-memory engine, and the suite that shows whether an engine keeps the traits' promises.

pub mod conformance;
mod fixture;
mod memory;

pub use fixture::{Fixture, Row, TIME_COLUMN};
pub use memory::MemoryEngine;
