//! The engine on real Lance tables, which stock Lance writes and checks.

#![cfg(test)]
#![recursion_limit = "256"]

mod commits;
mod gate;
mod locations;
mod other_writers;
mod scratch;
mod time_columns;
mod versions;

use lake_engine::TableEngine;
use lake_engine::testing::conformance;
use lake_engine_lance::{LanceEngine, LanceFixture};

#[tokio::test]
async fn the_lance_engine_conforms() {
    let scratch = scratch::Scratch::new();
    conformance::run(&LanceEngine::local(), &LanceFixture, &scratch.root).await.unwrap();
}

#[tokio::test]
#[ignore = "needs MinIO and moto: run `mise run service-tests`"]
async fn the_lance_engine_conforms_in_a_bucket() {
    let variable = |name| std::env::var(name).expect("the service tests set it");
    let engine = LanceEngine::cloud([("dynamodb_endpoint".to_owned(), variable("DYNAMODB_ENDPOINT"))].into());
    let root = engine.locate(&variable("LAKE_TEST_ROOT")).await.unwrap();
    conformance::run(&engine, &LanceFixture, &root).await.unwrap();
}
