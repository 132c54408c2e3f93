//! An engine's clients for buckets and for DynamoDB. Each bucket has one client, so its tables share connections and
//! credentials.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use lake_engine::{Error, Result};
use lance_io::object_store::{
    ObjectStore, ObjectStoreParams, ObjectStoreProvider, ObjectStoreRegistry, StorageOptions, StorageOptionsAccessor,
};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use tokio::sync::OnceCell;
use url::Url;

use crate::storage::bucket::{ExplainingStore, explain_open_error};
use crate::storage::dynamodb;
use crate::storage::uri::BucketUri;

/// By default Lance retries a write only three times, and keeps trying an unresponsive store for three minutes.
const RETRIES: [(&str, &str); 2] = [("client_max_retries", "6"), ("client_retry_timeout", "20")];

/// Its `Debug` output omits the fields, because the options may hold credentials.
pub(crate) struct StoreClients {
    /// The registry through which Lance opens a table and its other bases.
    pub(crate) registry: Arc<ObjectStoreRegistry>,
    /// `None` in an engine for local tables only.
    options: Option<HashMap<String, String>>,
    dynamodb: OnceCell<aws_sdk_dynamodb::Client>,
}

impl fmt::Debug for StoreClients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.options.is_some() { "cloud" } else { "local" })
    }
}

impl StoreClients {
    pub(crate) fn new(options: Option<HashMap<String, String>>) -> Self {
        let mut all = HashMap::from(RETRIES.map(|(key, value)| (key.to_owned(), value.to_owned())));
        all.extend(options.clone().unwrap_or_default());
        shut_out_other_variables(&mut all);
        let aws_credentials = own_keys(&all);
        let accessor = Arc::new(StorageOptionsAccessor::with_static_options(all));
        let params = ObjectStoreParams {
            storage_options_accessor: Some(accessor),
            aws_credentials,
            ..ObjectStoreParams::default()
        };
        let registry = ObjectStoreRegistry::default();
        for schemes in [&["s3", "s3+ddb"][..], &["gs"], &["az"]] {
            if let Some(inner) = registry.get_provider(schemes[0]) {
                let buckets = Arc::new(CachingProvider {
                    scheme: schemes[0],
                    inner,
                    params: params.clone(),
                    opened: Mutex::default(),
                });
                schemes.iter().for_each(|scheme| registry.insert(scheme, buckets.clone()));
            }
        }
        Self { registry: Arc::new(registry), options, dynamodb: OnceCell::new() }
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

    pub(crate) async fn bucket(&self, uri: &BucketUri) -> lance::Result<Arc<dyn object_store::ObjectStore>> {
        Ok(self.registry.get_store(uri.bucket.clone(), &ObjectStoreParams::default()).await?.inner.clone())
    }

    pub(crate) async fn dynamodb(&self) -> lance::Result<aws_sdk_dynamodb::Client> {
        self.dynamodb.get_or_try_init(|| dynamodb::connect(self.options.clone().unwrap_or_default())).await.cloned()
    }
}

/// Lance lets an option win over the variable of the same name. But `AWS_ENDPOINT_URL_S3` has another name and outranks an
/// endpoint, so it would send lake to a bucket of the same name on another server.
fn shut_out_other_variables(options: &mut HashMap<String, String>) {
    let for_s3 = StorageOptions(options.clone()).as_s3_options();
    if let Some(endpoint) = for_s3.get(&AmazonS3ConfigKey::S3Endpoint).or(for_s3.get(&AmazonS3ConfigKey::Endpoint)) {
        options.insert(AmazonS3ConfigKey::S3Endpoint.as_ref().to_owned(), endpoint.clone());
    }
}

/// Keys that are given as options, which the process's session token does not belong to.
fn own_keys(options: &HashMap<String, String>) -> Option<AwsCredentialProvider> {
    let mut for_s3 = StorageOptions(options.clone()).as_s3_options();
    let key_id = for_s3.remove(&AmazonS3ConfigKey::AccessKeyId)?;
    let secret_key = for_s3.remove(&AmazonS3ConfigKey::SecretAccessKey)?;
    let token = for_s3.remove(&AmazonS3ConfigKey::Token);
    Some(Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token })))
}

/// Wraps Lance's provider for a scheme, so that each bucket is opened only once.
struct CachingProvider {
    /// Lance's cleanup compares stores by name to learn which blobs are in use, so `s3+ddb` must get the same store as
    /// `s3`.
    scheme: &'static str,
    inner: Arc<dyn ObjectStoreProvider>,
    params: ObjectStoreParams,
    opened: Mutex<HashMap<String, Arc<OnceCell<ObjectStore>>>>,
}

impl fmt::Debug for CachingProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStoreProvider for CachingProvider {
    async fn new_store(&self, url: Url, _: &ObjectStoreParams) -> lance::Result<ObjectStore> {
        let bucket = url.authority().to_owned();
        let cell =
            self.opened.lock().unwrap_or_else(PoisonError::into_inner).entry(bucket.clone()).or_default().clone();
        let open = || async {
            let url = lance_io::object_store::uri_to_url(&format!("{}://{bucket}", self.scheme))?;
            let mut store =
                self.inner.new_store(url, &self.params).await.map_err(|error| explain_open_error(error, &bucket))?;
            store.inner = Arc::new(ExplainingStore::new(store.inner, bucket));
            Ok(store)
        };
        cell.get_or_try_init(open).await.cloned()
    }

    fn calculate_object_store_prefix(&self, url: &Url, _: Option<&HashMap<String, String>>) -> lance::Result<String> {
        self.inner.calculate_object_store_prefix(url, self.params.storage_options())
    }
}
