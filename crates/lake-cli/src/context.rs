//! Reads the environment variables, once and before anything is opened, and wires the libraries together.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use directories::ProjectDirs;
use lake_catalog::{Catalog, CatalogUrl};
use lake_engine::{TableEngine, is_in_a_namespace};
use lake_engine_lance::{LanceEngine, LanceMaintenancePolicy, is_endpoint};
use lake_retention::{Alerts, Retention};
use tokio::sync::OnceCell;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result};
use crate::parse;

const RETAIN_VERSIONS: &str = "LAKE_LANCE_RETAIN_VERSIONS";
const STORAGE_OPTIONS: &str = "LAKE_STORAGE_OPTIONS";
const NAMESPACE_HEADERS: &str = "LAKE_NAMESPACE_HEADERS";
const S3_ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"];
pub(crate) const CATALOG_FILE: &str = "catalog.db";

#[derive(Clone, Copy)]
pub(crate) struct Logging {
    pub(crate) verbosity: u8,
    /// Drops other libraries' lines, whatever `LAKE_LOG` says. They can show the values of an index lookup.
    pub(crate) only_lake: bool,
}

pub(crate) struct Context {
    pub(crate) engine: Arc<dyn TableEngine>,
    /// For the demo, which must reach no bucket.
    pub(crate) local_engine: Arc<dyn TableEngine>,
    pub(crate) maintenance_policy: LanceMaintenancePolicy,
    /// From `LAKE_GRACE`.
    pub(crate) grace: Option<Duration>,
    /// From `LAKE_WEBHOOK_URL` and `LAKE_PING_URL`.
    pub(crate) alerts: Alerts,
    /// None on a platform with no data directory, where only commands that need no catalog work.
    pub(crate) catalog_url: Option<CatalogUrl>,
    /// The file that holds the catalog unless `LAKE_CATALOG_URL` is set.
    pub(crate) home_catalog: Option<PathBuf>,
    retention: OnceCell<Retention>,
}

impl Context {
    /// Validates all configuration. It opens and creates nothing.
    pub(crate) fn open(logging: Logging, delete_rate: Option<NonZeroU32>) -> Result<Self> {
        let maintenance_policy = lance_maintenance_policy_from_env()?;
        let grace = variable("LAKE_GRACE", parse::duration)?;
        let home = variable("LAKE_HOME", |path| Ok(PathBuf::from(path)))?
            .or_else(|| ProjectDirs::from("", "", "lake").map(|directories| directories.data_dir().to_owned()));
        let home_catalog = home.map(|home| home.join(CATALOG_FILE));
        let catalog_url = catalog_url_from_env()?.or(home_catalog.clone().map(CatalogUrl::sqlite));
        let alerts = alerts_from_env()?;
        start_logging(logging)?;
        let endpoint =
            endpoint_from_env("DYNAMODB_ENDPOINT")?.map(|endpoint| ("dynamodb_endpoint".to_owned(), endpoint));
        for name in S3_ENDPOINTS {
            endpoint_from_env(name)?;
        }
        let storage_options = endpoint.into_iter().chain(storage_options_from_env()?).collect();
        let mut cloud = LanceEngine::cloud(storage_options)
            .with_namespace_options(namespace_options_from_env()?)
            .with_variables(|name| env::var(name).ok())
            .with_maintenance_policy(maintenance_policy);
        if let Some(rate) = delete_rate {
            cloud = cloud.with_delete_rate(rate);
        }
        let local_engine = Arc::new(LanceEngine::local().with_maintenance_policy(maintenance_policy));
        Ok(Self {
            engine: Arc::new(cloud),
            local_engine,
            maintenance_policy,
            grace,
            alerts,
            catalog_url,
            home_catalog,
            retention: OnceCell::new(),
        })
    }

