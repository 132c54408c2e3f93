//! What all the tables of one engine share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use lake_engine::{Location, Result};

use super::clients::StoreClients;
use super::namespace::Address;
use super::rate_limit::RateLimit;
use super::recent_versions::OldNamed;
use super::room::Reservations;
use super::store_options::Variables;
use super::uri;
use crate::policy::LanceMaintenancePolicy;

#[derive(Clone, Debug)]
pub(crate) struct EngineState {
    pub(crate) policy: LanceMaintenancePolicy,
    pub(crate) clients: Arc<StoreClients>,
    pub(crate) variables: Variables,
    pub(crate) delete_rate: RateLimit,
    pub(crate) reservations: Reservations,
    pub(crate) old_named: OldNamed,
    /// In tests that compare each cleanup with Lance's own: how many have been compared.
    pub(crate) compared_cleanups: Option<Arc<AtomicU64>>,
}

impl EngineState {
    pub(crate) fn new(clients: StoreClients) -> Self {
        let (policy, delete_rate, reservations, old_named) = Default::default();
        Self {
            policy,
            clients: Arc::new(clients),
            variables: |_| None,
            delete_rate,
            reservations,
            old_named,
            compared_cleanups: None,
        }
    }

    pub(crate) async fn locate(&self, uri: &str) -> Result<Location> {
        if let Some(address) = Address::parse(uri)? {
            return Ok(address.location());
        }
        match self.clients.parse(uri)? {
            Some(remote) => Ok(remote.location()),
            None => uri::locate_local(uri).await,
        }
    }
}
