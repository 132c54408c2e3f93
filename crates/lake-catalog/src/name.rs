//! The names of environments and datasets, validated when they are parsed.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::{Error, Result};

const MAX_CHARS: usize = 255;

/// An environment's name, which is its id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
pub struct EnvName(pub(crate) String);

/// `ENV/NAME`. The name may have further slashes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatasetId {
    pub(crate) environment: EnvName,
    pub(crate) name: String,
}

/// `ENV` or `ENV/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// An environment.
    Environment(EnvName),
    /// One dataset.
    Dataset(DatasetId),
}

pub(crate) fn check(what: &str, name: &str) -> Result<()> {
    let rule = if name.is_empty() {
        "it is empty".to_owned()
    } else if name.chars().count() > MAX_CHARS {
        format!("it has more than {MAX_CHARS} characters")
    } else if name.contains(char::is_control) {
        "it has a control character".to_owned()
    } else if name.trim() != name {
        "it starts or ends with a space".to_owned()
    } else if matches!(name, "." | "..") {
        "a URL cannot carry it; choose another".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::Invalid { message: format!("{name:?} cannot name {what}: {rule}") })
}

impl EnvName {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of the environment's own policy record.
    pub fn policy_name(&self) -> String {
        format!("__env:{self}")
    }
}

impl FromStr for EnvName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        check("an environment", name)?;
        if name.contains('/') {
            return Err(Error::Invalid { message: format!("{name:?} cannot name an environment: it has a `/`") });
        }
        Ok(Self(name.to_owned()))
    }
}

impl DatasetId {
    /// The dataset called `name` in `environment`.
    pub fn new(environment: EnvName, name: &str) -> Result<Self> {
        check("a dataset", name)?;
        Ok(Self { environment, name: name.to_owned() })
    }

    /// Its environment.
    pub fn environment(&self) -> &EnvName {
        &self.environment
    }

    /// Its name within the environment.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for DatasetId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = || Error::Invalid { message: format!("{text:?} cannot name a dataset: write it as ENV/NAME") };
        let (environment, name) = text.split_once('/').ok_or_else(refuse)?;
        Self::new(environment.parse()?, name)
    }
}

impl Target {
    /// The dataset's name within its environment, if the target is a dataset.
    pub(crate) fn name(&self) -> Option<&str> {
        if let Self::Dataset(id) = self { Some(id.name()) } else { None }
    }

    /// The prefix of the target's actions in the audit log.
    pub(crate) fn kind(&self) -> &'static str {
        if matches!(self, Self::Dataset(_)) { "dataset" } else { "environment" }
    }

    /// The environment itself, or the one that the dataset is in.
    pub fn environment(&self) -> &EnvName {
        match self {
            Self::Environment(name) => name,
            Self::Dataset(id) => &id.environment,
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('/') { text.parse().map(Self::Dataset) } else { text.parse().map(Self::Environment) }
    }
}

impl fmt::Display for EnvName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for DatasetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.environment, self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Environment(name) => name.fmt(f),
            Self::Dataset(id) => id.fmt(f),
        }
    }
}

impl PartialSchema for DatasetId {
    fn schema() -> RefOr<Schema> {
        String::schema()
    }
}

impl ToSchema for DatasetId {}

impl Serialize for DatasetId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
