//! The engine on real Lance tables, which stock Lance writes and checks.

#![cfg(test)]
#![recursion_limit = "256"]

mod commits;
mod locations;
mod other_writers;
mod scratch;
mod time_columns;
mod versions;

use lake_engine::testing::conformance;
use lake_engine_lance::{LanceEngine, LanceFixture};

#[tokio::test]
async fn the_lance_engine_conforms() {
    let scratch = scratch::Scratch::new();
    conformance::run(&LanceEngine::local(), &LanceFixture, &scratch.root).await.unwrap();
}
