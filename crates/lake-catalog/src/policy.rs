//! Retention policies, and how a dataset inherits one from its environment.

use std::str::FromStr;

use serde::Serialize;
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::row::Columns;
use crate::{Change, DatasetId, EnvName, Error, Result, Target, View};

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
        let (min, max) = (Self::MIN_DAYS, Self::MAX_DAYS);
        let bounded = |what, days: i64| {
            let message = format!("{what} must be from {min} to {max}, not {days}");
            u32::try_from(days).ok().filter(|days| (min..=max).contains(days)).ok_or(Error::Invalid { message })
        };
        let window = Self { hot_days: bounded("hot_days", hot_days)?, cold_days: bounded("cold_days", cold_days)? };
        if cold_days < hot_days {
            let message = format!("cold_days ({cold_days}) must be at least hot_days ({hot_days})");
            return Err(Error::Invalid { message });
        }
        Ok(window)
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
pub struct EraseAfter(Option<u32>);

impl FromStr for EraseAfter {
    type Err = Error;

    /// A number of days, or `off`.
    fn from_str(text: &str) -> Result<Self> {
        let max = RetentionWindow::MAX_DAYS;
        let refuse =
            || Error::Invalid { message: format!("erase_after_days must be from 0 to {max}, or off, not {text}") };
        let days = || text.parse().ok().filter(|days| *days <= max).ok_or_else(refuse);
        (text != "off").then(days).transpose().map(Self)
    }
}

/// Erasure as one record stores it.
#[derive(Clone, Copy)]
pub(crate) struct Erasing {
    days: Option<u32>,
    is_of_expired_rows_only: bool,
}

impl Erasing {
    pub(crate) fn in_row(row: &AnyRow, days: &str, erases_deletes: &str) -> Result<Self> {
        let (days, erases_deletes) = (row.days(days)?, row.try_get::<Option<i64>, _>(erases_deletes)?);
        Ok(Self { days, is_of_expired_rows_only: days.is_some() && erases_deletes != Some(1) })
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

/// The policy in effect. The days and erasure are each inherited on their own: from the dataset's override, else its
/// environment's record, else the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Policy {
    /// The name of the record that the days come from. The defaults have none.
    #[serde(rename = "policy")]
    pub name: Option<String>,
    /// Where the days come from.
    pub source: PolicySource,
    /// The hot days and the cold days.
    #[serde(flatten)]
    pub window: RetentionWindow,
    /// Sweeps erase an expired row from every file within this many days. If it is not set, they do not erase.
    pub erase_after_days: Option<u32>,
    /// Where `erase_after_days` comes from, if that is not `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase_source: Option<PolicySource>,
    /// Whether erasure leaves out the rows that other programs delete. It does if lake's first release stored the
    /// setting, until that is set again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub erases_expired_rows_only: bool,
}

impl Policy {
    pub(crate) fn of_environment(name: &EnvName, own: Option<RetentionWindow>, erasing: Erasing) -> Self {
        let source = if own.is_some() { PolicySource::Environment } else { PolicySource::Default };
        let name = own.map(|_| name.policy_name());
        Self {
            name,
            source,
            window: own.unwrap_or_default(),
            erase_after_days: erasing.days,
            erase_source: None,
            erases_expired_rows_only: erasing.is_of_expired_rows_only,
        }
    }

    /// Whether sweeps erase the rows that other programs delete, as well as expired ones.
    pub fn erases_deletes(&self) -> bool {
        self.erase_after_days.is_some() && !self.erases_expired_rows_only
    }

