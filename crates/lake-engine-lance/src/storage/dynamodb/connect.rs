//! Creates a DynamoDB client with the region and the credentials that Lance would use.

use std::collections::HashMap;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::config::{BehaviorVersion, Builder, Credentials, IdentityCache, Region};
use lance_io::object_store::providers::aws::build_aws_credential;
use lance_io::object_store::{ObjectStoreParams, StorageOptions};
use object_store::aws::{AmazonS3ConfigKey, AwsCredentialProvider};

const ATTEMPTS: u32 = 5;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn connect(
    options: HashMap<String, String>,
    keys: Option<AwsCredentialProvider>,
) -> lance::Result<Client> {
    let endpoint = options.get("dynamodb_endpoint").cloned();
    let options = StorageOptions(options);
    let (for_s3, refresh) = (options.as_s3_options(), ObjectStoreParams::default().s3_credentials_refresh_offset);
    let region = for_s3.get(&AmazonS3ConfigKey::Region).cloned();
    let (credentials, region) =
        build_aws_credential(refresh, keys, Some(&for_s3), region, None, options.aws_provider_scheme()?).await?;
    let mut config = Builder::new()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new(region))
        .credentials_provider(FromLance(credentials))
        // Lance's provider has a cache of its own.
        .identity_cache(IdentityCache::no_cache())
        .retry_config(
            RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(Duration::from_millis(200)),
        )
        .timeout_config(
            TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).operation_timeout(TIMEOUT).build(),
        );
    config.set_endpoint_url(endpoint);
    Ok(Client::from_conf(config.build()))
}

struct FromLance(AwsCredentialProvider);

impl std::fmt::Debug for FromLance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Lance's credentials")
    }
}

impl ProvideCredentials for FromLance {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let found = self.0.get_credential().await.map_err(CredentialsError::provider_error)?;
            Ok(Credentials::new(&found.key_id, &found.secret_key, found.token.clone(), None, "lance"))
        })
    }
}
