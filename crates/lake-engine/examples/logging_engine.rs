//! Uses `lake-engine` as another crate would: wraps an engine, checks the wrapper with the conformance suite, and calls it.
//!
//! A wrapper must forward every method, including those that have a default. The compiler does not notice one that is
//! missing, but the suite does.
//!
//! Run it with `cargo run -p lake-engine --example logging_engine`.

#![expect(clippy::print_stdout, reason = "an example shows its results")]

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lake_engine::testing::{Fixture, MemoryEngine, Row, conformance};
use lake_engine::{
    Cache, Capability, Changes, Column, Discovered, Expired, Expiry, Facts, FactsOptions, Gate, Group, Inspection,
    Location, MaintainOptions, MaintainReport, PartId, Provenance, Result, RowFilter, RowRules, Selector, Share,
    Support, SweepGroups, Table, TableEngine, Timestamp, Traces, Work, async_trait,
};

/// Prints the work that the engine inside it does.
struct LoggingEngine(Box<dyn TableEngine>);

#[async_trait]
impl TableEngine for LoggingEngine {
    fn supports(&self, capability: Capability) -> Support {
        self.0.supports(capability)
    }

    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        self.0.discover_new(root, known).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        Ok(Box::new(LoggingTable { inner: self.0.open(location, cache).await?, location: location.clone() }))
    }

    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        self.0.change_mark(location).await
    }

    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        self.0.locate_tier(uri).await
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        self.0.probe_tier(tier).await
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

    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        self.inner.move_to_tier(parts, tier, provenance).await.inspect(|work| log(&self.location, "move_to_tier", work))
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.recall(provenance).await.inspect(|work| log(&self.location, "recall", work))
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        self.inner.adopt(provenance).await
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.inner.clean_up(grace).await.inspect(|work| log(&self.location, "clean_up", work))
    }

    async fn reconcile(&mut self) -> Result<Work> {
        self.inner.reconcile().await.inspect(|work| log(&self.location, "reconcile", work))
    }

    async fn hold(&mut self, name: &str) -> Result<()> {
        self.inner.hold(name).await
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        self.inner.release(name).await
    }

    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        self.inner.expiries().await
    }

    async fn undo(&mut self, expired: &Expired) -> Result<u64> {
        self.inner.undo(expired).await
    }

    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.scrub(provenance).await.inspect(|work| log(&self.location, "scrub", work))
    }

    async fn erase(&mut self, grace: Duration) -> Result<Work> {
        self.inner.erase(grace).await.inspect(|work| log(&self.location, "erase", work))
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        self.inner.remains().await
    }

    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        self.inner.changes_since(serial).await
    }

    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        self.inner.scrub_has_lasted(serial).await
    }

    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        self.inner.find(selector).await
    }

    async fn forget(&mut self, selectors: &[Selector], provenance: &Provenance) -> Result<Vec<u64>> {
        self.inner.forget(selectors, provenance).await
    }

    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        self.inner.traces(selectors).await
    }

    async fn undo_except(&mut self, expired: &Expired, forgotten: &[Selector]) -> Result<u64> {
        self.inner.undo_except(expired, forgotten).await
    }

    fn set_row_rules(&mut self, rules: Arc<RowRules>) -> Result<()> {
        self.inner.set_row_rules(rules)
    }

    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()> {
        self.inner.check_filter(filter).await
    }

    async fn due_times(&mut self, part: PartId, expiry: &Expiry, older_than: Timestamp) -> Result<Vec<Timestamp>> {
        self.inner.due_times(part, expiry, older_than).await
    }

    fn expired_shares(&self) -> Result<Vec<Share>> {
        self.inner.expired_shares()
    }

    async fn find_held(&mut self, selector: &Selector) -> Result<Vec<u64>> {
        self.inner.find_held(selector).await
    }

    async fn lineage(&mut self) -> Result<Vec<u64>> {
        self.inner.lineage().await
    }

    async fn inspect(&mut self) -> Result<Inspection> {
        self.inner.inspect().await
    }

    async fn sources(&mut self) -> Result<Vec<Location>> {
        self.inner.sources().await
    }

    async fn protect_source(&mut self, source: &Location) -> Result<()> {
        self.inner.protect_source(source).await
    }

    async fn mark_as_swept(&mut self) -> Result<()> {
        self.inner.mark_as_swept().await
    }

    async fn record_sweep_groups(&mut self, groups: &SweepGroups) -> Result<()> {
        self.inner.record_sweep_groups(groups).await
    }

    async fn sweep_groups(&mut self) -> Result<Option<SweepGroups>> {
        self.inner.sweep_groups().await
    }

    fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        self.inner.set_option(name, value)
    }

    fn set_gate(&mut self, gate: Arc<dyn Gate>) {
        self.inner.set_gate(gate);
    }

    fn cache(&self) -> Option<Cache> {
        self.inner.cache()
    }
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    // For real tables, use `lake_engine_lance::LanceEngine::local()`.
    let memory = MemoryEngine::default();
    let engine = LoggingEngine(Box::new(memory.clone()));

    // The suite checks only what an engine says that it has, so the answers must be forwarded too.
    for &capability in Capability::ALL {
        assert_eq!(engine.supports(capability), Support::Yes, "the wrapper has lost {capability}");
    }
    conformance::run(&engine, &memory, &engine.locate("suite").await?).await?;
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
