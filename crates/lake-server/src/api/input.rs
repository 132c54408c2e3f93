//! The parameters and bodies that several routes take.

use lake_catalog::{DatasetId, EnvName, PolicyChange, RetentionWindow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::agreement::Agreement;
use crate::problem::{Problem, Result};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct EnvironmentPath {
    /// The environment's name.
    env: String,
}

impl EnvironmentPath {
    pub(super) fn name(&self) -> Result<EnvName> {
        Ok(self.env.parse()?)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct DatasetPath {
    /// The environment's name.
    env: String,
    /// The dataset's name within it, with `%2F` for any `/`.
    name: String,
}

impl DatasetPath {
    pub(super) fn id(&self) -> Result<DatasetId> {
        Ok(DatasetId::new(self.env.parse()?, &self.name)?)
    }
}

/// Unknown parameters are refused, because one such as `dry_run` may have been meant to prevent the change.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Confirm {
    /// Agrees to whatever the change deletes or moves.
    pub(super) confirm: Option<bool>,
    /// The `answer` of a 409. It agrees only to what that problem showed, and asks again if that has changed.
    pub(super) answer: Option<String>,
}

impl Confirm {
    pub(super) fn agreement(&self) -> Agreement {
        match (&self.answer, self.confirm) {
            (Some(answer), _) => Agreement::To(answer.clone()),
            (None, Some(true)) => Agreement::Anything,
            _ => Agreement::None,
        }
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

/// Parts of a policy. What is left out stays as it is, inherited or not.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPolicy {
    /// Days after which data belongs in the cold tier, from 1 to the cold days. It needs `cold_days` or `keep_days`.
    hot_days: Option<i64>,
    /// Days after which rows are deleted, from 1 to 3650. It needs `hot_days`.
    cold_days: Option<i64>,
    /// The cold days, on their own. The hot days follow them down.
    keep_days: Option<i64>,
    /// Sweeps erase a row from every file within this many days of its expiry. Null turns erasure off.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u32>)]
    erase_after_days: Option<Value>,
    /// The most bytes that each table's live rows may take. Null takes the cap away.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    max_bytes: Option<Option<u64>>,
    /// A table that has had no write for this many days loses its rows, and is then removed. Null turns that off.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u32>)]
    drop_when_idle_days: Option<Option<i64>>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

impl NewPolicy {
    /// The other keys of the route's own answers.
    pub(super) const READ_ONLY: &[&str] = &[
        "policy",
        "source",
        "hot_source",
        "erase_source",
        "max_bytes_source",
        "is_default",
        "bounds",
        "cold_tier",
        "warnings",
        "notices",
        "attached",
        "overrides",
        "newly_erased",
        "cleared",
        "detached",
    ];

    pub(super) fn checked(&self) -> Result<PolicyChange> {
        let parse = |days: &Value| if days.is_null() { "off".parse() } else { days.to_string().parse() };
        self.max_bytes.flatten().map(|bytes| lake_retention::parse::cap(&bytes.to_string())).transpose().map_err(
            |_| Problem::bad_request("`max_bytes` is a number of bytes, and under 100,000 it would empty a table"),
        )?;
        let mut change = PolicyChange::default();
        (change.hot_days, change.cold_days) = (self.hot_days, self.cold_days.or(self.keep_days));
        (change.erase_after, change.max_bytes) =
            (self.erase_after_days.as_ref().map(parse).transpose()?, self.max_bytes);
        change.idle_days = self.drop_when_idle_days;
        let problem = match (self.hot_days, self.cold_days, self.keep_days) {
            (_, Some(_), Some(_)) => "give `cold_days` or `keep_days`, not both",
            (None, Some(_), _) => "missing field `hot_days`; `keep_days` sets the cold days alone",
            (Some(_), None, None) => "missing field `cold_days`",
            _ if change == PolicyChange::default() => {
                "missing field `hot_days`, `keep_days`, `erase_after_days` or `max_bytes`"
            }
            _ => return Ok(change.check().map(|()| change)?),
        };
        Err(Problem::bad_request(format!("the body is invalid: {problem}")))
    }
}

/// Refuses a relative path. `bucket/path`, with its scheme forgotten, would resolve in the server's working directory.
pub(crate) fn absolute(uri: &str) -> Result<&str> {
    let is_absolute = uri.contains("://") || std::path::Path::new(uri).is_absolute();
    if is_absolute {
        Ok(uri)
    } else {
        Err(Problem::bad_request("a cold tier must be s3://BUCKET/PATH or a directory's full path"))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct EnvironmentFilter {
    /// Only this environment.
    pub(super) environment: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The maximum number of items on a page, from 1 to 1000. The default is 100.
    limit: Option<u32>,
    /// The `next` value of the previous page.
    after: Option<String>,
}

impl Paging {
    /// One item more than the page size. The extra item shows whether there is a next page.
    pub(super) fn fetch_limit(&self) -> Result<u32> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit + 1),
            limit => Err(Problem::bad_request(format!("limit must be from 1 to {MAX_LIMIT}, not {limit}"))),
        }
    }

    pub(super) fn after_name(&self) -> Result<&str> {
        let name = self.after.as_deref().unwrap_or_default();
        if name.contains(char::is_control) { Err(self.bad_cursor()) } else { Ok(name) }
    }

    /// The cursor of a list that is ordered newest first.
    pub(super) fn before_id(&self) -> Result<u64> {
        self.after.as_deref().map_or(Ok(u64::MAX), str::parse).map_err(|_| self.bad_cursor())
    }

    /// The cursor of a list that is paged by position.
    pub(super) fn offset(&self) -> Result<u32> {
        self.after.as_deref().map_or(Ok(0), str::parse).map_err(|_| self.bad_cursor())
    }

    fn bad_cursor(&self) -> Problem {
        Problem::bad_request("`after` must be the `next` value of the previous page")
    }

    /// Truncates the fetched items to one page, and returns the cursor of the next page.
    pub(super) fn truncate<T>(&self, items: &mut Vec<T>, key: impl Fn(&T) -> String) -> Option<String> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT) as usize;
        let has_more = items.len() > limit;
        items.truncate(limit);
        items.last().filter(|_| has_more).map(key)
    }
}

/// Reads a JSON object, whatever the request's content type. An empty body counts as an empty object.
pub(super) fn body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    body_without(bytes, &[])
}

/// Like [`body`], but it ignores some keys, so that a route's own answer can be sent back to it.
pub(super) fn body_without<T: DeserializeOwned>(bytes: &[u8], read_only: &[&str]) -> Result<T> {
    let object = if bytes.is_empty() { Ok(Map::new()) } else { serde_json::from_slice(bytes) };
    let mut object = object.map_err(|error| Problem::bad_request(format!("the body is not a JSON object: {error}")))?;
    object.retain(|key, _| !read_only.contains(&key.as_str()));
    serde_json::from_value(Value::Object(object))
        .map_err(|error| Problem::bad_request(format!("the body is invalid: {error}")))
}
