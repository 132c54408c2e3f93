//! The storage options that a namespace vends for one table. They are never stored or logged.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use lake_engine::wall_clock;
use lance_io::object_store::StorageOptionsProvider;
use lance_io::object_store::storage_options::{EXPIRES_AT_MILLIS_KEY, REFRESH_OFFSET_MILLIS_KEY};
use object_store::aws::AmazonS3ConfigKey;

use super::listed::ListedTable;
use crate::storage::store_options::is_endpoint;

/// Credentials are renewed when a third of their time is left, and at most this many milliseconds before they end.
const EARLIEST_RENEWAL: i64 = 60_000;

/// Lance's name for an option. A server that also serves Iceberg may use its names, such as `s3.access-key-id`.
fn lances_name(key: &str) -> String {
    let key = key.to_ascii_lowercase();
    let Some(rest) = key.strip_prefix("s3.").or(key.strip_prefix("client.")) else { return key };
    match rest {
        "session-token-expires-at-ms" => EXPIRES_AT_MILLIS_KEY.to_owned(),
        rest => rest.replace('-', "_"),
    }
}

/// The options under Lance's names. It fails on a value at which a store's client would panic.
pub(super) fn checked(given: Option<HashMap<String, String>>) -> lance::Result<HashMap<String, String>> {
    let given = given.into_iter().flatten().filter(|(_, value)| !value.is_empty());
    let mut options: HashMap<_, _> = given.map(|(key, value)| (lances_name(&key), value)).collect();
    for (key, value) in &options {
        let is_usable = match key.parse() {
            Ok(AmazonS3ConfigKey::Endpoint | AmazonS3ConfigKey::S3Endpoint) => is_endpoint(value),
            Ok(_) => value.chars().all(|letter| letter == ' ' || letter.is_ascii_graphic()),
            Err(_) => true,
        };
        if !is_usable {
            return Err(lance::Error::io(format!("the namespace gives a `{key}` that cannot be used")));
        }
    }
    // Lance renews a minute ahead, so it would ask again for each request if they last less than that.
    if let Some(end) = options.get(EXPIRES_AT_MILLIS_KEY).and_then(|end| end.parse::<i64>().ok()) {
        let ahead = (end.saturating_sub(wall_clock().timestamp_millis()) / 3).clamp(0, EARLIEST_RENEWAL);
        options.entry(REFRESH_OFFSET_MILLIS_KEY.to_owned()).or_insert(ahead.to_string());
    }
    Ok(options)
}

#[derive(Debug)]
pub(super) struct Renewal(pub(super) Arc<ListedTable>);

#[async_trait]
impl StorageOptionsProvider for Renewal {
    async fn fetch_storage_options(&self) -> lance::Result<Option<HashMap<String, String>>> {
        checked(self.0.describe_again().await?.storage_options).map(Some)
    }

    fn provider_id(&self) -> String {
        self.0.name.to_string()
    }
}
