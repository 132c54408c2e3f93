use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use lake_engine::{
    Cache, ColdTiers, Discovered, Location, MaintainOptions, MaintainReport, OpenOptions, Result, Store, Stores, Table,
    TableEngine, is_in_a_namespace,
};

use crate::LanceMaintenancePolicy;
use crate::clients::{ClientOptions, namespace};
use crate::failure::{AttemptResult, Failure};
use crate::operations::discover::{self, Wanted};
use crate::operations::{check_tier, probe_store};
use crate::storage::clients::StoreClients;
use crate::storage::engine_state::EngineState;
use crate::storage::namespace::Address;
use crate::storage::rate_limit::RateLimit;
use crate::storage::store_options;
use crate::storage::table_store::TableStore;
use crate::table::LanceTable;

/// The engine for Lance tables. One engine serves any number of tables at once, and its clones share its connections.
#[derive(Clone, Debug)]
pub struct LanceEngine(pub(crate) EngineState);

impl LanceEngine {
    /// An engine for paths and `file://` URIs, with the default maintenance policy.
    pub fn local() -> Self {
        Self(EngineState::new(StoreClients::new(None)))
    }

    /// An engine that also accepts `s3://` and `s3+ddb://` URIs, and the URLs of REST namespaces. The features `gcs` and
    /// `azure` add `gs://` and `az://`.
    ///
    /// `storage_options` are Lance's storage options, such as `aws_endpoint` and `dynamodb_endpoint`. As in Lance,
    /// anything that they omit comes from the `AWS_*` variables and the standard credential chain. The engine connects
    /// to a service only when it first needs it.
    pub fn cloud(storage_options: HashMap<String, String>) -> Self {
        Self(EngineState::new(StoreClients::new(Some(storage_options))))
    }

    /// For lake's own tests: an engine whose `s3://` buckets come from `provider`.
    #[cfg(feature = "fixture")]
    pub fn on_store(provider: Arc<dyn lance_io::object_store::ObjectStoreProvider>) -> Self {
        let clients = StoreClients::new(Some(HashMap::new()));
        clients.registry.insert("s3", provider);
        Self(EngineState::new(clients))
    }

    /// For lake's own tests: each cleanup also asks Lance's which files should go, panics if the answers differ, and adds
    /// one to `count`.
    #[cfg(feature = "fixture")]
    #[must_use]
    pub fn comparing_cleanups_with_lance(self, count: Arc<std::sync::atomic::AtomicU64>) -> Self {
        Self(EngineState { compared_cleanups: Some(count), ..self.0 })
    }

    /// Fails as opening a table with these [options](OpenOptions::engine_options) would.
    pub fn check_options(options: &BTreeMap<String, String>) -> Result<()> {
        ClientOptions::parse(options).map(drop)
    }

    /// Sets how many versions a cleanup keeps.
    #[must_use]
    pub fn with_maintenance_policy(self, policy: LanceMaintenancePolicy) -> Self {
        Self(EngineState { policy, ..self.0 })
    }

    /// Sets where a [`Store`] finds the values of its variables. By default none is set.
    #[must_use]
    pub fn with_variables(self, variables: fn(&str) -> Option<String>) -> Self {
        Self(EngineState { variables, ..self.0 })
    }

    /// Sets what is sent to a REST namespace that is in no [`Store`]: a bearer `token`, and any `header.NAME`.
    #[must_use]
    pub fn with_namespace_options(self, options: HashMap<String, String>) -> Self {
        Self(EngineState { clients: Arc::new(self.0.clients.with_namespace_options(options)), ..self.0 })
    }

    /// Limits how many files and external manifest records the engine deletes per second, across all of its tables.
    #[must_use]
    pub fn with_delete_rate(self, per_second: NonZeroU32) -> Self {
        Self(EngineState { delete_rate: RateLimit::new(per_second), ..self.0 })
    }

