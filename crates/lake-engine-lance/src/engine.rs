use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use lake_engine::{Cache, Capability, Discovered, Location, Result, Support, Table, TableEngine};

use crate::LanceMaintenancePolicy;
use crate::clients::{ClientOptions, namespace};
use crate::failure::Failure;
use crate::operations::check_tier;
use crate::operations::discover;
use crate::storage::clients::StoreClients;
use crate::storage::rate_limit::RateLimit;
use crate::storage::room::Reservations;
use crate::storage::table_store::TableStore;
use crate::storage::uri;
use crate::table::LanceTable;

/// The engine for Lance tables. One engine serves any number of tables at once, and its clones share its connections.
#[derive(Clone, Debug)]
pub struct LanceEngine {
    pub(crate) policy: LanceMaintenancePolicy,
    pub(crate) clients: Arc<StoreClients>,
    pub(crate) delete_rate: RateLimit,
    pub(crate) reservations: Reservations,
    pub(crate) compares_cleanups: bool,
}

impl LanceEngine {
    /// An engine for paths and `file://` URIs, with the default maintenance policy.
    pub fn local() -> Self {
        Self::with_clients(StoreClients::new(None))
    }

    /// An engine that also accepts `s3://` and `s3+ddb://` URIs. The features `gcs` and `azure` add `gs://` and
    /// `az://`.
    ///
    /// `storage_options` are Lance's storage options, such as `aws_endpoint` and `dynamodb_endpoint`. As in Lance,
    /// anything that they omit comes from the `AWS_*` variables and the standard credential chain. The engine connects
    /// to a service only when it first needs it.
    pub fn cloud(storage_options: HashMap<String, String>) -> Self {
        Self::with_clients(StoreClients::new(Some(storage_options)))
    }

    /// An engine whose `s3://` buckets come from `provider`, for tests that inject faults.
    #[cfg(feature = "fixture")]
    #[doc(hidden)]
    pub fn on_store(provider: Arc<dyn lance_io::object_store::ObjectStoreProvider>) -> Self {
        let clients = StoreClients::new(Some(HashMap::new()));
        clients.registry.insert("s3", provider);
        Self::with_clients(clients)
    }

    /// For tests: each cleanup also asks Lance's own which files should go, and panics if the answers differ.
    #[cfg(feature = "fixture")]
    #[doc(hidden)]
    #[must_use]
    pub fn comparing_cleanups_with_lance(self) -> Self {
        Self { compares_cleanups: true, ..self }
    }

    /// Fails as [`Table::set_option`] would, before any table is opened.
    #[doc(hidden)]
    pub fn check_option(name: &str, value: &str) -> Result<()> {
        ClientOptions::default().set(name, value)
    }

    fn with_clients(clients: StoreClients) -> Self {
        Self {
            policy: LanceMaintenancePolicy::default(),
            clients: Arc::new(clients),
            delete_rate: RateLimit::default(),
            reservations: Reservations::default(),
            compares_cleanups: false,
        }
    }

    /// Sets how many versions a cleanup keeps.
    #[must_use]
    pub fn with_maintenance_policy(self, policy: LanceMaintenancePolicy) -> Self {
        Self { policy, ..self }
    }

    /// Limits how many files and external manifest records the engine deletes per second, across all of its tables.
    #[must_use]
    pub fn with_delete_rate(self, per_second: NonZeroU32) -> Self {
        Self { delete_rate: RateLimit::new(per_second), ..self }
    }
}

#[async_trait]
impl TableEngine for LanceEngine {
    fn supports(&self, capability: Capability) -> Support {
        use Capability::{ColdTier, Erasure, Forget, Gate, History, Holds, Inspection, Rules, Undo};
        match capability {
            ColdTier | Holds | Undo | Erasure | Inspection | Gate | History | Forget | Rules => Support::Yes,
            _ => Support::No,
        }
    }

    async fn locate(&self, uri: &str) -> Result<Location> {
        match self.clients.parse(uri)? {
            Some(remote) => Ok(remote.location()),
            None => uri::locate_local(uri).await,
        }
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        self.discover_new(root, &HashSet::new()).await
    }

    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        let search = async {
            let found = match self.clients.parse(root.as_str())? {
                None => discover::local::tables_under(root, known.clone()).await?,
                Some(remote) => {
                    discover::bucket::tables_under(&self.clients.bucket(&remote).await?, &remote, known).await?
                }
            };
            namespace::as_listed(self, found).await
        };
        search.await.map_err(|failure: Failure| failure.into_error(root))
    }

    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        let mark = async { TableStore::open(self, location).await?.change_mark().await };
        mark.await.map(Some).map_err(|failure| failure.into_error(location))
    }

    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        check_tier::locate_tier(self, uri).await
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        check_tier::probe_tier(self, tier).await.map_err(|failure| failure.into_error(tier))
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        let table = LanceTable::open(self, location, cache).await;
        Ok(Box::new(table.map_err(|failure| failure.into_error(location))?))
    }
}
