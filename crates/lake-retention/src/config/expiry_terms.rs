//! All that decides when the rows of a table go, and whether a change to it can make any row go sooner.

use std::collections::HashMap;
use std::sync::Arc;

use lake_catalog::{Dataset, Environment, Filters, Limit, Policy, Root, Rule, TableEntry, TimeColumnSetting};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ExpiryTerms {
    time_column: Option<TimeColumnSetting>,
    expires_column: Option<TimeColumnSetting>,
    /// Whether the rows whose time is in another form than ISO 8601 still wait for a yes.
    has_unconfirmed_time_forms: bool,
    cold_days: u32,
    max_bytes: Option<u64>,
    idle_days: Option<u32>,
    /// Those of the environment, and the dataset's own.
    filters: [Arc<Filters>; 2],
    /// For a followed directory: what a policy file says of the tables that appear in it.
    entries: Vec<TableEntry>,
}

impl ExpiryTerms {
    fn new(columns: [&Option<TimeColumnSetting>; 2], policy: &Policy, filters: [Arc<Filters>; 2]) -> Self {
        let ([time_column, expires_column], cold_days) = (columns.map(Clone::clone), policy.window.cold_days());
        Self {
            time_column,
            expires_column,
            has_unconfirmed_time_forms: false,
            cold_days,
            max_bytes: policy.max_bytes,
            idle_days: policy.drop_when_idle_days,
            filters,
            entries: Vec::new(),
        }
    }

    fn has_times(&self) -> bool {
        self.time_column.is_some() || self.expires_column.is_some()
    }

    /// `None` if none of its rows can come due.
    pub(super) fn of_dataset(dataset: &Dataset) -> Option<Self> {
        let columns = [&dataset.registration.time_column, &dataset.registration.expires_column];
        let terms =
            Self::new(columns, &dataset.policy, [dataset.inherited_filters.clone(), dataset.own_filters.clone()]);
        let has_unconfirmed_time_forms = dataset.sweep_state.has_unconfirmed_time_forms;
        dataset.can_lose_rows().then_some(Self { has_unconfirmed_time_forms, ..terms })
    }

    /// Those of a table that appears in a followed directory.
    pub(super) fn of_root(root: &Root, environment: &Environment) -> Option<Self> {
        let names = root.entries.iter().flat_map(|entry| &entry.settings.expires_columns).flatten();
        let expires_column = names.map(|name| TimeColumnSetting::new(name, None)).next();
        let filters = [environment.filters.clone(), Arc::default()];
        let terms = Self::new([&root.time_column, &expires_column], &environment.policy, filters);
        let drops = |entry: &TableEntry| entry.settings.policy.idle_days.and_then(Limit::value).is_some();
        let can_lose_rows = terms.has_times() || terms.idle_days.is_some() || root.entries.iter().any(drops);
        can_lose_rows.then(|| Self { entries: root.entries.clone(), ..terms })
    }

    /// Whether its rules differ from those of `other`.
    pub(super) fn has_other_rules_than(&self, other: &Self) -> bool {
        self.filters != other.filters
    }

    /// Whether it has a cap that `other` lacks, or a lower one.
    pub(super) fn has_a_lower_cap_than(&self, other: &Self) -> bool {
        self.max_bytes.is_some_and(|cap| other.max_bytes.is_none_or(|old| cap < old))
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.filters.iter().flat_map(|filters| &filters.rules)
    }

    /// The longest days of each filter. The scope is part of the key, since a table may be exempt from its environment's.
    fn days_by_filter(&self) -> HashMap<(&str, &str), u32> {
        let mut days = HashMap::new();
        for rule in self.rules() {
            let longest = days.entry((rule.scope.as_str(), rule.filter.as_str())).or_default();
            *longest = rule.keep_days.max(*longest);
        }
        days
    }

    /// Whether these terms already delete every row that `new` would, and no later. It assumes that any two different
    /// filters can match the same row, or different ones.
    pub(super) fn covers(&self, new: &Self) -> bool {
        let keeps_as_many_bytes = !new.has_a_lower_cap_than(self);
        let reads_the_same =
            self.time_column == new.time_column && self.has_unconfirmed_time_forms == new.has_unconfirmed_time_forms;
        let keeps_as_long = new.time_column.is_none() || reads_the_same && self.ages_cover(new);
        let waits_as_long = new.idle_days.is_none_or(|days| self.idle_days.is_some_and(|old| old <= days));
        let rows_stay =
            !new.has_times() || keeps_as_many_bytes && self.expires_column == new.expires_column && keeps_as_long;
        rows_stay && waits_as_long && self.entries_cover(new)
    }

    /// Entries may differ in longer cold days, and in nothing else.
    fn entries_cover(&self, new: &Self) -> bool {
        let covers = |(old, new): (&TableEntry, &TableEntry)| {
            let (mut same, days) = (old.clone(), [old, new].map(|entry| entry.settings.policy.cold_days));
            same.settings.policy.cold_days = days[1];
            same == *new && days[0].is_some() == days[1].is_some() && days[0] <= days[1]
        };
        self.entries.len() == new.entries.len() && self.entries.iter().zip(&new.entries).all(covers)
    }

    fn ages_cover(&self, new: &Self) -> bool {
        if self.cold_days > new.cold_days || !self.has_other_rules_than(new) {
            return self.cold_days <= new.cold_days;
        }
        let (old_days, new_days) = (self.days_by_filter(), new.days_by_filter());
        let shortest = new_days.values().copied().fold(new.cold_days, u32::min);
        // A new filter takes rows from the cold days. The rows of an old one must be kept by it, or by whatever is left.
        new_days.iter().all(|(filter, days)| old_days.contains_key(filter) || *days >= self.cold_days)
            && old_days.iter().all(|(filter, days)| new_days.get(filter).unwrap_or(&shortest) >= days)
    }
}
