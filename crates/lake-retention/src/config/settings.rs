//! The settings of an environment or a dataset as named values, so that two states of them can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use lake_catalog::{Dataset, Environment, Filters, Policy, Root, Store, Target, View};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{Result, filter, format};

/// One setting that a change alters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct SettingChange {
    /// The environment or the dataset, or `store NAME`.
    pub target: String,
    /// The setting, by its key in a policy file. `environment` and `table` stand for the target itself.
    pub setting: String,
    /// Its value before, in words. None if it had none.
    pub before: Option<String>,
    /// Its value after.
    pub after: Option<String>,
    /// For a rule: the values that have joined an `IN` list of its filter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub values_added: Vec<String>,
    /// Those that have left one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub values_removed: Vec<String>,
}

/// The settings that one form or one route changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The days, erasure and the cap.
    Policy,
    /// The environment's cold tier.
    ColdTier,
    /// The target's own rules.
    Rules,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Value {
    text: String,
    is_own: bool,
}

/// Some settings of one target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    fn own(&mut self, key: impl Display, text: Option<impl Display>) {
        self.0.extend(text.map(|text| (key.to_string(), Value { text: text.to_string(), is_own: true })));
    }

    /// `origin` says where a value comes from that is not the target's own.
    fn in_effect(&mut self, key: &str, text: String, is_own: bool, origin: &str) {
        let text = if is_own { text } else { format!("{text} ({origin})") };
        self.0.insert(key.to_owned(), Value { text, is_own });
    }

    fn add_policy(&mut self, policy: &Policy, origin: &str) {
        let (own, off) = (policy.own, || "off".to_owned());
        let erasure = policy.erase_after_days.map_or_else(off, |days| format!("{days}d"));
        let hot_days = own.hot_days.unwrap_or(policy.window.hot_days());
        self.in_effect("keep", format!("{}d", policy.window.cold_days()), own.cold_days.is_some(), origin);
        self.in_effect("hot", format!("{hot_days}d"), own.hot_days.is_some(), origin);
        self.in_effect("erase_within", erasure, own.erase_after_days.is_some(), origin);
        self.in_effect(
            "max_bytes",
            policy.max_bytes.map_or_else(off, format::exact_bytes),
            own.max_bytes.is_some(),
            origin,
        );
        if policy.drop_when_idle_days.is_some() || own.idle_days.is_some() {
            let days = policy.drop_when_idle_days.map_or_else(off, |days| format!("{days}d"));
            self.in_effect("drop_when_idle", days, own.idle_days.is_some(), origin);
        }
    }

    fn add_rules(&mut self, filters: &Filters) {
        for rule in &filters.rules {
            self.own(format!("rule {}", rule.name), Some(format!("{}d where {}", rule.keep_days, rule.filter)));
        }
    }

    /// `roots` are those that it follows.
    pub(super) fn of_environment(environment: &Environment, roots: &[Root]) -> Self {
        let (mut all, has_own_grace) =
            (Self::default(), environment.grace_seconds != lake_catalog::DEFAULT_GRACE.as_secs());
        all.own("environment", Some(if environment.system { "system" } else { "ordinary" }));
        all.add_policy(&environment.policy, "default");
        all.in_effect("grace", format::grace(environment.grace_seconds), has_own_grace, "default");
        all.own("cold_tier", environment.cold_tier.as_ref());
        all.own("subject_columns", Some(environment.subject_columns.join(", ")).filter(|names| !names.is_empty()));
        all.add_rules(&environment.filters);
        roots.iter().for_each(|root| all.own(format!("tables in {}", root.uri), Some(format::root(root))));
        all
    }

    pub(super) fn of_store(store: &Store) -> Self {
        let mut all = Self::default();
        all.own("prefix", Some(&store.prefix));
        all.own("profile", store.profile.as_ref());
        for (kind, options) in [("options", &store.options), ("options_from_env", &store.options_from_env)] {
            options.iter().for_each(|(key, value)| all.own(format!("{kind}.{key}"), Some(value)));
        }
        all
    }

    pub(super) fn of_dataset(dataset: &Dataset) -> Self {
        let (mut all, registration) = (Self::default(), &dataset.registration);
        all.own("table", Some(&registration.uri));
        match &registration.time_column {
            Some(column) if column.is_written() => all.own("age_by", Some("written")),
            column => all.own("time_column", column.as_ref().map(|column| format::time_column(Some(column)))),
        }
        all.own("expires_column", registration.expires_column.as_ref().map(|column| format::time_column(Some(column))));
        all.add_policy(&dataset.policy, "inherited");
        all.in_effect(
            "grace",
            format::grace(dataset.grace_seconds),
            registration.own_grace_seconds.is_some(),
            "inherited",
        );
        all.own("refresh_indices", (!registration.refresh_indices).then_some(false));
        all.own("waits as a copy of", registration.copy_of.as_ref());
        registration.engine_options.iter().for_each(|(name, value)| all.own(format!("option {name}"), Some(value)));
        all.add_rules(&dataset.own_filters);
        all
    }

    /// One part of the target's settings, as they are now.
    pub async fn read(view: &mut View, target: &Target, part: Part) -> Result<Self> {
        let mut some = Self::default();
        match (part, target) {
            (Part::Policy, Target::Environment(_)) => some.add_policy(&view.policy(target).await?, "default"),
            (Part::Policy, Target::Dataset(_)) => some.add_policy(&view.policy(target).await?, "inherited"),
            (Part::ColdTier, _) => some.own("cold_tier", view.environment(target.environment()).await?.cold_tier),
            (Part::Rules, _) => some.add_rules(&*view.filters(target).await?),
        }
        Ok(some)
    }

    /// A hash, which differs if any value does.
    pub fn tag(&self) -> String {
        format!("{:x}", Sha256::digest(serde_json::json!(self).to_string()))[..24].to_owned()
    }

    /// With `only_own`, it leaves out what is inherited both before and after, since that changes with its source.
    pub(super) fn changes_to(&self, after: &Self, target: &str, only_own: bool) -> Vec<SettingChange> {
        let change = |key: &String| {
            let values = [self.0.get(key), after.0.get(key)];
            let counts = !only_own || values.iter().flatten().any(|value| value.is_own);
            let [before, after] = values.map(|value| value.map(|value| value.text.clone()));
            (counts && before != after).then(|| {
                let filters = [&before, &after]
                    .map(|text| Some(text.as_ref().filter(|_| key.starts_with("rule "))?.split_once(" where ")?.1));
                let [values_added, values_removed] =
                    filters[0].zip(filters[1]).map(filter::list_changes).unwrap_or_default();
                SettingChange {
                    target: target.to_owned(),
                    setting: key.clone(),
                    before,
                    after,
                    values_added,
                    values_removed,
                }
            })
        };
        let keys: BTreeSet<_> = self.0.keys().chain(after.0.keys()).collect();
        let mut changes: Vec<_> = keys.into_iter().filter_map(change).collect();
        changes.sort_by_key(|change| !["environment", "table", "prefix"].contains(&change.setting.as_str()));
        changes
    }
}
