//! Uses `lake-engine` as another crate would: implements the trait by wrapping an engine, and calls it.
//!
//! Run it with `cargo run -p lake-engine --example logging_engine`.

#![expect(clippy::print_stdout, reason = "an example shows its results")]

use lake_engine::testing::{Fixture, MemoryEngine, Row};
use lake_engine::{Cache, Discovered, Location, MaintainOptions, Result, Table, TableEngine, async_trait};

/// Says which tables the engine inside it opens.
struct Logging(Box<dyn TableEngine>);

#[async_trait]
impl TableEngine for Logging {
    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        println!("opening {location}");
        self.0.open(location, cache).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    // For real tables, use `lake_engine_lance::LanceEngine::local()`.
    let memory = MemoryEngine::default();
    let engine = Logging(Box::new(memory.clone()));
    let root = engine.locate("warehouse").await?;
    let events = memory.create(&root, "events").await?;
    for id in 0..25 {
        memory.append(&events, &[Row { id, time: None }]).await?;
    }

    for table in engine.discover(&root).await? {
        let work = engine.maintain(&table.location, &MaintainOptions::default()).await?.work;
        println!(
            "{}: {} parts compacted, {} versions removed",
            table.name, work.parts_compacted, work.versions_removed
        );
    }
    Ok(())
}