    /// For a command that needs no catalog: if there is one, its stores apply to a URI in a bucket.
    ///
    /// They do not if the caller's options say where it is or who signs, or are `{}`, as the packages' do for a connection.
    pub(crate) async fn with_the_store_of(mut self, path: Option<&str>) -> Result<Self> {
        let is_in_a_bucket = path.is_some_and(|path| path.contains("://") && !path.starts_with("file:"));
        let (options, words) = (storage_options_from_env()?, ["endpoint", "access_key", "account", "token"]);
        let are_the_callers = options.keys().any(|key| words.iter().any(|word| key.to_lowercase().contains(word)))
            || options.is_empty() && env::var_os(STORAGE_OPTIONS).is_some();
        // The packages give the headers of a namespace's connection.
        let are_the_callers =
            are_the_callers || path.is_some_and(is_in_a_namespace) && env::var_os(NAMESPACE_HEADERS).is_some();
        if is_in_a_bucket
            && !are_the_callers
            && let Some(retention) = self.existing_retention().await?
        {
            self.engine = retention.engine();
        }
        Ok(self)
    }

    /// Opens the catalog on first use.
    pub(crate) async fn retention(&self) -> Result<&Retention> {
        self.retention.get_or_try_init(|| self.open_retention()).await
    }

    /// The catalog if there is one already. It creates none.
    pub(crate) async fn existing_retention(&self) -> Result<Option<&Retention>> {
        match self.catalog_url.as_ref().filter(|url| url.path().is_none_or(Path::exists)) {
            Some(_) => self.retention().await.map(Some),
            None => Ok(None),
        }
    }

    /// Opens the catalog with connections of its own.
    pub(crate) async fn open_retention(&self) -> Result<Retention> {
        let no_home = || Failure::usage("this user has no data directory").hint("set LAKE_HOME to a directory");
        retention_at(self.catalog_url.as_ref().ok_or_else(no_home)?, self.engine.clone()).await
    }

    pub(crate) async fn close(&self) {
        if let Some(retention) = self.retention.get() {
            retention.catalog().close().await;
        }
    }
}

pub(crate) async fn retention_at(url: &CatalogUrl, engine: Arc<dyn TableEngine>) -> Result<Retention> {
    let actor = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    let retention = Retention::new(engine, Catalog::open(url).await?, actor);
    retention.reload_stores().await?;
    Ok(retention)
}

fn lance_maintenance_policy_from_env() -> Result<LanceMaintenancePolicy> {
    lance_maintenance_policy_from_value(env::var_os(RETAIN_VERSIONS).as_deref())
}

fn lance_maintenance_policy_from_value(value: Option<&OsStr>) -> Result<LanceMaintenancePolicy> {
    let Some(value) = value else {
        return Ok(LanceMaintenancePolicy::default());
    };
    let count = value.to_str().and_then(|text| text.parse().ok());
    count.and_then(|count| LanceMaintenancePolicy::try_new(count).ok()).ok_or_else(|| {
        let (max, default) =
            (LanceMaintenancePolicy::MAX_RETAINED_VERSIONS, LanceMaintenancePolicy::DEFAULT_RETAINED_VERSIONS);
        Failure::usage(format!("{RETAIN_VERSIONS} is {value:?}, but must be a whole number from 1 to {max}"))
            .hint(format!("correct it, or unset it to keep {default} versions"))
    })
}

/// Unlike other variables, its value is not repeated in an error, since it may hold a password.
fn catalog_url_from_env() -> Result<Option<CatalogUrl>> {
    let parse = |url: OsString| {
        url.to_string_lossy().parse().map_err(|error| {
            Failure::usage(format!("LAKE_CATALOG_URL cannot be used: {error}"))
                .hint("correct it, or unset it to keep the catalog in LAKE_HOME")
        })
    };
    env::var_os("LAKE_CATALOG_URL").map(parse).transpose()
}

