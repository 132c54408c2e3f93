use async_trait::async_trait;
use lake_engine::{Cache, Discovered, Location, Result, Table, TableEngine};

use crate::LanceMaintenancePolicy;
use crate::discover;
use crate::table::LanceTable;

/// The engine for Lance tables. It holds no state, so one serves any number of tables at once.
#[derive(Clone, Debug)]
pub struct LanceEngine {
    policy: LanceMaintenancePolicy,
}

impl LanceEngine {
    /// An engine for paths and `file://` URIs, with the default maintenance policy.
    pub fn local() -> Self {
        Self { policy: LanceMaintenancePolicy::default() }
    }

    /// Sets how many versions cleanup leaves.
    #[must_use]
    pub fn with_maintenance_policy(self, policy: LanceMaintenancePolicy) -> Self {
        Self { policy }
    }
}

#[async_trait]
impl TableEngine for LanceEngine {
    async fn locate(&self, uri: &str) -> Result<Location> {
        discover::locate(uri).await
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        discover::tables_under(root).await
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        Ok(Box::new(LanceTable::open(location, self.policy, cache).await?))
    }
}
