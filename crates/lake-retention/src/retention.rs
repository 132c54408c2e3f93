use std::sync::Arc;

use lake_catalog::{Catalog, Change, Dataset, DatasetId, Target};
use lake_engine::{Cache, Capability, Gate, Location, OpenOptions, Provenance, Table, TableEngine, wall_clock};
use serde::Serialize;

use crate::Result;
use crate::router::Router;

/// How many tables a read-only operation reads concurrently.
pub(crate) const READS_AT_ONCE: usize = 4;

/// One actor's access to a catalog and its tables.
#[derive(Clone)]
pub struct Retention {
    /// The router, as an engine.
    pub(crate) engine: Arc<dyn TableEngine>,
    pub(crate) router: Arc<Router>,
    pub(crate) catalog: Catalog,
    /// If there is one, changes are made in it, and the catalog is only read.
    pub(crate) scratch: Option<Catalog>,
    pub(crate) actor: String,
}

impl Retention {
    /// `actor` is the name under which changes and runs are recorded.
    pub fn new(engine: Arc<dyn TableEngine>, catalog: Catalog, actor: impl Into<String>) -> Self {
        let router = Arc::new(Router::new(engine));
        Self { engine: router.clone(), router, catalog, scratch: None, actor: actor.into() }
    }

    /// Reads the catalog's stores, by which its tables are reached from then on.
    ///
    /// Sweeps and maintenance call it themselves, as does whatever opens a dataset.
    pub async fn reload_stores(&self) -> Result<()> {
        if !self.router.is_pinned {
            let stores = self.catalog.view().await?.stores().await?;
            self.router.switch_to(stores)?;
        }
        Ok(())
    }

    /// The engine, with the stores as they were last read.
    pub fn engine(&self) -> Arc<dyn TableEngine> {
        self.engine.clone()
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

    /// Refuses a setting or a command that needs a capability which these datasets' tables lack.
    ///
    /// All tables of an engine have the same ones, so the first that opens answers. It reads neither them nor the catalog.
    pub(crate) async fn require(&self, capability: Capability, datasets: &[Dataset]) -> Result<()> {
        for dataset in datasets {
            if let Ok(mut table) = self.open_with(dataset, Some(Cache::new(Vec::new())), None).await {
                return if capability.is_in(table.as_mut()) { Ok(()) } else { Err(capability.into()) };
            }
        }
        Ok(())
    }

    /// The dataset may be newer than the stores that were last read.
    pub(crate) async fn reload_stores_for(&self, dataset: &Dataset) -> Result<()> {
        let mut places = std::iter::once(&dataset.registration.uri).chain(&dataset.cold_tier);
        if places.any(|uri| uri.contains("://")) { self.reload_stores().await } else { Ok(()) }
    }

    pub(crate) async fn cache_of(&self, dataset: &Dataset) -> Result<Option<Cache>> {
        Ok(self.catalog.view().await?.cache(&dataset.id).await?.map(Cache::new))
    }

    /// Opens a dataset's table with its cache, and with no gate.
    pub(crate) async fn open(&self, dataset: &Dataset) -> Result<Box<dyn Table>> {
        self.reload_stores_for(dataset).await?;
        self.open_with(dataset, self.cache_of(dataset).await?, None).await
    }

    /// Opens a dataset's table with its engine options.
    pub(crate) async fn open_with(
        &self,
        dataset: &Dataset,
        cache: Option<Cache>,
        gate: Option<Arc<dyn Gate>>,
    ) -> Result<Box<dyn Table>> {
        let (registration, mut options) = (&dataset.registration, OpenOptions::default());
        (options.cache, options.engine_options, options.gate) = (cache, registration.engine_options.clone(), gate);
        options.retrains_indices = registration.refresh_indices;
        Ok(self.engine.open_with(&Location::new(&registration.uri), options).await?)
    }

    /// Adds something that was done to a table to the audit log.
    pub(crate) async fn audit(&self, action: &str, id: &DatasetId, result: impl Serialize) -> Result<()> {
        let mut change = self.change().await?;
        change.record(action, &Target::Dataset(id.clone()), result).await?;
        Ok(change.commit().await?)
    }

    pub(crate) async fn change(&self) -> Result<Change> {
        Ok(self.scratch.as_ref().unwrap_or(&self.catalog).change(&self.actor, wall_clock()).await?)
    }

    /// The same access for trying changes out, which neither locks the catalog nor writes to it.
    pub(crate) async fn on_a_scratch_copy(&self) -> Result<Self> {
        Ok(Self { scratch: Some(self.catalog.scratch_copy().await?), ..self.clone() })
    }
}

/// The provenance of a command that is no sweep, and so has no run number.
pub(crate) fn provenance_of(command: &str) -> Provenance {
    Provenance::new(format!("{command}-{}", wall_clock().format("%Y%m%dT%H%M%SZ")), None)
}