    /// `own_erasure` has no days if the dataset has turned erasure off.
    pub(crate) fn of_dataset(
        id: &DatasetId,
        own_window: Option<RetentionWindow>,
        own_erasure: Option<Erasing>,
        inherited: Self,
    ) -> Self {
        let erase_source = if own_erasure.is_some() { PolicySource::Dataset } else { inherited.source };
        let mut policy = inherited;
        if let Some(window) = own_window {
            (policy.name, policy.source, policy.window) =
                (Some(format!("__dataset:{id}")), PolicySource::Dataset, window);
        }
        if let Some(own) = own_erasure {
            (policy.erase_after_days, policy.erases_expired_rows_only) = (own.days, own.is_of_expired_rows_only);
        }
        policy.erase_source = (erase_source != policy.source).then_some(erase_source);
        policy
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

impl Change {
    /// Sets an environment's policy record or a dataset's override, or with `None` clears it.
    ///
    /// Returns whether that changed anything. A dataset's policy is derived when it is read, so no dataset can miss the
    /// change.
    pub async fn set_policy(&mut self, target: &Target, window: Option<RetentionWindow>) -> Result<bool> {
        self.set_policy_erasing(target, window, None).await
    }

    /// Like [`Change::set_policy`], and also sets erasure. If `erase` is `None`, erasure stays as it is.
    pub async fn set_policy_erasing(
        &mut self,
        target: &Target,
        window: Option<RetentionWindow>,
        erase: Option<EraseAfter>,
    ) -> Result<bool> {
        let before = self.changeable_policy(target).await?;
        let environment = target.environment().as_str();
        let (hot_days, cold_days) = window.map(|days| (i64::from(days.hot_days), i64::from(days.cold_days))).unzip();
        let query = match (target, window) {
            (Target::Environment(_), None) => {
                sqlx::query("DELETE FROM environment_policies WHERE environment = $1").bind(environment)
            }
            (Target::Environment(_), Some(_)) => sqlx::query(
                "INSERT INTO environment_policies (environment, hot_days, cold_days, erase_after_days, erases_deletes)
                 VALUES ($1, $2, $3, $4, $5) ON CONFLICT (environment)
                 DO UPDATE SET hot_days = $2, cold_days = $3, erase_after_days = $4, erases_deletes = $5",
            )
            .bind(environment)
            .bind(hot_days)
            .bind(cold_days)
            .bind(erase.map_or(before.erase_after_days, |erase| erase.0).map(i64::from))
            .bind(i64::from(erase.is_some() || !before.erases_expired_rows_only)),
            (Target::Dataset(id), _) => {
                if window.is_none() || erase.is_some() {
                    self.store_own_erasure(id, window.and(erase)).await?;
                }
                sqlx::query("UPDATE datasets SET hot_days = $3, cold_days = $4 WHERE environment = $1 AND name = $2")
                    .bind(environment)
                    .bind(id.name())
                    .bind(hot_days)
                    .bind(cold_days)
            }
        };
        query.execute(self.connection()).await?;
        self.audit_policy(target, if window.is_some() { "set" } else { "cleared" }, before).await
    }

    /// Overrides erasure for one dataset, whose days stay as they are, inherited or not. Returns whether that changed
    /// anything.
    pub async fn set_erasure(&mut self, id: &DatasetId, erase: EraseAfter) -> Result<bool> {
        let target = Target::Dataset(id.clone());
        let before = self.changeable_policy(&target).await?;
        self.store_own_erasure(id, Some(erase)).await?;
        self.audit_policy(&target, "set", before).await
    }

    async fn changeable_policy(&mut self, target: &Target) -> Result<Policy> {
        self.environment(target.environment()).await?.ensure_changeable()?;
        self.policy(target).await
    }

    /// With `None`, the dataset inherits erasure again.
    async fn store_own_erasure(&mut self, id: &DatasetId, own: Option<EraseAfter>) -> Result<()> {
        sqlx::query(
            "UPDATE datasets SET has_own_erasure = $3, erase_after_days = $4, erases_deletes = 1
             WHERE environment = $1 AND name = $2",
        )
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(i64::from(own.is_some()))
        .bind(own.and_then(|erase| erase.0).map(i64::from))
        .execute(self.connection())
        .await?;
        Ok(())
    }

    async fn audit_policy(&mut self, target: &Target, verb: &str, before: Policy) -> Result<bool> {
        let after = self.policy(target).await?;
        if after.window.cold_days < before.window.cold_days {
            self.confirm_due_rows(target, true).await?;
        }
        if after.erase_after_days != before.erase_after_days {
            self.update_policy_erasures(target.environment()).await?;
        }
        self.audit(&format!("{}.lake_retention_{verb}", target.kind()), target, before, after).await
    }
}
