//! Sets and clears policies. A dataset's policy is derived when it is read, so no dataset can miss a change.

use crate::settings::policy::{OwnDays, environment_policy};
use crate::{Change, DatasetId, EraseAfter, Error, Limit, Policy, Result, RetentionWindow, Target};

/// The parts of a policy to set. Those left at `None` stay as they are, inherited or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PolicyChange {
    /// How long data stays hot. It must not be above the cold days that will be in effect.
    pub hot_days: Option<i64>,
    /// How long rows live. If the hot days in effect are more and are not given, they follow it down.
    pub cold_days: Option<i64>,
    /// The deadline for erasure.
    pub erase_after: Option<EraseAfter>,
    /// The cap, or `Some(None)` for none.
    pub max_bytes: Option<Option<u64>>,
    /// The days without a write after which a table is dropped, or `Some(None)` for never.
    pub idle_days: Option<Option<i64>>,
}

impl PolicyChange {
    /// This change, with the days of `window` and with `erase_after` where they are given.
    #[must_use]
    pub fn with(self, window: Option<RetentionWindow>, erase_after: Option<EraseAfter>) -> Self {
        Self {
            hot_days: window.map(|days| days.hot_days().into()).or(self.hot_days),
            cold_days: window.map(|days| days.cold_days().into()).or(self.cold_days),
            erase_after: erase_after.or(self.erase_after),
            ..self
        }
    }

    /// Fails if a value is out of bounds, whatever policy the change is made to.
    pub fn check(&self) -> Result<()> {
        let (min, max) = (RetentionWindow::MIN_DAYS.into(), RetentionWindow::MAX_DAYS.into());
        RetentionWindow::new(self.hot_days.unwrap_or(min), self.cold_days.unwrap_or(max))?;
        self.idle_days()?;
        self.cap().map(drop)
    }

    fn idle_days(&self) -> Result<Option<Limit<u32>>> {
        let checked = |days: Option<i64>| days.map(|days| RetentionWindow::bounded("drop_when_idle", days)).transpose();
        Ok(self.idle_days.map(checked).transpose()?.map(Limit::of))
    }

    fn days(&self, own: OwnDays, in_effect: RetentionWindow) -> Result<OwnDays> {
        let cold_days = self.cold_days.unwrap_or(in_effect.cold_days().into());
        let checked = RetentionWindow::new(self.hot_days.unwrap_or(RetentionWindow::MIN_DAYS.into()), cold_days)?;
        let cold = self.cold_days.map(|_| checked.cold_days()).or(own.cold);
        let hot = self.hot_days.map(|_| checked.hot_days()).or(own.hot);
        Ok(OwnDays { hot: hot.map(|hot| hot.min(cold.unwrap_or(hot))), cold })
    }

    fn cap(&self) -> Result<Option<Option<i64>>> {
        let checked = |bytes: u64| {
            let message = format!("max_bytes must be from 1 to {}, or off, not {bytes}", i64::MAX);
            i64::try_from(bytes).ok().filter(|bytes| *bytes > 0).ok_or(Error::Invalid { message })
        };
        self.max_bytes.map(|cap| cap.map(checked).transpose()).transpose()
    }
}

