//! What a policy file says of the tables in a followed directory. The JSON of these types is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::OwnPolicy;

/// Each rule's filter and days, by its name.
pub type RuleTexts = BTreeMap<String, (String, u32)>;

/// Settings for some tables. Those left at `None` stay as earlier entries have them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableSettings {
    /// A table's time column is the first of these that it has.
    pub time_columns: Option<Vec<String>>,
    /// The unit of that column, if it has epochs.
    pub time_unit: Option<String>,
    /// Its expires column is the first of these that it has.
    pub expires_columns: Option<Vec<String>>,
    /// The unit of that column, if it has epochs.
    pub expires_unit: Option<String>,
    /// Its override.
    pub policy: OwnPolicy,
    /// Its own grace period.
    pub grace_seconds: Option<u64>,
    /// Whether sweeps add new rows to its indices.
    pub refresh_indices: Option<bool>,
    /// Its engine options.
    pub options: BTreeMap<String, String>,
    /// Its own rules.
    pub rules: RuleTexts,
    /// Whether it is left unregistered.
    pub ignore: Option<bool>,
}

impl TableSettings {
    /// These settings, with each that `later` has in its place.
    #[must_use]
    pub fn refined_by(self, later: &Self) -> Self {
        let later = later.clone();
        Self {
            time_columns: later.time_columns.or(self.time_columns),
            time_unit: later.time_unit.or(self.time_unit),
            expires_columns: later.expires_columns.or(self.expires_columns),
            expires_unit: later.expires_unit.or(self.expires_unit),
            policy: self.policy.refined_by(later.policy),
            grace_seconds: later.grace_seconds.or(self.grace_seconds),
            refresh_indices: later.refresh_indices.or(self.refresh_indices),
            options: self.options.into_iter().chain(later.options).collect(),
            rules: self.rules.into_iter().chain(later.rules).collect(),
            ignore: later.ignore.or(self.ignore),
        }
    }
}

/// Some of the tables in a followed directory, and their settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableEntry {
    /// The table or the directory that it is for, as a path from the followed directory. Empty for all of it.
    pub within: String,
    /// A glob on the tables' names from there.
    pub glob: Option<String>,
    /// The name of the dataset, if the entry is for one table.
    pub name: Option<String>,
    /// Whether it takes nothing from the entries before it.
    pub separate: bool,
    /// The settings.
    pub settings: TableSettings,
}
