use std::collections::{BTreeSet, HashSet};

use lake_catalog::{Change, Dataset, EnvName, Root};
use lake_engine::{Location, TimeColumn, Timestamp};
use serde::Serialize;

use super::consent::Edit;
use super::impact::Impact;
use crate::datasets::entries::with_time_column;
use crate::datasets::new_tables::{Candidate, Unreadable};
use crate::datasets::origin::{Finder, Origin};
use crate::datasets::places::{datasets_by_place, place_of};
use crate::datasets::row_rules::note_columns;
use crate::datasets::time_column::{self, setting_of};
use crate::notices::Notice;
use crate::{Result, Retention};

/// How [`Retention::discovery`] treats a root.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiscoveryOptions {
    /// With none, a root that is already followed keeps the column that it has.
    pub time_column: Option<TimeColumn>,
    /// Globs for the names of tables to leave out. They are added to those that a followed root has already.
    pub exclude: Vec<String>,
    /// Registers the tables that are there now, and changes nothing about whether sweeps follow the root.
    pub once: bool,
}

/// Registers the tables under a root, and normally follows it from then on. Made by [`Retention::discovery`].
#[derive(Clone, Debug)]
pub struct Discovery {
    root: Root,
    tables: Vec<Result<Candidate, Unreadable>>,
    notices: Vec<Notice>,
    once: bool,
}

/// What [`Discovery`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiscoveryReport {
    /// The root, as sweeps will follow it.
    pub root: Root,
    /// Whether sweeps look for new tables under the root.
    pub followed: bool,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// In a dry run: what the policy would delete from each table that would start to expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Vec<Impact>>,
    /// How many tables are newly registered.
    pub registered: u64,
    /// How many could not be read.
    pub errors: u64,
    /// Every table under the root.
    pub datasets: Vec<DiscoveredTable>,
    /// What else the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

/// What became of a discovered table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DiscoveryStatus {
    /// It is newly registered.
    Registered,
    /// It was registered without a time column, and now has the root's.
    Updated,
    /// It was already registered, and is left as it was.
    Known,
    /// It could not be read.
    Failed,
}

/// One table under a root.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiscoveredTable {
    /// Its `ENV/NAME`.
    pub dataset: String,
    /// Its location.
    pub uri: String,
    /// What became of it.
    pub status: DiscoveryStatus,
    /// The column that its rows expire by.
    pub time_column: Option<String>,
    /// `written`, if its rows age by their commits instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_by: Option<&'static str>,
    /// The columns most likely to hold its rows' times.
    pub suggested_time_columns: Vec<String>,
    /// Why it did not get the root's time column.
    pub flag: Option<String>,
    /// Why it could not be read.
    pub error: Option<String>,
}

impl Retention {
    /// Looks at every table under `uri`.
    pub async fn discovery(&self, environment: EnvName, uri: &str, options: DiscoveryOptions) -> Result<Discovery> {
        let DiscoveryOptions { time_column: column, exclude, once } = options;
        let mut view = self.catalog.view().await?;
        view.environment(&environment).await?;
        let roots = view.roots().await?;
        drop(view);

        let location = self.engine.locate(uri).await?;
        let known = roots.iter().find(|root| root.uri == location.as_str());
        let followed = known.and_then(|root| root.time_column.clone());
        let column = column.filter(|column| followed != Some(setting_of(column)));
        let mut root = Root::new(location.as_str(), environment, column.as_ref().map(setting_of).or(followed));
        let globs: BTreeSet<_> = known.into_iter().flat_map(|root| root.exclude.clone()).chain(exclude).collect();
        root.exclude = globs.into_iter().collect();
        // What a policy file says of the tables still holds, apart from their time column.
        root.entries = known.map(|root| root.entries.clone()).unwrap_or_default();
        if column.is_some() && !root.entries.is_empty() {
            root.entries.push(with_time_column(root.time_column.as_ref()));
        }
        let tables = self.new_tables(&root, &roots, &HashSet::new(), Finder::Discover).await?;

        // A column that suits none of the tables is most likely mistyped, so it is an error and not a flag on each.
        if let Some(column) = column
            && tables
                .iter()
                .flatten()
                .all(|table| table.registration.time_column.is_none() && table.registration.copy_of.is_none())
            && let Some(first) = tables.iter().flatten().next()
        {
            let mut table = self.engine.open(&Location::new(&first.registration.uri), None).await?;
            time_column::check(table.as_mut(), &column).await?;
        }
        let notices = self.engine.discover_remnants(&location).await?.iter().map(Notice::half_deleted).collect();
        Ok(Discovery { root, tables, notices, once })
    }

