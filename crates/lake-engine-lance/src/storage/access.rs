//! The options and the credentials with which each place is reached: those of its store, or else the process's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use aws_config::profile::ProfileFileCredentialsProvider;
use lake_engine::{Store, is_under};
use lance_io::object_store::providers::aws::AwsCredentialAdapter;
use lance_io::object_store::{
    ObjectStore, ObjectStoreParams, StorageOptions, StorageOptionsAccessor, StorageOptionsProvider,
};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use tokio::sync::OnceCell;

use super::dynamodb;
use super::store_options::{Variables, is_a_secret, resolve};

/// By default Lance retries a write only three times, and keeps trying an unresponsive store for three minutes.
const RETRIES: [(&str, &str); 2] = [("client_max_retries", "6"), ("client_retry_timeout", "20")];
const DYNAMODB_ENDPOINT: &str = "dynamodb_endpoint";

/// One way to reach buckets. It has no `Debug`, because the options may hold credentials.
pub(super) struct Access {
    /// Its store's, or empty.
    pub(super) prefix: String,
    /// Or why this process cannot use the store.
    params: Result<ObjectStoreParams, String>,
    dynamodb: OnceCell<aws_sdk_dynamodb::Client>,
    /// Its client for each bucket.
    buckets: Mutex<HashMap<String, Arc<OnceCell<ObjectStore>>>>,
}

impl Access {
    fn new(prefix: &str, options: Result<HashMap<String, String>, String>, profile: Option<&str>) -> Self {
        let params = options.map(|given| {
            let mut options = HashMap::from(RETRIES.map(|(key, value)| (key.to_owned(), value.to_owned())));
            options.extend(given);
            shut_out_other_variables(&mut options);
            ObjectStoreParams {
                aws_credentials: profile.map(keys_of_profile).or_else(|| own_keys(&options)),
                storage_options_accessor: Some(Arc::new(StorageOptionsAccessor::with_static_options(options))),
                ..ObjectStoreParams::default()
            }
        });
        Self { prefix: prefix.to_owned(), params, dynamodb: OnceCell::new(), buckets: Mutex::default() }
    }

    /// This access with a namespace's options over its own. Credentials among those replace all of its own.
    fn with_vended(
        &self,
        prefix: &str,
        vended: HashMap<String, String>,
        renewal: Arc<dyn StorageOptionsProvider>,
    ) -> Self {
        let has_credentials = vended.keys().any(|key| is_a_secret(key));
        let is_replaced = |own: &str| {
            let is_its_spelling =
                |key: &String| setting_of(key).is_some_and(|setting| Some(setting) == setting_of(own));
            has_credentials && is_a_secret(own) || vended.keys().any(is_its_spelling)
        };
        let params = self.params.clone().map(|own| {
            let mut options = own.storage_options().cloned().unwrap_or_default();
            options.retain(|key, _| !is_replaced(key));
            options.extend(vended.clone());
            shut_out_other_variables(&mut options);
            let (aws_credentials, accessor) = match has_credentials {
                true => (None, StorageOptionsAccessor::with_initial_and_provider(options, renewal)),
                false => (own.aws_credentials.clone(), StorageOptionsAccessor::with_static_options(options)),
            };
            ObjectStoreParams { aws_credentials, storage_options_accessor: Some(Arc::new(accessor)), ..own }
        });
        Self { prefix: prefix.to_owned(), params, dynamodb: OnceCell::new(), buckets: Mutex::default() }
    }

    pub(super) fn bucket(&self, name: &str) -> Arc<OnceCell<ObjectStore>> {
        self.buckets.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default().clone()
    }

    pub(super) fn params(&self) -> lance::Result<&ObjectStoreParams> {
        self.params.as_ref().map_err(|reason| lance::Error::io(reason.clone()))
    }

    pub(super) async fn dynamodb(&self) -> lance::Result<aws_sdk_dynamodb::Client> {
        let params = self.params()?;
        let options = params.storage_options().cloned().unwrap_or_default();
        self.dynamodb.get_or_try_init(|| dynamodb::connect(options, params.aws_credentials.clone())).await.cloned()
    }
}

pub(super) struct Accesses {
    of_process: Arc<Access>,
    /// The first that covers a place applies.
    of_stores: Vec<Arc<Access>>,
}

impl Accesses {
    pub(super) fn new(options: &HashMap<String, String>, stores: &[Store], variables: Variables) -> Self {
        let of_store = |store: &Store| {
            let own = resolve(store, variables).map(|own| {
                let inherited =
                    options.get_key_value(DYNAMODB_ENDPOINT).map(|(key, value)| (key.clone(), value.clone()));
                inherited.into_iter().chain(own).collect()
            });
            Arc::new(Access::new(&store.prefix, own, store.profile.as_deref()))
        };
        let mut of_stores: Vec<_> = stores.iter().map(of_store).collect();
        of_stores.sort_by_key(|access| std::cmp::Reverse(access.prefix.len()));
        Self { of_process: Arc::new(Access::new("", Ok(options.clone()), None)), of_stores }
    }

    /// The same, except for the table at `uri`.
    pub(super) fn with_vended(
        &self,
        uri: &str,
        vended: HashMap<String, String>,
        renewal: Arc<dyn StorageOptionsProvider>,
    ) -> Self {
        let own = Arc::new(self.to(uri).with_vended(uri, vended, renewal));
        Self { of_process: self.of_process.clone(), of_stores: [&[own][..], &self.of_stores].concat() }
    }

    /// `uri` is in its canonical spelling.
    pub(super) fn to(&self, uri: &str) -> &Access {
        self.of_stores.iter().find(|access| is_under(&access.prefix, uri)).unwrap_or(&self.of_process)
    }
}

/// What an option of S3 sets, in whichever spelling.
fn setting_of(key: &str) -> Option<AmazonS3ConfigKey> {
    let setting = key.to_ascii_lowercase().parse().ok()?;
    Some(if setting == AmazonS3ConfigKey::S3Endpoint { AmazonS3ConfigKey::Endpoint } else { setting })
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

/// Unlike the standard chain, this asks nothing else if the profile fails.
fn keys_of_profile(name: &str) -> AwsCredentialProvider {
    let provider = Arc::new(ProfileFileCredentialsProvider::builder().profile_name(name).build());
    Arc::new(AwsCredentialAdapter::new(provider, ObjectStoreParams::default().s3_credentials_refresh_offset))
}
