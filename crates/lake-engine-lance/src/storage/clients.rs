//! An engine's clients for buckets, DynamoDB and namespaces. Each bucket has one client for each store in it, so its tables share
//! connections and credentials.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use lake_engine::{Error, Result, Store};
use lance_io::object_store::{
    ObjectStore, ObjectStoreParams, ObjectStoreProvider, ObjectStoreRegistry, StorageOptionsProvider, uri_to_url,
};

use url::Url;

use crate::storage::access::{Access, Accesses};
use crate::storage::bucket::{ExplainingStore, explain_open_error};
use crate::storage::namespace::{Namespace, Namespaces};
use crate::storage::store_options::Variables;
use crate::storage::uri::BucketUri;

/// Its `Debug` output omits the fields, because the options may hold credentials.
pub(crate) struct StoreClients {
    /// The registry through which Lance opens a table and its other bases.
    pub(crate) registry: Arc<ObjectStoreRegistry>,
    /// `None` in an engine for local tables only.
    options: Option<HashMap<String, String>>,
    accesses: Arc<Accesses>,
    namespaces: Arc<Namespaces>,
}

impl fmt::Debug for StoreClients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.options.is_some() { "cloud" } else { "local" })
    }
}

fn registry_for(accesses: &Arc<Accesses>) -> Arc<ObjectStoreRegistry> {
    let registry = ObjectStoreRegistry::default();
    for schemes in [&["s3", "s3+ddb"][..], &["gs"], &["az"]] {
        if let Some(inner) = registry.get_provider(schemes[0]) {
            let buckets = Arc::new(CachingProvider { scheme: schemes[0], inner, accesses: accesses.clone() });
            schemes.iter().for_each(|scheme| registry.insert(scheme, buckets.clone()));
        }
    }
    Arc::new(registry)
}

impl StoreClients {
    pub(crate) fn new(options: Option<HashMap<String, String>>) -> Self {
        Self::of(options, HashMap::new(), &[], |_| None)
    }

    pub(crate) fn with_namespace_options(&self, for_namespaces: HashMap<String, String>) -> Self {
        Self::of(self.options.clone(), for_namespaces, &[], |_| None)
    }

    pub(crate) fn with_stores(&self, stores: &[Store], variables: Variables) -> Self {
        Self::of(self.options.clone(), self.namespaces.options.clone(), stores, variables)
    }

    fn of(
        options: Option<HashMap<String, String>>,
        for_namespaces: HashMap<String, String>,
        stores: &[Store],
        variables: Variables,
    ) -> Self {
        let accesses = Arc::new(Accesses::new(&options.clone().unwrap_or_default(), stores, variables));
        let namespaces = Arc::new(Namespaces::new(for_namespaces, stores, variables));
        Self { registry: registry_for(&accesses), options, accesses, namespaces }
    }

    /// The clients for one table of a namespace. Every other place keeps the client that it has.
    pub(super) fn with_vended(
        &self,
        table: &BucketUri,
        vended: HashMap<String, String>,
        renewal: Arc<dyn StorageOptionsProvider>,
    ) -> Self {
        let accesses = Arc::new(self.accesses.with_vended(&table.plain(), vended, renewal));
        Self {
            registry: registry_for(&accesses),
            options: self.options.clone(),
            accesses,
            namespaces: self.namespaces.clone(),
        }
    }

    pub(crate) fn namespace(&self, server: &str) -> lance::Result<Arc<Namespace>> {
        match self.options {
            Some(_) => self.namespaces.at(server),
            None => Err(lance::Error::io("this engine takes only local paths and file:// URIs")),
        }
    }

    /// Parses a bucket URI. Returns `None` for a local path.
    pub(crate) fn parse(&self, uri: &str) -> Result<Option<BucketUri>> {
        match BucketUri::parse(uri)? {
            Some(remote) if self.options.is_none() => Err(Error::BadUri {
                uri: remote.location().to_string(),
                reason: "this engine takes only local paths and file:// URIs".to_owned(),
            }),
            parsed => Ok(parsed),
        }
    }

    /// Whether two canonical URIs are reached with the same options.
    pub(crate) fn share_a_store(&self, one: &str, other: &str) -> bool {
        self.accesses.to(one).prefix == self.accesses.to(other).prefix
    }

    pub(crate) async fn bucket(&self, uri: &BucketUri) -> lance::Result<Arc<dyn object_store::ObjectStore>> {
        Ok(self.registry.get_store(uri_to_url(&uri.plain())?, &ObjectStoreParams::default()).await?.inner.clone())
    }

    pub(crate) async fn dynamodb(&self, uri: &BucketUri) -> lance::Result<aws_sdk_dynamodb::Client> {
        self.accesses.to(&uri.plain()).dynamodb().await
    }
}

/// Wraps Lance's provider for a scheme, so that each bucket is opened only once for each store.
struct CachingProvider {
    /// Lance's cleanup compares stores by name to learn which blobs are in use, so `s3+ddb` must get the same store as
    /// `s3`.
    scheme: &'static str,
    inner: Arc<dyn ObjectStoreProvider>,
    accesses: Arc<Accesses>,
}

impl fmt::Debug for CachingProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl CachingProvider {
    fn bucket_of(&self, url: &Url) -> lance::Result<Url> {
        uri_to_url(&format!("{}://{}", self.scheme, url.authority()))
    }

    /// A manifest may spell a base in another way than lake does.
    fn access_to(&self, url: &Url) -> lance::Result<&Access> {
        let uri = BucketUri { bucket: self.bucket_of(url)?, path: self.extract_path(url)?, records: None };
        Ok(self.accesses.to(&uri.plain()))
    }
}

#[async_trait]
impl ObjectStoreProvider for CachingProvider {
    async fn new_store(&self, url: Url, _: &ObjectStoreParams) -> lance::Result<ObjectStore> {
        let (bucket, name) = (url.authority(), self.calculate_object_store_prefix(&url, None)?);
        let cell = self.access_to(&url)?.bucket(&name);
        let open = || async {
            let opened = self.inner.new_store(self.bucket_of(&url)?, self.access_to(&url)?.params()?).await;
            let mut store = opened.map_err(|error| explain_open_error(error, bucket))?;
            (store.inner, store.store_prefix) = (Arc::new(ExplainingStore::new(store.inner, bucket.to_owned())), name);
            Ok(store)
        };
        cell.get_or_try_init(open).await.cloned()
    }

    /// Lance keeps one client for each of these names.
    fn calculate_object_store_prefix(&self, url: &Url, _: Option<&HashMap<String, String>>) -> lance::Result<String> {
        let access = self.access_to(url)?;
        Ok(self.inner.calculate_object_store_prefix(&self.bucket_of(url)?, access.params()?.storage_options())?
            + &access.prefix)
    }
}
