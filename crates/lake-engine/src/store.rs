//! Places that are reached with options and credentials of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Location, Result, TableEngine};

/// How to reach everything under a prefix. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Store {
    /// What errors call it.
    pub name: String,
    /// A URI. Of the stores whose prefix covers a location, the one with the longest applies.
    pub prefix: String,
    /// The engine's storage options, such as an endpoint.
    pub options: BTreeMap<String, String>,
    /// More options, each with the name of the variable that holds its value.
    pub options_from_env: BTreeMap<String, String>,
    /// The profile that gives its credentials.
    pub profile: Option<String>,
}

/// Whether `uri` is at or under `prefix`, in whatever way it is reached.
pub fn is_under(prefix: &str, uri: &str) -> bool {
    let place = Location::new(uri).place();
    place.strip_prefix(prefix.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether `uri` is the URL of a REST namespace, or of something in one: the server's URL, then `//` and the name.
pub fn is_in_a_namespace(uri: &str) -> bool {
    uri.split_once("://")
        .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)))
}

/// Reaches each [`Store`] in its own way.
#[async_trait]
pub trait Stores: Send + Sync {
    /// The one spelling of the store's prefix. It connects to nothing.
    ///
    /// It fails with [`Error::BadOption`](crate::Error::BadOption) if an option is unknown, or is a secret. That error
    /// never has an option's value.
    fn check_store(&self, store: &Store) -> Result<Location>;

    /// An engine like this one, with these stores and no others.
    ///
    /// If a store lacks one of its variables, each call under its prefix fails. It must never use other credentials there.
    fn with_stores(&self, stores: Vec<Store>) -> Arc<dyn TableEngine>;

    /// Lists, writes, reads and deletes under the prefix. An error names each of those that failed.
    async fn probe_store(&self, prefix: &Location) -> Result<()>;
}
