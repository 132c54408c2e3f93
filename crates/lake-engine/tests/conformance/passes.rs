//! Engines that keep their promises.

use lake_engine::testing::{MemoryEngine, conformance};
use lake_engine::{Cache, Capability, Discovered, Location, Result, Support, Table, TableEngine, async_trait};

use crate::first_release_engine::FirstReleaseEngine;
use crate::flawed_engine::{Flaw, FlawedEngine};
use crate::logging_engine;

fn root() -> Location {
    Location::new("root")
}

/// An engine with only the core, which says so.
struct CoreOnly(FirstReleaseEngine);

#[async_trait]
impl TableEngine for CoreOnly {
    fn supports(&self, _capability: Capability) -> Support {
        Support::No
    }

    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.0.open(location, cache).await
    }
}

#[tokio::test]
async fn the_memory_engine_conforms() {
    let engine = MemoryEngine::default();
    assert!(Capability::ALL.iter().all(|&capability| engine.supports(capability) == Support::Yes));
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
async fn an_engine_and_a_fixture_of_the_first_release_still_conform() {
    let engine = FirstReleaseEngine::default();
    assert!(Capability::ALL.iter().all(|&capability| engine.supports(capability) == Support::Unknown));
    conformance::run(&engine, &engine, &root()).await.unwrap();
}

#[tokio::test]
async fn an_engine_that_answers_no_conforms_with_the_default_methods() {
    let fixture = FirstReleaseEngine::default();
    conformance::run(&CoreOnly(fixture.clone()), &fixture, &root()).await.unwrap();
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
