//! The parameters and bodies that several routes take.

use lake_catalog::{DatasetId, EnvName, EraseAfter, RetentionWindow};
use lake_retention::Consent;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::problem::{Problem, Result};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct InEnvironment {
    /// The environment's name.
    env: String,
}

impl InEnvironment {
    pub(super) fn name(&self) -> Result<EnvName> {
        Ok(self.env.parse()?)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct InDataset {
    /// The environment's name.
    env: String,
    /// The dataset's name within it, with `%2F` for any `/`.
    name: String,
}

impl InDataset {
    pub(super) fn id(&self) -> Result<DatasetId> {
        Ok(DatasetId::new(self.env.parse()?, &self.name)?)
    }
}

/// A parameter that lake does not know may have been meant to hold the change back, so it is refused.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Confirm {
    /// Agrees to a change that starts or shortens expiry, or sets a cold tier.
    confirm: Option<bool>,
}

impl Confirm {
    pub(super) fn consent(&self) -> Consent {
        if self.confirm == Some(true) { Consent::Anything } else { Consent::None }
    }
}

/// A retention window.
#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub(super) struct Window {
    /// Days after which data belongs in the cold tier, from 1 to 3650.
    hot_days: i64,
    /// Days after which rows are deleted, from the hot days to 3650.
    cold_days: i64,
}

impl Window {
    pub(super) fn checked(&self) -> Result<RetentionWindow> {
        Ok(RetentionWindow::new(self.hot_days, self.cold_days)?)
    }
}

/// A policy.
#[derive(Deserialize, ToSchema)]
pub(super) struct NewPolicy {
    #[serde(flatten)]
    pub(super) window: Window,
    /// Sweeps erase a row from every file within so many days of its expiry. Null is off, and no key is no change.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u32>)]
    erase_after_days: Option<Value>,
}

fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

impl NewPolicy {
    pub(super) fn erase_after(&self) -> Result<Option<EraseAfter>> {
        let parse = |days: &Value| if days.is_null() { "off".parse() } else { days.to_string().parse() };
        Ok(self.erase_after_days.as_ref().map(parse).transpose()?)
    }
}

/// A path without its scheme, such as `bucket/path`, would land in the server's working directory.
pub(crate) fn absolute(uri: &str) -> Result<&str> {
    let is_absolute = uri.contains("://") || std::path::Path::new(uri).is_absolute();
    if is_absolute { Ok(uri) } else { Err(Problem::bad("a cold tier is s3://BUCKET/PATH, or a directory's full path")) }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Only {
    /// Only this environment.
    pub(super) environment: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most items on a page, from 1 to 1000. The default is 100.
    limit: Option<u32>,
    /// The `next` of the page before.
    after: Option<String>,
}

impl Paging {
    /// One more than a page, which shows whether there is a next.
    pub(super) fn to_fetch(&self) -> Result<u32> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit + 1),
            limit => Err(Problem::bad(format!("limit must be from 1 to {MAX_LIMIT}, not {limit}"))),
        }
    }

    pub(super) fn after_name(&self) -> Result<&str> {
        let name = self.after.as_deref().unwrap_or_default();
        if name.contains(char::is_control) { Err(self.bad_cursor()) } else { Ok(name) }
    }

    /// For lists that go from the newest to the oldest.
    pub(super) fn before_id(&self) -> Result<u64> {
        self.after.as_deref().map_or(Ok(u64::MAX), str::parse).map_err(|_| self.bad_cursor())
    }

    fn bad_cursor(&self) -> Problem {
        Problem::bad("`after` must be the `next` of the page before")
    }

    /// Cuts what was fetched down to a page, and returns the cursor of the next.
    pub(super) fn cut<T>(&self, items: &mut Vec<T>, key: impl Fn(&T) -> String) -> Option<String> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT) as usize;
        let has_more = items.len() > limit;
        items.truncate(limit);
        items.last().filter(|_| has_more).map(key)
    }
}

/// Reads a JSON object, whatever the request calls its type. No body at all is an empty object.
pub(super) fn body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let object = if bytes.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(bytes) };
    let object = object.map_err(|error| Problem::bad(format!("the body is no JSON object: {error}")))?;
    serde_json::from_value(Value::Object(object)).map_err(|error| Problem::bad(format!("the body is wrong: {error}")))
}
