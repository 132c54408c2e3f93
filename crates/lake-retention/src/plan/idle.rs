//! When a table counts as idle, and the policy by which it then loses its rows.

use std::sync::Arc;

use chrono::TimeDelta;
use lake_engine::{Facts, RowRules, TimeColumn, Timestamp};

use super::table_policy::TablePolicy;

impl TablePolicy {
    /// When the table will have been idle for long enough to go, or had been.
    pub(crate) fn idle_at(&self, facts: &Facts) -> Option<Timestamp> {
        facts.last_write_at?.checked_add_signed(self.drop_when_idle?)
    }

    /// If the table is idle: the policy by which every row is due that no hold keeps.
    ///
    /// Rows go by the time of their commit, so that one which is written during the sweep stays.
    pub(crate) fn once_idle(&self, facts: &Facts) -> Option<Self> {
        let (idle_since, lifetime) = self.idle_at(facts).filter(|at| *at < self.now).zip(self.drop_when_idle)?;
        let only_holds = |all: &Arc<RowRules>| {
            let mut rules = RowRules::default();
            (rules.lifetime, rules.holds, rules.optional_columns) =
                (lifetime, all.holds.clone(), all.optional_columns.clone());
            Arc::new(rules)
        };
        Some(Self {
            time_column: Some(TimeColumn::written()),
            lifetime,
            row_rules: self.row_rules.as_ref().filter(|rules| !rules.holds.is_empty()).map(only_holds),
            expires_column: None,
            max_bytes: None,
            tiering: None,
            idle_since: Some(idle_since),
            ..self.clone()
        })
    }

    /// When an idle table with no rows will have been both for the grace period: by `self.now`, and by the real clock.
    pub(crate) fn removal_times(&self, facts: &Facts) -> Option<[Timestamp; 2]> {
        let after_grace = |at: Timestamp| at.checked_add_signed(TimeDelta::from_std(self.grace).ok()?);
        Some([after_grace(self.idle_since?)?, after_grace(facts.changed_at?)?])
    }

    /// Whether the engine has to store the times of the table's writes.
    pub(crate) fn needs_write_times(&self) -> bool {
        self.drop_when_idle.is_some() || self.time_column.as_ref().is_some_and(TimeColumn::is_written)
    }
}
