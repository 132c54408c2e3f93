//! Tells by its id where a new table in a followed directory comes from, and so which settings are its own.

use std::collections::HashSet;

use lake_catalog::{Dataset, Environment, IdOwner, Limit, Retired, Root};
use lake_engine::Location;

use super::entries::settings_of;
use super::new_tables::Candidate;
use super::original::Original;
use super::places::place_of;
use crate::format::count;
use crate::{Result, Retention};

#[derive(Clone, Debug, Default)]
pub(crate) enum Origin {
    /// It has the settings of its directory, or waits for an operator if its flag says so.
    #[default]
    New,
    /// It is this dataset's table, whose old path is gone.
    Renamed(Box<Dataset>),
    /// It takes this dataset's settings, holds and open forgets.
    Copy(Box<Dataset>),
    /// It has the id and the settings of a dataset that had retired. If it is idle, it waits for a yes.
    Returned { goes_when_idle: bool },
    /// It is a table that an operator has unregistered, or a copy of one.
    Unregistered,
}

/// Who has found the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finder {
    Sweep,
    /// It registers a table even if that was unregistered.
    Discover,
    /// The file says what settings a table has, so one that would lose any waits.
    PolicyFile,
}

/// How a dataset keeps rows that a new table of `environment` would lose, worded to follow "which".
fn keeps_more(dataset: &Dataset, environment: &Environment) -> Option<String> {
    let days = dataset.policy.window.cold_days();
    let other_filters =
        [&dataset.inherited_filters, &dataset.own_filters].into_iter().filter(|set| **set != environment.filters);
    let has_other_filters = other_filters.into_iter().any(|filters| !filters.is_empty());
    let has_more_room =
        environment.policy.max_bytes.is_some_and(|cap| dataset.policy.max_bytes.is_none_or(|own| own > cap));
    let lacks_a_shorter_rule = dataset.inherited_filters != environment.filters
        && environment.filters.rules.iter().any(|rule| rule.keep_days < days);
    if dataset.holds.iter().any(|hold| Some(hold) != environment.hold.as_ref()) {
        Some("is on hold".to_owned())
    } else if has_other_filters || lacks_a_shorter_rule || dataset.registration.expires_column.is_some() {
        Some("has other rules, holds or expiry times".to_owned())
    } else if has_more_room {
        Some("has a larger cap, or none".to_owned())
    } else if is_sooner(environment.policy.drop_when_idle_days, dataset.policy.drop_when_idle_days) {
        Some("stays for longer when it is idle".to_owned())
    } else if dataset.registration.time_column.is_none() {
        Some("expires no rows".to_owned())
    } else {
        (days > environment.policy.window.cold_days()).then(|| format!("keeps rows for {}", count(days.into(), "day")))
    }
}

/// Whether the first idle days drop a table that the second would keep.
fn is_sooner(new: Option<u32>, old: Option<u32>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}

/// Whether a retired dataset had a setting that could keep a row which the candidate's would not.
fn kept_more(retired: &Retired, candidate: &Candidate, environment: &Environment) -> bool {
    let (old, new) = (&retired.settings, &candidate.registration);
    let days = |own: Option<u32>| own.unwrap_or(environment.policy.window.cold_days());
    days(old.policy.cold_days) > days(candidate.policy.cold_days)
        || old.policy.max_bytes.is_some() && old.policy.max_bytes != candidate.policy.max_bytes
        || !old.rules.is_empty() && old.rules != candidate.rules
        || old.policy.idle_days.is_some_and(|own| is_sooner(candidate.idle_days(environment), own.value()))
        || old.time_columns.is_none() && new.time_column.is_some()
        || old.expires_columns.is_some() && new.expires_column.is_none()
}

impl Candidate {
    pub(super) fn idle_days(&self, environment: &Environment) -> Option<u32> {
        self.policy.idle_days.map_or(environment.policy.drop_when_idle_days, Limit::value)
    }

    fn can_lose_rows(&self, environment: &Environment) -> bool {
        self.registration.expires_rows() || self.idle_days(environment).is_some()
    }

    /// How a dataset keeps rows that this table would lose, worded to follow "which".
    fn loses_more_than(&self, dataset: &Dataset, environment: &Environment) -> Option<String> {
        let is_dropped_sooner = is_sooner(self.idle_days(environment), dataset.policy.drop_when_idle_days);
        let why = keeps_more(dataset, environment)
            .or(is_dropped_sooner.then(|| "stays for longer when it is idle".to_owned()));
        why.filter(|_| self.can_lose_rows(environment))
    }

    /// Nothing is deleted from it until an operator sets its time column.
    fn wait_for(&mut self, original: String, flag: String) {
        let registration = &mut self.registration;
        (registration.time_column, registration.copy_of, registration.flag) = (None, Some(original), Some(flag));
    }

    /// A table is not dropped sooner than its new name or its new environment says, since that is how people save one.
    fn take_settings_of(&mut self, dataset: &Dataset, (environment, root): (&Environment, Option<&Root>)) {
        let (own, days) = (self.policy.idle_days, self.idle_days(environment));
        let uri = std::mem::replace(&mut self.registration, dataset.registration.clone()).uri;
        (self.registration.uri, self.policy, self.rules) = (uri, dataset.policy.own, settings_of(dataset).rules);
        match is_sooner(dataset.policy.drop_when_idle_days, days) {
            true if *dataset.id.environment() != environment.name => self.policy.idle_days = Some(Limit::of(days)),
            true if root.is_some_and(|root| !root.entries.is_empty()) => self.policy.idle_days = own,
            _ => {}
        }
        self.wants_expires_column = dataset.may_gain_expires_column;
        self.columns.extend(dataset.seen_columns.iter().cloned());
    }
}

