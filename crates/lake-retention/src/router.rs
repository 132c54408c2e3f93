//! The engine of a [`Retention`](crate::Retention): the one that it was given, with the catalog's stores as they were last read.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use lake_catalog::Store;
use lake_engine::{
    Cache, Capability, ColdTiers, Discovered, Error, Location, MaintainOptions, MaintainReport, OpenOptions, Result,
    Stores, Table, TableEngine, async_trait,
};

pub(crate) struct Router {
    plain: Arc<dyn TableEngine>,
    current: Mutex<(Vec<Store>, Arc<dyn TableEngine>)>,
    /// Whether its stores are those of a change that is being tried, and not the catalog's.
    pub(crate) is_pinned: bool,
}

pub(crate) fn for_engine(store: &Store) -> lake_engine::Store {
    let (Store { name, prefix, options, options_from_env, profile }, mut own) =
        (store.clone(), lake_engine::Store::default());
    (own.name, own.prefix, own.options, own.options_from_env, own.profile) =
        (name, prefix, options, options_from_env, profile);
    own
}

pub(crate) fn stores_of(engine: &dyn TableEngine) -> Result<&dyn Stores> {
    let refuse = || Error::BadOption { name: "stores".to_owned(), reason: "are not known to this engine".to_owned() };
    engine.stores().ok_or_else(refuse)
}

impl Router {
    pub(crate) fn new(plain: Arc<dyn TableEngine>) -> Self {
        Self { current: Mutex::new((Vec::new(), plain.clone())), plain, is_pinned: false }
    }

    pub(crate) fn pinned_to(&self, stores: Vec<Store>) -> Result<Self> {
        let pinned = Self { is_pinned: true, ..Self::new(self.plain.clone()) };
        pinned.switch_to(stores).map(|()| pinned)
    }

    /// Tables that are open go on as they were.
    pub(crate) fn switch_to(&self, stores: Vec<Store>) -> Result<()> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.0 != stores {
            let engine = stores_of(self.plain.as_ref())?.with_stores(stores.iter().map(for_engine).collect());
            *current = (stores, engine);
        }
        Ok(())
    }

    pub(crate) fn current(&self) -> Arc<dyn TableEngine> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }
}

#[async_trait]
impl TableEngine for Router {
    async fn locate(&self, uri: &str) -> Result<Location> {
        self.current().locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.current().discover(root).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        self.current().discover_new(root, known).await
    }

    async fn discover_remnants(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.current().discover_remnants(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.current().open(location, cache).await
    }

    async fn open_with(&self, location: &Location, options: OpenOptions) -> Result<Box<dyn Table>> {
        self.current().open_with(location, options).await
    }

    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        self.current().change_mark(location).await
    }

    async fn finish_removal(&self, location: &Location) -> Result<()> {
        self.current().finish_removal(location).await
    }

    async fn files_of(&self, location: &Location) -> Result<Location> {
        self.current().files_of(location).await
    }

    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        self.plain.cold_tiers().map(|_| self as _)
    }

    async fn maintain(&self, location: &Location, options: &MaintainOptions) -> Result<MaintainReport> {
        self.current().maintain(location, options).await
    }
}

#[async_trait]
impl ColdTiers for Router {
    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        self.current().cold_tiers().ok_or(Capability::ColdTier)?.locate_tier(uri).await
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        self.current().cold_tiers().ok_or(Capability::ColdTier)?.probe_tier(tier).await
    }
}
