use std::sync::Arc;

use lake_catalog::{Catalog, Change, Dataset, DatasetId, Target};
use lake_engine::{Cache, Capability, Location, Provenance, Support, Table, TableEngine, wall_clock};
use serde::Serialize;

use crate::Result;
use crate::datasets::row_rules::configure;

/// How many tables a read-only operation reads concurrently.
pub(crate) const READS_AT_ONCE: usize = 4;

/// One actor's access to a catalog and its tables.
#[derive(Clone)]
pub struct Retention {
    pub(crate) engine: Arc<dyn TableEngine>,
    pub(crate) catalog: Catalog,
    pub(crate) actor: String,
}

impl Retention {
    /// `actor` is the name under which changes and runs are recorded.
    pub fn new(engine: Arc<dyn TableEngine>, catalog: Catalog, actor: impl Into<String>) -> Self {
        Self { engine, catalog, actor: actor.into() }
    }

    /// The same access, under another actor's name.
    #[must_use]
    pub fn acting_as(&self, actor: impl Into<String>) -> Self {
        Self { actor: actor.into(), ..self.clone() }
    }

    /// The catalog, for reading its records.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Refuses a setting or a command that needs a capability which the engine says that it lacks.
    ///
    /// An engine that does not say passes, and is tried.
    pub(crate) fn require(&self, capability: Capability) -> Result<()> {
        match self.engine.supports(capability) {
            Support::No => Err(lake_engine::Error::Unsupported { capability }.into()),
            _ => Ok(()),
        }
    }

    /// Opens a dataset's table with its cache. A sweep does not use this, since it gets the cache with its lease.
    pub(crate) async fn open(&self, dataset: &Dataset) -> Result<Box<dyn Table>> {
        let cache = self.catalog.view().await?.cache(&dataset.id).await?.map(Cache::new);
        self.open_with_cache(dataset, cache).await
    }

    /// Opens a dataset's table, and gives it the dataset's engine options and row rules.
    pub(crate) async fn open_with_cache(&self, dataset: &Dataset, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        let mut table = self.engine.open(&Location::new(&dataset.registration.uri), cache).await?;
        configure(table.as_mut(), dataset)?;
        Ok(table)
    }

    /// Adds something that was done to a table to the audit log.
    pub(crate) async fn audit(&self, action: &str, id: &DatasetId, result: impl Serialize) -> Result<()> {
        let mut change = self.change().await?;
        change.record(action, &Target::Dataset(id.clone()), result).await?;
        Ok(change.commit().await?)
    }

    pub(crate) async fn change(&self) -> Result<Change> {
        Ok(self.catalog.change(&self.actor, wall_clock()).await?)
    }
}

/// The provenance of a command that is no sweep, and so has no run number.
pub(crate) fn provenance_of(command: &str) -> Provenance {
    Provenance::new(format!("{command}-{}", wall_clock().format("%Y%m%dT%H%M%SZ")), None)
}