    /// What applying `discovery` would do, with the rows that would be due at `now`. It changes nothing.
    pub async fn preview_discovery(&self, discovery: &Discovery, now: Timestamp) -> Result<DiscoveryReport> {
        let mut change = self.change().await?;
        let report = discovery.write(&mut change).await?;
        let mut datasets = Vec::new();
        for table in report.datasets.iter().filter(|table| table.status != DiscoveryStatus::Known) {
            if table.status != DiscoveryStatus::Failed {
                datasets.extend(Some(change.dataset(&table.dataset.parse()?).await?).filter(Dataset::can_lose_rows));
            }
        }
        // Dropping the change undoes it, and unlocks the catalog before the tables are read.
        drop(change);
        Ok(DiscoveryReport { dry_run: true, due: Some(self.impacts(&datasets, now).await), ..report })
    }

    /// The root need not exist any more.
    pub async fn root_to_forget(&self, environment: EnvName, uri: &str) -> ForgetRoot {
        let location = self.engine.locate(uri).await.unwrap_or_else(|_| Location::new(uri.trim_end_matches('/')));
        ForgetRoot { environment, location }
    }
}

/// Stops following a root, whose datasets stay registered. Made by [`Retention::root_to_forget`].
#[derive(Clone, Debug)]
pub struct ForgetRoot {
    environment: EnvName,
    location: Location,
}

impl Edit for ForgetRoot {
    type Report = Location;

    fn environments(&self) -> Vec<&EnvName> {
        vec![&self.environment]
    }

    async fn write(&self, change: &mut Change) -> Result<Location> {
        change.forget_root(&self.environment, self.location.as_str()).await?;
        Ok(self.location.clone())
    }
}

impl Edit for Discovery {
    type Report = DiscoveryReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![&self.root.environment]
    }

    fn clones(&self) -> Vec<&str> {
        let clones = self.tables.iter().flatten().filter(|table| table.is_clone);
        clones.map(|table| table.registration.uri.as_str()).collect()
    }

    async fn write(&self, change: &mut Change) -> Result<DiscoveryReport> {
        let is_twin = |other: &Root| other.uri != self.root.uri && place_of(&other.uri) == place_of(&self.root.uri);
        if let Some(other) = change.roots().await?.into_iter().find(is_twin) {
            let message = format!("`{}` already follows that root, as {}", other.environment, other.uri);
            return Err(lake_catalog::Error::Taken { message }.into());
        }
        if !self.once {
            change.follow(&self.root).await?;
        }
        let followed = change.roots().await?.iter().any(|root| root.uri == self.root.uri);
        let mut known = datasets_by_place(change).await?;
        let mut datasets = Vec::new();
        for table in &self.tables {
            datasets.push(match table {
                Ok(candidate) => {
                    register(change, candidate, known.remove(&place_of(&candidate.registration.uri))).await?
                }
                Err(Unreadable { table, error }) => DiscoveredTable {
                    dataset: format!("{}/{}", self.root.environment, table.name),
                    uri: table.location.to_string(),
                    status: DiscoveryStatus::Failed,
                    time_column: None,
                    age_by: None,
                    suggested_time_columns: Vec::new(),
                    flag: None,
                    error: Some(error.clone()),
                },
            });
        }
        let count = |status| datasets.iter().filter(|table| table.status == status).count() as u64;
        let (registered, errors) = (count(DiscoveryStatus::Registered), count(DiscoveryStatus::Failed));
        Ok(DiscoveryReport {
            root: self.root.clone(),
            followed,
            dry_run: false,
            due: None,
            registered,
            errors,
            datasets,
            notices: self.notices.clone(),
        })
    }
}

async fn register(change: &mut Change, candidate: &Candidate, known: Option<Dataset>) -> Result<DiscoveredTable> {
    let found = &candidate.registration;
    let (id, registration, status) = match known {
        None => {
            let changed = || lake_catalog::Error::Taken {
                message: format!("the original of {} has changed meanwhile", found.uri),
            };
            let status = if matches!(candidate.origin, Origin::Renamed(_)) {
                DiscoveryStatus::Known
            } else {
                DiscoveryStatus::Registered
            };
            (candidate.add(change).await?.ok_or_else(changed)?, found.clone(), status)
        }
        Some(mut known)
            if known.id.environment() == candidate.id.environment()
                && known.registration.time_column.is_none()
                && known.registration.copy_of.is_none() =>
        {
            known.registration.time_column.clone_from(&found.time_column);
            known.registration.flag.clone_from(&found.flag);
            let status = if found.time_column.is_some() { DiscoveryStatus::Updated } else { DiscoveryStatus::Known };
            (known.id, known.registration, status)
        }
        Some(known) => (known.id, known.registration, DiscoveryStatus::Known),
    };
    change.register(&id, &registration).await?;
    note_columns(change, &id, &candidate.columns).await?;
    Ok(DiscoveredTable {
        dataset: id.to_string(),
        uri: registration.uri,
        status,
        age_by: registration.time_column.as_ref().filter(|column| column.is_written()).map(|_| "written"),
        time_column: registration.time_column.filter(|column| !column.is_written()).map(|column| column.name),
        suggested_time_columns: candidate.suggestions.clone(),
        flag: registration.flag,
        error: None,
    })
}
