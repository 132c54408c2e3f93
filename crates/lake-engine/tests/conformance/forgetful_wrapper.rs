//! A wrapper that claims a cold tier and nothing else, and forwards all of it but `move_to_tier`.

use std::time::Duration;

use lake_engine::testing::MemoryEngine;
use lake_engine::{
    Cache, Capability, Column, Discovered, Expiry, Facts, FactsOptions, Group, Location, Provenance, Result, Support,
    Table, TableEngine, Work, async_trait,
};

pub(crate) struct ForgetfulEngine(pub(crate) MemoryEngine);

#[async_trait]
impl TableEngine for ForgetfulEngine {
    fn supports(&self, capability: Capability) -> Support {
        if capability == Capability::ColdTier { Support::Yes } else { Support::No }
    }

    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.0.discover(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        Ok(Box::new(ForgetfulTable { inner: self.0.open(location, cache).await? }))
    }

    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        self.0.locate_tier(uri).await
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        self.0.probe_tier(tier).await
    }
}

struct ForgetfulTable {
    inner: Box<dyn Table>,
}

#[async_trait]
impl Table for ForgetfulTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        self.inner.columns().await
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.inner.facts(options).await
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        self.inner.expire(expiry, provenance).await
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        self.inner.compact(groups, provenance).await
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.refresh_indices(provenance).await
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        self.inner.recall(provenance).await
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        self.inner.adopt(provenance).await
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.inner.clean_up(grace).await
    }

    async fn reconcile(&mut self) -> Result<Work> {
        self.inner.reconcile().await
    }
}