impl Change {
    /// Sets an environment's policy record or a dataset's override, or with `None` clears it.
    ///
    /// Returns whether that changed anything.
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
        if window.is_some() {
            return self.change_policy(target, &PolicyChange::default().with(window, erase)).await;
        }
        let before = self.changeable_policy(target).await?;
        let clear = match target {
            Target::Environment(_) => sqlx::query("DELETE FROM environment_policies WHERE environment = $1"),
            Target::Dataset(id) => sqlx::query(
                "UPDATE datasets SET hot_days = NULL, cold_days = NULL, has_own_erasure = 0, erase_after_days = NULL,
                                     has_own_cap = 0, max_bytes = NULL, has_own_idle_days = 0, idle_days = NULL
                 WHERE name = $1 AND environment = $2",
            )
            .bind(id.name()),
        };
        clear.bind(target.environment().as_str()).execute(self.connection()).await?;
        self.audit_policy(target, "cleared", before).await
    }

    /// Sets some parts of an environment's policy record or a dataset's override. Returns whether that changed anything.
    pub async fn change_policy(&mut self, target: &Target, change: &PolicyChange) -> Result<bool> {
        let before = self.changeable_policy(target).await?;
        match target {
            Target::Environment(name) => self.store_record(name.as_str(), change, &before).await?,
            Target::Dataset(id) => self.store_override(id, change, &before).await?,
        }
        if let Some(days) = change.idle_days()? {
            self.store_idle_days(target, Some(days)).await?;
        }
        self.audit_policy(target, "set", before).await
    }

    /// An environment must have its policy record.
    pub(super) async fn store_idle_days(&mut self, target: &Target, own: Option<Limit<u32>>) -> Result<()> {
        let sql = match target {
            Target::Environment(_) => "UPDATE environment_policies SET idle_days = $2 WHERE environment = $1",
            Target::Dataset(_) => {
                "UPDATE datasets SET idle_days = $2, has_own_idle_days = $3 WHERE environment = $1 AND name = $4"
            }
        };
        let mut query =
            sqlx::query(sql).bind(target.environment().as_str()).bind(own.and_then(Limit::value).map(i64::from));
        if let Some(name) = target.name() {
            query = query.bind(i64::from(own.is_some())).bind(name);
        }
        query.execute(self.connection()).await?;
        Ok(())
    }

    async fn store_record(&mut self, environment: &str, change: &PolicyChange, before: &Policy) -> Result<()> {
        let select = concat!("SELECT ", environment_policy!(), " FROM environment_policies p WHERE environment = $1");
        let record = sqlx::query(select).bind(environment).fetch_optional(self.connection()).await?;
        let own = record.as_ref().map(OwnDays::of_environment).transpose()?.unwrap_or_default();
        let own = change.days(own, before.window)?;
        sqlx::query(
            "INSERT INTO environment_policies
                 (environment, hot_days, cold_days, inherits_hot, erase_after_days, max_bytes)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (environment)
             DO UPDATE SET hot_days = $2, cold_days = $3, inherits_hot = $4, erase_after_days = $5, max_bytes = $6",
        )
        .bind(environment)
        .bind(i64::from(own.hot.unwrap_or(RetentionWindow::MIN_DAYS)))
        .bind(i64::from(own.cold.unwrap_or(before.window.cold_days())))
        .bind(i64::from(own.hot.is_none()))
        .bind(change.erase_after.map_or(before.erase_after_days, |erase| erase.0).map(i64::from))
        .bind(change.cap()?.unwrap_or(before.max_bytes.map(u64::cast_signed)))
        .execute(self.connection())
        .await?;
        Ok(())
    }

    async fn store_override(&mut self, id: &DatasetId, change: &PolicyChange, before: &Policy) -> Result<()> {
        let on_dataset = |sql| sqlx::query(sql).bind(id.environment.as_str()).bind(id.name());
        let row = on_dataset("SELECT * FROM datasets WHERE environment = $1 AND name = $2")
            .fetch_one(self.connection())
            .await?;
        let own = change.days(OwnDays::of_dataset(&row)?, before.window)?;
        if own.hot.or(own.cold).is_some() {
            on_dataset(
                "UPDATE datasets SET hot_days = $3, cold_days = $4, inherits_hot = $5, inherits_cold = $6
                 WHERE environment = $1 AND name = $2",
            )
            .bind(i64::from(own.hot.unwrap_or(RetentionWindow::MIN_DAYS)))
            .bind(i64::from(own.cold.unwrap_or(RetentionWindow::MAX_DAYS)))
            .bind(i64::from(own.hot.is_none()))
            .bind(i64::from(own.cold.is_none()))
            .execute(self.connection())
            .await?;
        }
        if let Some(erase) = change.erase_after {
            let sql = "UPDATE datasets SET has_own_erasure = 1, erase_after_days = $3
                       WHERE environment = $1 AND name = $2";
            on_dataset(sql).bind(erase.0.map(i64::from)).execute(self.connection()).await?;
        }
        if let Some(cap) = change.cap()? {
            let sql = "UPDATE datasets SET has_own_cap = 1, max_bytes = $3 WHERE environment = $1 AND name = $2";
            on_dataset(sql).bind(cap).execute(self.connection()).await?;
        }
        Ok(())
    }

    async fn changeable_policy(&mut self, target: &Target) -> Result<Policy> {
        self.environment(target.environment()).await?.ensure_changeable()?;
        self.policy(target).await
    }

    pub(crate) async fn audit_policy(&mut self, target: &Target, verb: &str, before: Policy) -> Result<bool> {
        let after = self.policy(target).await?;
        if after.window.cold_days() < before.window.cold_days() {
            self.confirm_due_rows(target).await?;
        }
        if after.erase_after_days != before.erase_after_days {
            self.update_policy_erasures(target.environment()).await?;
        }
        if after.max_bytes != before.max_bytes {
            self.stale_totals.insert(target.environment().clone());
        }
        self.audit(&format!("{}.lake_retention_{verb}", target.kind()), target, before, after).await
    }
}
