//! What an environment or a dataset sets itself, apart from what it inherits. A policy file states all of that at once.

use serde::{Deserialize, Serialize};

use crate::{Change, Result, RetentionWindow, Target};

/// A limit that a dataset can also turn off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit<T> {
    /// There is none.
    Off,
    /// It has this value.
    At(T),
}

impl<T> Limit<T> {
    /// It is off if there is no value.
    pub fn of(value: Option<T>) -> Self {
        value.map_or(Self::Off, Self::At)
    }

    /// Its value, unless it is off.
    pub fn value(self) -> Option<T> {
        if let Self::At(value) = self { Some(value) } else { None }
    }
}

/// The parts of a policy that are not inherited. Its JSON is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnPolicy {
    /// The hot days.
    pub hot_days: Option<u32>,
    /// The cold days.
    pub cold_days: Option<u32>,
    /// The deadline for erasure.
    pub erase_after_days: Option<Limit<u32>>,
    /// The cap.
    pub max_bytes: Option<Limit<u64>>,
    /// The days without a write after which a table is dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_days: Option<Limit<u32>>,
}

impl OwnPolicy {
    /// This policy, with the parts that `later` sets. The hot days follow the cold days down.
    #[must_use]
    pub fn refined_by(self, later: Self) -> Self {
        let cold_days = later.cold_days.or(self.cold_days);
        Self {
            hot_days: later.hot_days.or(self.hot_days).map(|hot| hot.min(cold_days.unwrap_or(hot))),
            cold_days,
            erase_after_days: later.erase_after_days.or(self.erase_after_days),
            max_bytes: later.max_bytes.or(self.max_bytes),
            idle_days: later.idle_days.or(self.idle_days),
        }
    }

    /// As an environment's record has it: that always has cold days, and has nothing to turn off.
    fn for_environment(mut self) -> Self {
        self.erase_after_days.take_if(|limit| *limit == Limit::Off);
        self.max_bytes.take_if(|limit| *limit == Limit::Off);
        self.idle_days.take_if(|limit| *limit == Limit::Off);
        let cold_days = (self != Self::default()).then(|| RetentionWindow::default().cold_days());
        Self { cold_days, ..Self::default() }.refined_by(self)
    }
}

impl Change {
    /// Makes `own` all that the target sets itself. The caller must have checked its values.
    pub async fn replace_policy(&mut self, target: &Target, own: OwnPolicy) -> Result<()> {
        let own = if target.name().is_some() { own } else { own.for_environment() };
        let before = self.policy(target).await?;
        if before.own == own {
            return Ok(());
        }
        if own == OwnPolicy::default() {
            return self.set_policy(target, None).await.map(drop);
        }
        self.environment(target.environment()).await?.ensure_changeable()?;
        let sql = match target {
            Target::Environment(_) => {
                "INSERT INTO environment_policies
                     (environment, hot_days, cold_days, inherits_hot, erase_after_days, max_bytes)
                 VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (environment)
                 DO UPDATE SET hot_days = $2, cold_days = $3, inherits_hot = $4, erase_after_days = $5, max_bytes = $6"
            }
            Target::Dataset(_) => {
                "UPDATE datasets SET hot_days = $2, cold_days = $3, inherits_hot = $4, erase_after_days = $5,
                     max_bytes = $6, inherits_cold = $7, has_own_erasure = $8, has_own_cap = $9
                 WHERE environment = $1 AND name = $10"
            }
        };
        let mut query = (sqlx::query(sql).bind(target.environment().as_str()))
            .bind(i64::from(own.hot_days.unwrap_or(RetentionWindow::MIN_DAYS)))
            .bind(i64::from(own.cold_days.unwrap_or(RetentionWindow::MAX_DAYS)))
            .bind(i64::from(own.hot_days.is_none()))
            .bind(own.erase_after_days.and_then(Limit::value).map(i64::from))
            .bind(own.max_bytes.and_then(Limit::value).map(u64::cast_signed));
        if let Some(name) = target.name() {
            let flags = [own.cold_days.is_none(), own.erase_after_days.is_some(), own.max_bytes.is_some()];
            query = flags.into_iter().fold(query, |query, flag| query.bind(i64::from(flag))).bind(name);
        }
        query.execute(self.connection()).await?;
        self.store_idle_days(target, own.idle_days).await?;
        self.audit_policy(target, "set", before).await.map(drop)
    }
}
