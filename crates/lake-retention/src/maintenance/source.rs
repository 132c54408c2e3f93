//! Where a watcher gets its tables and their settings from.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::Dataset;
use lake_engine::internal::maintenance::Subject;
use lake_engine::{Location, MaintainOptions, Timestamp, wall_clock};

use super::Watcher;
use super::directory::protect_clones;
use super::event::Event;
use crate::assess::brake::BELIEVED_GAP;
use crate::plan::table_policy::TablePolicy;
use crate::{Result, Retention};

pub(super) enum Source {
    Directory { root: Location, options: MaintainOptions },
    Catalog { retention: Retention, grace: Option<Duration> },
}

/// A table and its settings.
#[derive(Debug)]
pub(super) struct Watched {
    pub(super) name: String,
    pub(super) location: Location,
    pub(super) engine_options: BTreeMap<String, String>,
    pub(super) grace: Duration,
    pub(super) dataset: Option<Dataset>,
}

impl Source {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Directory { root, .. } => root.as_str(),
            Self::Catalog { .. } => "the catalog",
        }
    }

    /// A catalog gives all its datasets, and a directory only the tables that are not `known`.
    pub(super) async fn list(&self, watcher: &Watcher, known: HashSet<String>, is_first: bool) -> Result<Vec<Watched>> {
        match self {
            Self::Catalog { retention, grace } => {
                let datasets = retention.catalog.view().await?.datasets(None).await?;
                retention.reload_stores().await?;
                Ok(datasets.into_iter().map(|dataset| Watched::dataset(dataset, *grace)).collect())
            }
            Self::Directory { root, options } => {
                let tables = watcher.engine.discover_new(root, &known).await?;
                for (table, notices) in tables.iter().zip(protect_clones(&watcher.engine, &tables).await) {
                    (watcher.log)(&table.name, Event::Found { uri: table.location.to_string(), is_new: !is_first });
                    notices.into_iter().for_each(|notice| (watcher.log)(&table.name, Event::Notice(notice)));
                }
                let watched = tables.into_iter().map(|table| Watched {
                    name: table.name,
                    location: table.location,
                    engine_options: options.engine_options.clone(),
                    grace: options.grace,
                    dataset: None,
                });
                Ok(watched.collect())
            }
        }
    }
}

impl Watched {
    pub(super) fn dataset(dataset: Dataset, grace: Option<Duration>) -> Self {
        Self {
            name: dataset.id.to_string(),
            location: Location::new(&dataset.registration.uri),
            engine_options: dataset.registration.engine_options.clone(),
            grace: grace.unwrap_or(Duration::from_secs(dataset.grace_seconds)),
            dataset: Some(dataset),
        }
    }

    pub(super) fn has_the_settings_of(&self, other: &Self) -> bool {
        self.dataset.as_ref().zip(other.dataset.as_ref()).is_none_or(|(own, other)| own.has_the_settings_of(other))
    }

    pub(super) fn policy(&self, now: Timestamp) -> Result<TablePolicy> {
        match &self.dataset {
            Some(dataset) => TablePolicy::for_dataset(dataset, now, Some(self.grace)),
            None => Ok(TablePolicy { grace: self.grace, ..TablePolicy::new(now, None, TimeDelta::zero()) }),
        }
    }

    pub(super) fn subject(&self, policy: &TablePolicy) -> Subject {
        let Some(Dataset { sweep_state: state, .. }) = &self.dataset else {
            return Subject::Table { leaves_cleanup_to_sweeps: true };
        };
        // A sweep reads the history to find what must be erased. And only a sweep can tell whether the clock has jumped.
        let is_erasing = policy.erasure.is_some() || state.has_active_erasures;
        let doubts_the_clock = state.braked || state.baseline.is_some_and(|last| wall_clock() - last.at > BELIEVED_GAP);
        Subject::Dataset { leaves_cleanup_to_sweeps: policy.held || is_erasing || doubts_the_clock }
    }
}
