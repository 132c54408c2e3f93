//! Retention policies, and how a dataset inherits one from its environment.

use std::str::FromStr;

use serde::Serialize;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::database::row::Columns;
use crate::{DatasetId, EnvName, Error, Limit, OwnPolicy, Result, Target, View};

/// How long rows stay hot, and how long they live. It is always within bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct RetentionWindow {
    hot_days: u32,
    cold_days: u32,
}

impl RetentionWindow {
    /// The minimum of both the hot days and the cold days.
    pub const MIN_DAYS: u32 = 1;
    /// The maximum of both the hot days and the cold days.
    pub const MAX_DAYS: u32 = 3650;

    /// A window, if both counts are in bounds and rows live at least as long as they are hot.
    pub fn new(hot_days: i64, cold_days: i64) -> Result<Self> {
        let window =
            Self { hot_days: Self::bounded("hot_days", hot_days)?, cold_days: Self::bounded("cold_days", cold_days)? };
        if cold_days < hot_days {
            let message = format!("cold_days ({cold_days}) must be at least hot_days ({hot_days})");
            return Err(Error::Invalid { message });
        }
        Ok(window)
    }

    /// `days`, if they are within bounds. An error calls them `what`.
    pub fn bounded(what: &str, days: i64) -> Result<u32> {
        let (min, max) = (Self::MIN_DAYS, Self::MAX_DAYS);
        let message = format!("{what} must be from {min} to {max}, not {days}");
        u32::try_from(days).ok().filter(|days| (min..=max).contains(days)).ok_or(Error::Invalid { message })
    }

    /// Data older than this belongs in the cold tier.
    pub fn hot_days(&self) -> u32 {
        self.hot_days
    }

    /// Rows older than this are deleted.
    pub fn cold_days(&self) -> u32 {
        self.cold_days
    }
}

impl Default for RetentionWindow {
    fn default() -> Self {
        Self { hot_days: 7, cold_days: 90 }
    }
}

/// The days within which sweeps erase an expired row from every file, or that they do not erase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EraseAfter(pub(crate) Option<u32>);

impl EraseAfter {
    /// No erasure.
    pub const OFF: Self = Self(None);
}

impl FromStr for EraseAfter {
    type Err = Error;

    /// A number of days such as `30` or `30d`, or `off`.
    fn from_str(text: &str) -> Result<Self> {
        let max = RetentionWindow::MAX_DAYS;
        let refuse =
            || Error::Invalid { message: format!("erase_after_days must be from 0 to {max}, or off, not {text}") };
        let days =
            || text.strip_suffix('d').unwrap_or(text).parse().ok().filter(|days| *days <= max).ok_or_else(refuse);
        (text != "off").then(days).transpose().map(Self)
    }
}

/// Where an effective policy comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PolicySource {
    /// Nothing is set.
    Default,
    /// The environment's policy record.
    Environment,
    /// The dataset's override.
    Dataset,
}

/// The policy in effect. The cold days, the hot days, erasure, the cap and the idle days are each inherited on their
/// own: from the dataset's override, else its environment's record, else the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Policy {
    /// The name of the record that the cold days come from. The defaults have none.
    #[serde(rename = "policy")]
    pub name: Option<String>,
    /// Where the cold days come from.
    pub source: PolicySource,
    /// The hot days and the cold days.
    #[serde(flatten)]
    pub window: RetentionWindow,
    /// Where the hot days come from, if that is not `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot_source: Option<PolicySource>,
    /// Sweeps erase an expired row from every file within this many days. If it is not set, they do not erase.
    pub erase_after_days: Option<u32>,
    /// Where `erase_after_days` comes from, if that is not `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase_source: Option<PolicySource>,
    /// The cap: the most bytes that a table's live rows may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
    /// Where the cap comes from, or its absence, if that is not `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes_source: Option<PolicySource>,
    /// A table that no other program has changed for this many days loses its rows, and is then removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_when_idle_days: Option<u32>,
    /// What the environment or the dataset sets itself.
    #[serde(skip)]
    pub own: OwnPolicy,
}

/// The days that one record sets. The others are inherited.
#[derive(Clone, Copy, Default)]
pub(crate) struct OwnDays {
    pub(crate) hot: Option<u32>,
    pub(crate) cold: Option<u32>,
}

impl OwnDays {
    /// From the columns of `datasets`.
    pub(crate) fn of_dataset(row: &AnyRow) -> Result<Self> {
        let own = |days, inherits| if row.flag(inherits)? { Ok(None) } else { row.days(days) };
        Ok(Self { hot: own("hot_days", "inherits_hot")?, cold: own("cold_days", "inherits_cold")? })
    }

