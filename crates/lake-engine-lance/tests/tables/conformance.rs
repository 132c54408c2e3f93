//! The conformance suite, with every capability.

use lake_engine::testing::conformance;
use lake_engine::{Capability, Location, Support, TableEngine};
use lake_engine_lance::{LanceEngine, LanceFixture, LanceMaintenancePolicy};

use crate::scratch::Scratch;

async fn assert_conforms(engine: &LanceEngine, root: &Location) {
    // The suite checks a capability only if the engine says that it has it.
    for &capability in Capability::ALL {
        assert_eq!(engine.supports(capability), Support::Yes, "{capability}");
    }
    conformance::run(engine, &LanceFixture, root).await.unwrap();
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
