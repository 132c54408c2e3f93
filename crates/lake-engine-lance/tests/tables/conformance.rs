//! The conformance suite, with every capability.

use lake_engine::testing::conformance;
use lake_engine::{Capability, Location, TableEngine};
use lake_engine_lance::{LanceEngine, LanceFixture, LanceMaintenancePolicy};

use crate::scratch::Scratch;

async fn assert_conforms(engine: &LanceEngine, root: &Location) {
    // `conformance::run` would pass an engine that has lost a capability, so each part is required here.
    conformance::run_core(engine, &LanceFixture, root).await.unwrap();
    conformance::run_gate(engine, &LanceFixture, root).await.unwrap();
    for &capability in Capability::ALL {
        conformance::run_capability(engine, &LanceFixture, root, capability).await.unwrap();
    }
}

#[tokio::test]
async fn the_lance_engine_conforms() {
    let scratch = Scratch::new();
    assert_conforms(&LanceEngine::local(), &scratch.root).await;
}

#[tokio::test]
#[ignore = "needs MinIO and moto: run `mise run service-tests`"]
async fn the_lance_engine_conforms_in_a_bucket() {
    let variable = |name| std::env::var(name).expect("the service tests set it");
    let engine = LanceEngine::cloud([("dynamodb_endpoint".to_owned(), variable("DYNAMODB_ENDPOINT"))].into());
    // Many checks must outlast the version count, and each commit to a bucket is slow.
    let engine = engine.with_maintenance_policy(LanceMaintenancePolicy::try_new(3).unwrap());
    let root = engine.locate(&variable("LAKE_TEST_ROOT")).await.unwrap();
    assert_conforms(&engine, &root).await;
}

#[tokio::test]
#[ignore = "needs pylance's REST server: run `mise run service-tests`"]
async fn the_lance_engine_conforms_through_a_namespace() {
    let engine = LanceEngine::cloud([].into()).with_maintenance_policy(LanceMaintenancePolicy::try_new(3).unwrap());
    let root = engine.locate(&std::env::var("LAKE_TEST_ROOT").expect("the service tests set it")).await.unwrap();
    conformance::run_core(&engine, &LanceFixture, &root).await.unwrap();
    conformance::run_gate(&engine, &LanceFixture, &root).await.unwrap();
    for &capability in Capability::ALL.iter().filter(|capability| **capability != Capability::ColdTier) {
        conformance::run_capability(&engine, &LanceFixture, &root, capability).await.unwrap();
    }
}