    /// From the [`environment_policy`] columns. The cold days are set exactly if the environment has a record.
    pub(crate) fn of_environment(row: &AnyRow) -> Result<Self> {
        let hot = if row.size("env_inherits_hot")? == Some(1) { None } else { row.days("env_hot")? };
        Ok(Self { hot, cold: row.days("env_cold")? })
    }

    /// The hot days follow the cold days down.
    fn over(self, inherited: RetentionWindow) -> RetentionWindow {
        let cold_days = self.cold.unwrap_or(inherited.cold_days);
        RetentionWindow { hot_days: self.hot.unwrap_or(inherited.hot_days).min(cold_days), cold_days }
    }
}

/// The columns of `environment_policies p` that [`Policy::of_environment`] reads.
macro_rules! environment_policy {
    () => {
        "p.hot_days AS env_hot, p.cold_days AS env_cold, p.inherits_hot AS env_inherits_hot, p.max_bytes AS env_max_bytes,
         p.erase_after_days AS env_erase, p.idle_days AS env_idle_days"
    };
}
pub(crate) use environment_policy;

impl Policy {
    pub(crate) fn of_environment(name: &EnvName, row: &AnyRow) -> Result<Self> {
        let (own, erase_after_days) = (OwnDays::of_environment(row)?, row.days("env_erase")?);
        let (max_bytes, idle_days) = (row.size("env_max_bytes")?, row.days("env_idle_days")?);
        Ok(Self {
            name: own.cold.map(|_| name.policy_name()),
            source: if own.cold.is_some() { PolicySource::Environment } else { PolicySource::Default },
            window: own.over(RetentionWindow::default()),
            hot_source: None,
            erase_after_days,
            erase_source: None,
            max_bytes,
            max_bytes_source: None,
            drop_when_idle_days: idle_days,
            own: OwnPolicy {
                hot_days: own.hot,
                cold_days: own.cold,
                erase_after_days: erase_after_days.map(Limit::At),
                max_bytes: max_bytes.map(Limit::At),
                idle_days: idle_days.map(Limit::At),
            },
        })
    }

    /// The row also has its environment's policy.
    pub(crate) fn of_dataset(id: &DatasetId, row: &AnyRow) -> Result<Self> {
        let (days, erase_after_days) = (OwnDays::of_dataset(row)?, row.days("erase_after_days")?);
        let own = OwnPolicy {
            hot_days: days.hot,
            cold_days: days.cold,
            erase_after_days: row.flag("has_own_erasure")?.then_some(Limit::of(erase_after_days)),
            max_bytes: row.flag("has_own_cap")?.then_some(Limit::of(row.size("max_bytes")?)),
            idle_days: row.flag("has_own_idle_days")?.then_some(Limit::of(row.days("idle_days")?)),
        };
        Ok(Self::of_environment(&id.environment, row)?.overridden(id, own))
    }

    /// This policy of an environment, for one of its datasets that sets `own`.
    pub(crate) fn overridden(mut self, id: &DatasetId, own: OwnPolicy) -> Self {
        let inherited = self.source;
        self.window = OwnDays { hot: own.hot_days, cold: own.cold_days }.over(self.window);
        if own.cold_days.is_some() {
            (self.name, self.source) = (Some(format!("__dataset:{id}")), PolicySource::Dataset);
        }
        self.erase_after_days = own.erase_after_days.map_or(self.erase_after_days, Limit::value);
        self.max_bytes = own.max_bytes.map_or(self.max_bytes, Limit::value);
        self.drop_when_idle_days = own.idle_days.map_or(self.drop_when_idle_days, Limit::value);
        let source =
            |is_own| Some(if is_own { PolicySource::Dataset } else { inherited }).filter(|from| *from != self.source);
        let sources = [own.hot_days.is_some(), own.erase_after_days.is_some(), own.max_bytes.is_some()].map(source);
        [self.hot_source, self.erase_source, self.max_bytes_source] = sources;
        self.max_bytes_source.take_if(|_| own.max_bytes.is_none() && self.max_bytes.is_none());
        Self { own, ..self }
    }
}

impl View {
    /// The policy in effect for an environment or a dataset.
    pub async fn policy(&mut self, target: &Target) -> Result<Policy> {
        match target {
            Target::Environment(name) => Ok(self.environment(name).await?.policy),
            Target::Dataset(id) => Ok(self.dataset(id).await?.policy),
        }
    }
}
