//! Uses `lake-engine` as another crate would: wraps an engine, checks the wrapper with the conformance suite, and calls it.
//!
//! A wrapper forwards a capability with one accessor. It implements the capability's trait only if it has something to add.
//!
//! Run it with `cargo run -p lake-engine --example logging_engine`.

#![expect(clippy::print_stdout, reason = "an example shows its results")]

use std::collections::HashSet;
use std::time::Duration;

use lake_engine::testing::{Fixture, MemoryEngine, Row, conformance};
use lake_engine::{
    Cache, Capability, ColdTier, ColdTiers, Column, Copies, Discovered, Erasure, Expiry, Facts, FactsOptions, Forget,
    Group, Holds, Inspect, Lifecycle, Location, MaintainOptions, MaintainReport, OpenOptions, Provenance, Recovery,
    Result, Rules, SweepMarks, Table, TableEngine, Undo, Work, async_trait,
};

/// Prints the work that the engine inside it does.
struct LoggingEngine(Box<dyn TableEngine>);

#[async_trait]
impl TableEngine for LoggingEngine {
    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        self.0.discover_new(root, known).await
    }

    async fn discover_remnants(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover_remnants(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        Ok(Box::new(LoggingTable { inner: self.0.open(location, cache).await?, location: location.clone() }))
    }

    async fn open_with(&self, location: &Location, options: OpenOptions) -> Result<Box<dyn Table>> {
        Ok(Box::new(LoggingTable { inner: self.0.open_with(location, options).await?, location: location.clone() }))
    }

    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        self.0.cold_tiers()
    }

    async fn finish_removal(&self, location: &Location) -> Result<()> {
        self.0.finish_removal(location).await
    }

    async fn files_of(&self, location: &Location) -> Result<Location> {
        self.0.files_of(location).await
    }

    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        self.0.change_mark(location).await
    }

    async fn maintain(&self, location: &Location, options: &MaintainOptions) -> Result<MaintainReport> {
        let report = self.0.maintain(location, options).await?;
        log(location, if options.dry_run { "dry run" } else { "maintain" }, &report.work);
        Ok(report)
    }
}

struct LoggingTable {
    inner: Box<dyn Table>,
    location: Location,
}

fn log(location: &Location, step: &str, work: &Work) {
    let counts = [
        (work.rows_expired, "rows expired"),
        (work.rows_indexed, "rows indexed"),
        (work.parts_compacted, "parts compacted"),
        (work.parts_moved, "parts moved"),
        (work.versions_removed, "versions removed"),
        (work.bytes_freed, "bytes freed"),
    ];
    for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
        println!("{location}: {step}: {count} {what}");
    }
}

#[async_trait]
impl Table for LoggingTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        self.inner.columns().await
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.inner.facts(options).await
    }

    async fn current_facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.inner.current_facts(options).await
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        self.inner.expire(expiry, provenance).await.inspect(|work| log(&self.location, "expire", work))
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        self.inner.compact(groups, provenance).await.inspect(|work| log(&self.location, "compact", work))
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.refresh_indices(provenance).await.inspect(|work| log(&self.location, "refresh_indices", work))
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.inner.clean_up(grace).await.inspect(|work| log(&self.location, "clean_up", work))
    }

    async fn reconcile(&mut self) -> Result<Work> {
        self.inner.reconcile().await.inspect(|work| log(&self.location, "reconcile", work))
    }

    fn cache(&self) -> Option<Cache> {
        self.inner.cache()
    }

    fn cold_tier(&mut self) -> Option<&mut dyn ColdTier> {
        self.inner.cold_tier()
    }

    fn holds(&mut self) -> Option<&mut dyn Holds> {
        self.inner.holds()
    }

    fn undoing(&mut self) -> Option<&mut dyn Undo> {
        self.inner.undoing()
    }

    fn erasure(&mut self) -> Option<&mut dyn Erasure> {
        self.inner.erasure()
    }

    fn forgetting(&mut self) -> Option<&mut dyn Forget> {
        self.inner.forgetting()
    }

    fn rules(&mut self) -> Option<&mut dyn Rules> {
        self.inner.rules()
    }

    fn lifecycle(&mut self) -> Option<&mut dyn Lifecycle> {
        self.inner.lifecycle()
    }

    fn recovery(&mut self) -> Option<&mut dyn Recovery> {
        self.inner.recovery()
    }

    fn inspection(&mut self) -> Option<&mut dyn Inspect> {
        self.inner.inspection()
    }

    fn copies(&mut self) -> Option<&mut dyn Copies> {
        self.inner.copies()
    }

    fn sweep_marks(&mut self) -> Option<&mut dyn SweepMarks> {
        self.inner.sweep_marks()
    }
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    // For real tables, use `lake_engine_lance::LanceEngine::local()`.
    let memory = MemoryEngine::default();
    let engine = LoggingEngine(Box::new(memory.clone()));

    // `conformance::run` checks only what an engine hands out, so it would pass a wrapper that has lost an accessor.
    let root = engine.locate("suite").await?;
    conformance::run_core(&engine, &memory, &root).await?;
    conformance::run_gate(&engine, &memory, &root).await?;
    for &capability in Capability::ALL {
        conformance::run_capability(&engine, &memory, &root, capability).await?;
    }
    println!("the wrapper passes the conformance suite");

    let root = engine.locate("warehouse").await?;
    let events = memory.create(&root, "events").await?;
    for id in 0..25 {
        memory.append(&events, &[Row { id, time: None }]).await?;
    }
    for table in engine.discover(&root).await? {
        engine.maintain(&table.location, &MaintainOptions::default()).await?;
    }
    Ok(())
}