    async fn search(&self, root: &Location, known: &HashSet<String>, wanted: Wanted) -> AttemptResult<Vec<Discovered>> {
        Ok(match self.0.clients.parse(root.as_str())? {
            None => discover::local::tables_under(root, known.clone(), wanted).await?,
            Some(remote) => {
                discover::bucket::tables_under(&self.0.clients.bucket(&remote).await?, &remote, known, wanted).await?
            }
        })
    }
}

#[async_trait]
impl TableEngine for LanceEngine {
    async fn locate(&self, uri: &str) -> Result<Location> {
        self.0.locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.discover_new(root, &HashSet::new()).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        let search = async {
            match Address::parse(root.as_str())? {
                Some(root) => discover::rest::tables_under(&self.0, &root, known).await,
                None => namespace::as_listed(&self.0, self.search(root, known, Wanted::Tables).await?).await,
            }
        };
        search.await.map_err(|failure: Failure| failure.into_error(root))
    }

    async fn discover_remnants(&self, root: &Location) -> Result<Vec<Discovered>> {
        if is_in_a_namespace(root.as_str()) {
            return Ok(Vec::new());
        }
        self.search(root, &HashSet::new(), Wanted::Remnants).await.map_err(|failure| failure.into_error(root))
    }

    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        let mark = async { TableStore::of_table(&self.0, location).await?.change_mark().await };
        mark.await.map(Some).map_err(|failure| failure.into_error(location))
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        let mut options = OpenOptions::default();
        options.cache = cache;
        self.open_with(location, options).await
    }

    async fn open_with(&self, location: &Location, options: OpenOptions) -> Result<Box<dyn Table>> {
        let table = LanceTable::open(&self.0, location, options).await;
        Ok(Box::new(table.map_err(|failure| failure.into_error(location))?))
    }

    async fn finish_removal(&self, location: &Location) -> Result<()> {
        // A namespace drops a table in one call.
        if is_in_a_namespace(location.as_str()) {
            return Ok(());
        }
        let finish = async { TableStore::open(&self.0, location).await?.finish_removal().await };
        finish.await.map_err(|failure| failure.into_error(location))
    }

    async fn files_of(&self, location: &Location) -> Result<Location> {
        TableStore::of_table(&self.0, location)
            .await
            .map(|store| store.location)
            .map_err(|failure| failure.into_error(location))
    }

    async fn maintain(&self, location: &Location, options: &MaintainOptions) -> Result<MaintainReport> {
        let mut at_open = OpenOptions::default();
        at_open.engine_options.clone_from(&options.engine_options);
        let mut table =
            LanceTable::open(&self.0, location, at_open).await.map_err(|failure| failure.into_error(location))?;
        let stored = table.load_stored_cache().await;
        let report = lake_engine::internal::maintain_table(&mut table, options).await?;
        if !options.dry_run
            && let Err(failure) = table.store_cache(stored).await
        {
            tracing::debug!(?failure, "could not keep what was read of the table's history");
        }
        Ok(report)
    }

    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        Some(self)
    }

    fn stores(&self) -> Option<&dyn Stores> {
        Some(self)
    }
}

#[async_trait]
impl Stores for LanceEngine {
    fn check_store(&self, store: &Store) -> Result<Location> {
        store_options::check(store)
    }

    fn with_stores(&self, stores: Vec<Store>) -> Arc<dyn TableEngine> {
        let clients = Arc::new(self.0.clients.with_stores(&stores, self.0.variables));
        Arc::new(Self(EngineState { clients, ..self.0.clone() }))
    }

    async fn probe_store(&self, prefix: &Location) -> Result<()> {
        probe_store::probe_store(&self.0, prefix).await.map_err(|failure| failure.into_error(prefix))
    }
}

#[async_trait]
impl ColdTiers for LanceEngine {
    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        check_tier::locate_tier(&self.0, uri).await
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        check_tier::probe_tier(&self.0, tier).await.map_err(|failure| failure.into_error(tier))
    }
}
