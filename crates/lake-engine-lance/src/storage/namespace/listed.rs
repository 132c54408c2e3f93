//! One table of a namespace, and the way to its files.

use std::sync::Arc;

use lake_engine::{Error, Location, is_in_a_namespace};
use lance_namespace::LanceNamespace;
use lance_namespace::models::{DescribeTableResponse, DropTableRequest};

use super::address::Address;
use super::client::Namespace;
use super::commits::ManagedVersions;
use super::vended::{self, Renewal};
use crate::failure::{AttemptResult, wrap_for_lance};
use crate::storage::engine_state::EngineState;
use crate::storage::table_store::TableStore;

#[derive(Debug)]
pub(crate) struct ListedTable {
    /// Its URL.
    pub(crate) name: Location,
    pub(crate) is_managed: bool,
    pub(super) namespace: Arc<Namespace>,
    pub(super) id: Vec<String>,
    /// Where its files are, as the namespace spells it.
    files: String,
}

impl ListedTable {
    /// Fails if the name has come to mean another table, or none. Every call that changes something takes the name.
    pub(super) async fn describe_again(&self) -> lance::Result<DescribeTableResponse> {
        let now = match self.namespace.describe(&self.id).await {
            Err(error) if error.is_not_found() => None,
            described => Some(described?),
        };
        let is_the_same = |now: &DescribeTableResponse| {
            now.location.as_ref() == Some(&self.files) && (now.managed_versioning == Some(true)) == self.is_managed
        };
        let reason = "its namespace has just dropped, renamed or changed it".to_owned();
        now.filter(is_the_same)
            .ok_or_else(|| wrap_for_lance(Error::Refused { location: self.name.to_string(), reason }))
    }

    pub(crate) async fn ensure_still_listed(&self) -> lance::Result<()> {
        self.describe_again().await.map(drop)
    }

    /// The caller has just found it [still listed](Self::ensure_still_listed).
    pub(crate) async fn drop_table(&self) -> lance::Result<()> {
        let request = DropTableRequest { id: Some(self.id.clone()), ..Default::default() };
        Ok(self.namespace.once("drop the table", self.namespace.rest.drop_table(request)).await.map(drop)?)
    }
}

impl TableStore {
    /// Opens a table by the location that its user gave, which may be in a namespace.
    ///
    /// A location that was read from a table's files goes to [`Self::open`], so that it cannot choose where a token is sent.
    pub(crate) async fn of_table(engine: &EngineState, location: &Location) -> AttemptResult<Self> {
        let Some(Address { server, id }) = Address::parse(location.as_str())? else {
            return Self::open(engine, location).await;
        };
        let (namespace, no_table) =
            (engine.clients.namespace(&server)?, || Error::NotATable { location: location.to_string() });
        if id.is_empty() {
            return Err(no_table().into());
        }
        let described = match Box::pin(namespace.describe(&id)).await {
            Err(error) if error.is_not_found() && namespace.has_child(&id).await => return Err(no_table().into()),
            Err(error) if error.is_not_found() => return Err(Error::NotFound { location: location.to_string() }.into()),
            described => described.map_err(lance::Error::from)?,
        };
        let is_absolute = |files: &String| {
            files.contains(":/") && !is_in_a_namespace(files) || std::path::Path::new(files).is_absolute()
        };
        let files = described.location.filter(is_absolute);
        let files =
            files.ok_or_else(|| lance::Error::io("the namespace gives no bucket or full path for its files"))?;
        let home = match engine.locate(&files).await {
            Err(Error::NotFound { .. }) => return Err(no_table().into()),
            home => home?,
        };
        let is_managed = described.managed_versioning == Some(true);
        let listed = Arc::new(ListedTable { name: location.clone(), is_managed, namespace, id, files });
        let (mut engine, options) = (engine.clone(), vended::checked(described.storage_options)?);
        if let Some(remote) = engine.clients.parse(home.as_str())?.filter(|_| !options.is_empty()) {
            engine.clients = Arc::new(engine.clients.with_vended(&remote, options, Arc::new(Renewal(listed.clone()))));
        }
        let mut store = Self { listed: Some(listed.clone()), ..Self::open(&engine, &home).await? };
        if is_managed {
            store.records = Some(Arc::new(ManagedVersions::new(listed, store.clone())));
        }
        Ok(store)
    }
}