impl Retention {
    /// Gives each candidate that is not registered its origin, and the settings that follow from it.
    ///
    /// `environment` is theirs. If it is yet to be created, its operator is asked about every table anyway.
    pub(crate) async fn find_origins(
        &self,
        environment: Option<&Environment>,
        (finder, root): (Finder, Option<&Root>),
        candidates: Vec<&mut Candidate>,
    ) -> Result<()> {
        let Some(environment) = environment.filter(|_| !candidates.is_empty()) else { return Ok(()) };
        let mut view = self.catalog.view().await?;
        let datasets = view.datasets(None).await?;
        let (registered, mut found) =
            (datasets.iter().map(|one| place_of(&one.registration.uri)).collect::<HashSet<_>>(), Vec::new());
        for candidate in candidates.into_iter().filter(|one| !registered.contains(&place_of(&one.registration.uri))) {
            let owner = match &candidate.table_id {
                Some(id) => view.owner_of(id).await?,
                None => None,
            };
            found.push((owner, view.retired_at(&candidate.registration.uri).await?, candidate));
        }
        drop(view);

        // Those with a known id come first, since a table that has moved is not missing.
        found.sort_by_key(|(owner, ..)| owner.is_none());
        let (mut missing, mut moved) = (None, HashSet::new());
        for (owner, predecessor, candidate) in found {
            match owner {
                Some(IdOwner::Unregistered) if finder == Finder::Sweep => candidate.origin = Origin::Unregistered,
                Some(IdOwner::Dataset(dataset)) => {
                    let may_follow = finder != Finder::PolicyFile;
                    let has_moved = dataset.table_id == candidate.table_id
                        && (candidate.first_name.is_some() || self.is_gone(&dataset).await);
                    candidate.original = Some(Original {
                        dataset: dataset.clone(),
                        has_moved: has_moved && !moved.contains(&dataset.id),
                    });
                    if may_follow && has_moved && moved.insert(dataset.id.clone()) {
                        candidate.take_settings_of(&dataset, (environment, root));
                        (candidate.id, candidate.origin) = (dataset.id.clone(), Origin::Renamed(dataset));
                    } else if may_follow && *dataset.id.environment() == environment.name {
                        candidate.take_settings_of(&dataset, (environment, root));
                        candidate.origin = Origin::Copy(dataset);
                    } else if let Some(why) = candidate.loses_more_than(&dataset, environment) {
                        let flag = format!("the table is a renamed or copied `{}`, which {why}", dataset.id);
                        candidate.wait_for(dataset.id.to_string(), flag);
                    }
                }
                Some(IdOwner::Retired(retired)) if finder != Finder::PolicyFile => {
                    self.restore_settings(candidate, &retired, (environment, root)).await?;
                    candidate.origin = Origin::Returned { goes_when_idle: candidate.idle_days(environment).is_some() };
                }
                Some(_) => {}
                None => {
                    if let Some(retired) = predecessor.filter(|_| finder == Finder::Sweep) {
                        self.restore_settings(candidate, &retired, (environment, root)).await?;
                    }
                    if candidate.table_id.is_none() && candidate.can_lose_rows(environment) {
                        if missing.is_none() {
                            missing = Some(self.missing_that_keep_more(&datasets, environment).await);
                        }
                        if let Some((dataset, why)) =
                            missing.iter().flatten().find(|(dataset, _)| !moved.contains(&dataset.id))
                        {
                            let flag = format!(
                                "the table may be a half moved `{}`, which {why} and has lost its table",
                                dataset.id
                            );
                            candidate.wait_for(dataset.id.to_string(), flag);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A policy file may have changed since, so its settings count unless the old ones kept more.
    async fn restore_settings(
        &self,
        candidate: &mut Candidate,
        retired: &Retired,
        (environment, root): (&Environment, Option<&Root>),
    ) -> Result<()> {
        let is_free = root.is_some_and(|root| root.entries.is_empty()) && *retired.id.environment() == environment.name;
        if is_free || kept_more(retired, candidate, environment) {
            let location = Location::new(&candidate.registration.uri);
            *candidate = self.candidate(candidate.id.clone(), &location, &retired.settings).await?;
        }
        Ok(())
    }

    /// The environment's datasets that keep more than a new table would and have lost their table, each with how.
    async fn missing_that_keep_more<'a>(
        &self,
        datasets: &'a [Dataset],
        environment: &Environment,
    ) -> Vec<(&'a Dataset, String)> {
        let mut missing = Vec::new();
        for dataset in datasets.iter().filter(|dataset| *dataset.id.environment() == environment.name) {
            if let Some(why) = keeps_more(dataset, environment).filter(|_| dataset.is_held() || dataset.can_lose_rows())
                && self.is_gone(dataset).await
            {
                missing.push((dataset, why));
            }
        }
        missing
    }
}