/// An empty variable counts as unset, since that is what a CI system gives for a secret that it withholds. The error omits
/// the value, which is a secret.
fn alerts_from_env() -> Result<Alerts> {
    let mut alerts = Alerts::default();
    for (name, set) in
        [("LAKE_WEBHOOK_URL", Alerts::set_webhook as fn(&mut Alerts, &str) -> _), ("LAKE_PING_URL", Alerts::set_ping)]
    {
        if let Some(url) = env::var_os(name).filter(|url| !url.is_empty()) {
            let refuse =
                |error| Failure::usage(format!("{name} cannot be used: {error}")).hint("correct it, or unset it");
            set(&mut alerts, &url.to_string_lossy()).map_err(refuse)?;
        }
    }
    Ok(alerts)
}

/// The errors omit the values, which may be secrets.
fn storage_options_from_env() -> Result<HashMap<String, String>> {
    let Some(value) = env::var_os(STORAGE_OPTIONS) else { return Ok(HashMap::new()) };
    let refuse = |rule: &str| Failure::usage(format!("{STORAGE_OPTIONS} {rule}")).hint("correct it, or unset it");
    let options: HashMap<String, String> = serde_json::from_slice(value.as_encoded_bytes())
        .map_err(|_| refuse(r#"must be a JSON object whose values are text, such as {"region": "eu-west-1"}"#))?;
    let names_an_endpoint = |key: &str| {
        let key = key.to_ascii_lowercase();
        matches!(key.trim_start_matches("aws_"), "endpoint" | "endpoint_url" | "endpoint_url_s3" | "dynamodb_endpoint")
    };
    match options.iter().find(|(key, value)| names_an_endpoint(key) && !is_endpoint(value)) {
        Some((key, _)) => {
            Err(refuse(&format!("has a `{key}` that is not https://HOST or http://HOST:PORT with no credentials")))
        }
        None => Ok(options),
    }
}

/// An empty variable counts as unset. The error omits the values, which are secrets.
fn namespace_options_from_env() -> Result<HashMap<String, String>> {
    let text = |name| {
        env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
    };
    let headers =
        text(NAMESPACE_HEADERS).map(|json| serde_json::from_str::<HashMap<String, String>>(&json)).transpose();
    let headers = headers.map_err(|_| {
        Failure::usage(format!(
            r#"{NAMESPACE_HEADERS} must be a JSON object whose values are text, such as {{"x-api-key": "…"}}"#
        ))
        .hint("correct it, or unset it")
    })?;
    let headers = headers.into_iter().flatten().map(|(name, value)| (format!("header.{name}"), value));
    Ok(headers.chain(text("LAKE_NAMESPACE_TOKEN").map(|token| ("token".to_owned(), token))).collect())
}

/// The error omits the value, which may hold a password.
fn endpoint_from_env(name: &str) -> Result<Option<String>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let refuse = || {
        Failure::usage(format!("{name} must be https://HOST or http://HOST:PORT, with no credentials"))
            .hint("correct it, or unset it to use AWS")
    };
    value.to_str().filter(|text| is_endpoint(text)).map(|text| Some(text.to_owned())).ok_or_else(refuse)
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let Some(value) = env::var_os(name) else {
        return Ok(None);
    };
    let text =
        value.to_str().filter(|text| !text.is_empty()).ok_or_else(|| "it must be UTF-8 and not empty".to_owned());
    let refuse = |rule| Failure::usage(format!("{name} is {value:?}, but {rule}")).hint("correct it, or unset it");
    text.and_then(parse).map(Some).map_err(refuse)
}

fn start_logging(Logging { verbosity, only_lake }: Logging) -> Result<()> {
    let parse = |filter: &str| EnvFilter::try_new(filter).map_err(|error| format!("it is not a log filter ({error})"));
    let filter = variable("LAKE_LOG", parse)?.unwrap_or_else(|| {
        EnvFilter::new(["lake=warn", "lake=info", "warn,lake=debug"][usize::from(verbosity).min(2)])
    });
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .finish()
        .with(filter_fn(move |line| !only_lake || line.target().starts_with("lake")))
        .init();
    Ok(())
}
