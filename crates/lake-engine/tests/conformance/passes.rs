//! Engines that keep their promises.

use lake_engine::testing::{MemoryEngine, conformance};
use lake_engine::{Capability, Location};

use crate::flawed_engine::{Flaw, FlawedEngine};
use crate::logging_engine;
use crate::minimal_engine::MinimalEngine;

fn root() -> Location {
    Location::new("root")
}

#[tokio::test]
async fn the_memory_engine_conforms() {
    let engine = MemoryEngine::default();
    conformance::run(&engine, &engine, &root()).await.unwrap();
}

#[tokio::test]
async fn the_checks_of_each_capability_pass_without_the_others() {
    for &capability in Capability::ALL {
        let engine = MemoryEngine::default();
        conformance::run_capability(&engine, &engine, &root(), capability).await.unwrap();
    }
}

#[tokio::test]
async fn an_engine_with_only_the_nine_required_methods_conforms() {
    let engine = MinimalEngine::default();
    conformance::run(&engine, &engine, &root()).await.unwrap();
}

/// So each rejection of the flawed engine is due to its one flaw.
#[tokio::test]
async fn the_flawed_engine_conforms_when_it_has_no_flaw() {
    let inner = MemoryEngine::default();
    conformance::run(&FlawedEngine { inner: inner.clone(), flaw: Flaw::None }, &inner, &root()).await.unwrap();
}

#[test]
fn the_wrapper_in_the_example_keeps_every_capability() {
    logging_engine::main().unwrap();
}
