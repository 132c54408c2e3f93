//! Finds the tables under a followed directory (a root) that the catalog does not know yet.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use futures::{StreamExt, stream};
use lake_catalog::{
    Change, Dataset, DatasetId, EnvName, Environment, OwnPolicy, Registration, Root, RuleTexts, TableSettings, Target,
    View,
};
use lake_engine::{Discovered, Location};

use super::clones::is_clone;
use super::entries::{self, Choice, TablePath, entries_of, pattern, set_plain_settings};
use super::origin::{Finder, Origin};
use super::original::{FirstName, Original};
use super::places::{path_from, place_of};
use super::row_rules::{keys_of, note_columns};
use super::time_column;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// What a report calls a followed directory, in place of a table's name.
pub(crate) const DIRECTORY: &str = "*";

/// A table under a root, as it would be registered.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) id: DatasetId,
    pub(crate) registration: Registration,
    pub(crate) policy: OwnPolicy,
    pub(crate) rules: RuleTexts,
    pub(crate) suggestions: Vec<String>,
    pub(crate) is_clone: bool,
    pub(crate) table_id: Option<String>,
    pub(crate) origin: Origin,
    pub(crate) original: Option<Original>,
    /// The dataset that has it by its path, if it was found in a namespace.
    pub(crate) first_name: Option<FirstName>,
    /// The keys of its columns.
    pub(crate) columns: BTreeSet<String>,
    /// Why it cannot use the expires column that it has.
    pub(crate) expires_refusal: Option<String>,
    /// Whether its settings name an expires column, whether or not it has one.
    pub(crate) wants_expires_column: bool,
}

impl Candidate {
    /// It has the settings that need no look at the table.
    pub(crate) fn new(id: DatasetId, mut registration: Registration, settings: &TableSettings) -> Self {
        set_plain_settings(&mut registration, settings);
        let (suggestions, is_clone, table_id, origin, columns) = Default::default();
        Self {
            id,
            registration,
            policy: settings.policy,
            rules: settings.rules.clone(),
            suggestions,
            is_clone,
            table_id,
            origin,
            original: None,
            first_name: None,
            columns,
            expires_refusal: None,
            wants_expires_column: settings.expires_columns.iter().flatten().next().is_some(),
        }
    }

    /// The dataset that it would be. A table that is to stay unregistered is none.
    pub(crate) fn into_dataset(mut self, environment: &Environment) -> Option<Dataset> {
        let idle_days = self.idle_days(environment);
        if let Origin::Renamed(dataset) | Origin::Copy(dataset) = &mut self.origin
            && dataset.policy.own != self.policy
        {
            (dataset.policy.own, dataset.policy.drop_when_idle_days) = (self.policy, idle_days);
        }
        match self.origin {
            Origin::Unregistered => None,
            Origin::Renamed(mut dataset) => {
                dataset.registration = self.registration;
                Some(*dataset)
            }
            Origin::Copy(mut dataset) => {
                (dataset.id, dataset.registration, dataset.table_id) = (self.id, self.registration, None);
                let baseline = dataset.sweep_state.baseline;
                (dataset.sweep_state, dataset.last_swept_at, dataset.last_error) = Default::default();
                dataset.sweep_state.baseline = baseline;
                Some(*dataset)
            }
            origin => {
                let mut dataset =
                    Dataset::unregistered(self.id, self.registration, environment).with_own(self.policy, &self.rules);
                dataset.sweep_state.braked = matches!(origin, Origin::Returned { goes_when_idle: true });
                Some(dataset)
            }
        }
    }

    /// Registers a table that the catalog has no dataset for at its path, as its origin says. Returns its dataset, if any.
    pub(crate) async fn add(&self, change: &mut Change) -> Result<Option<DatasetId>> {
        let uri = &self.registration.uri;
        // The original may have changed while the tables were being read. The next sweep then looks again.
        if let Origin::Renamed(original) | Origin::Copy(original) = &self.origin {
            let now = change.find_dataset(&original.id).await?;
            let at_old_path = |mut now: Dataset| {
                now.registration.uri.clone_from(&original.registration.uri);
                now
            };
            if now.map(at_old_path).is_none_or(|now| !now.has_the_settings_of(original)) {
                return Ok(None);
            }
        }
        let id = match &self.origin {
            Origin::Unregistered => return Ok(change.ignore(uri, self.table_id.as_deref()).await.map(|()| None)?),
            Origin::Renamed(dataset) => {
                if dataset.policy.own != self.policy {
                    change.replace_policy(&Target::Dataset(dataset.id.clone()), self.policy).await?;
                }
                return Ok(change.move_dataset(&dataset.id, uri).await.map(|()| Some(dataset.id.clone()))?);
            }
            _ => free_name(change, self.id.clone()).await?,
        };
        self.store(change, &id).await?;
        if let (Origin::Returned { goes_when_idle }, Some(table_id)) = (&self.origin, &self.table_id) {
            change.set_table_id(&id, table_id).await?;
            if *goes_when_idle {
                change.trip_brake(&id).await?;
            }
        }
        Ok(Some(id))
    }

    /// Gives the dataset `id` all of its settings, and no others.
    pub(crate) async fn store(&self, change: &mut Change, id: &DatasetId) -> Result<()> {
        let target = Target::Dataset(id.clone());
        change.register(id, &self.registration).await?;
        change
            .await_expires_column(id, self.wants_expires_column && self.registration.expires_column.is_none())
            .await?;
        change.replace_policy(&target, self.policy).await?;
        change.replace_rules(&target, &self.rules).await?;
        if let Some(original) = &self.original {
            original.pass_on_to(change, id).await?;
        }
        note_columns(change, id, &self.columns).await
    }
}

/// A table under a root that could not be read.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub(crate) table: Discovered,
    pub(crate) error: String,
}

impl Unreadable {
    /// A followed directory that could not be listed.
    pub(crate) fn directory(root: &Root, error: &dyn Display) -> Self {
        let table = Discovered::new(DIRECTORY, Location::new(&root.uri));
        Self { table, error: format!("could not look for new tables: {error}") }
    }

    /// It has no settings of its own, and a name that may differ from the one that it will get.
    pub(crate) fn as_dataset(&self, environment: &Environment) -> Result<Dataset> {
        let named = |name| DatasetId::new(environment.name.clone(), name);
        let id = named(&self.table.name).or_else(|_| named(DIRECTORY))?;
        Ok(Dataset::unregistered(id, Registration::new(self.table.location.as_str()), environment))
    }
}

impl Retention {
    /// The tables under `root` whose place is not `known`. Where `roots` are nested, a table belongs to the innermost.
    pub(crate) async fn tables_under(
        &self,
        root: &str,
        roots: &[Root],
        known: &HashSet<String>,
    ) -> Result<Vec<Discovered>> {
        let place = place_of(root);
        let others = roots.iter().map(|other| place_of(&other.uri));
        let inner: Vec<_> = others.filter(|other| *other != place && path_from(&place, other).is_some()).collect();
        let mut tables = self.engine.discover_new(&Location::new(root), known).await?;
        if !tables.is_empty() {
            let moved = self.moved_tables().await?;
            for table in &mut tables {
                table.location = moved.get(&table.location).unwrap_or(&table.location).clone();
            }
        }
        tables.retain(|table| {
            let place = table.location.place();
            !known.contains(&place) && !inner.iter().any(|other| path_from(other, &place).is_some())
        });
        Ok(tables)
    }

    /// Those of [`Self::tables_under`] that the root's globs and entries take in, each once.
    pub(crate) async fn new_tables(
        &self,
        root: &Root,
        roots: &[Root],
        known: &HashSet<String>,
        finder: Finder,
    ) -> Result<Vec<Result<Candidate, Unreadable>>> {
        let excluded = root.exclude.iter().map(|glob| pattern(glob)).collect::<Result<Vec<_>, _>>()?;
        let (entries, root_place, mut seen, mut looks) =
            (entries_of(root), place_of(&root.uri), HashSet::new(), Vec::new());
        for table in self.tables_under(&root.uri, roots, known).await? {
            let place = table.location.place();
            let path = TablePath { name: &table.name, path: path_from(&root_place, &place) };
            let Some((name, settings)) = entries::refined(entries.iter().filter(|entry| entries::matches(entry, path)))
            else {
                continue;
            };
            if settings.ignore == Some(true)
                || excluded.iter().any(|glob| glob.matches(&table.name))
                || !seen.insert(place)
            {
                continue;
            }
            looks.push(async move {
                let look = async {
                    let id = DatasetId::new(root.environment.clone(), name.as_ref().unwrap_or(&table.name))?;
                    self.candidate(id, &table.location, &settings).await
                };
                look.await.map_err(|error| Unreadable { table, error: error.to_string() })
            });
        }
        let mut found: Vec<_> = stream::iter(looks).buffered(READS_AT_ONCE).collect().await;
        if found.iter().any(Result::is_ok) {
            let environments = self.catalog.view().await?.environments().await?;
            let environment = environments.iter().find(|environment| environment.name == root.environment);
            self.find_origins(environment, (finder, Some(root)), found.iter_mut().flatten().collect()).await?;
        }
        Ok(found)
    }

    /// The known tables whose URI has become a link, as a map from the link's target to the known URI.
    ///
    /// If such a table were taken for a new one, it would be registered twice, and lose rows that its override keeps.
    pub(crate) async fn moved_tables(&self) -> Result<HashMap<Location, Location>> {
        let known: HashSet<_> = self.catalog.view().await?.known_uris().await?.into_iter().collect();
        let mut moved = HashMap::new();
        for uri in &known {
            if let Ok(location) = self.engine.locate(uri).await
                && !known.contains(location.as_str())
            {
                moved.insert(location, Location::new(uri));
            }
        }
        Ok(moved)
    }

    pub(crate) async fn candidate(
        &self,
        id: DatasetId,
        location: &Location,
        settings: &TableSettings,
    ) -> Result<Candidate> {
        let mut candidate = Candidate::new(id, Registration::new(location.as_str()), settings);
        let [time, expires] = Choice::of(settings);
        let chosen = async {
            let mut table = self.engine.open(location, None).await?;
            let columns = table.columns().await?;
            candidate.suggestions = time_column::suggestions(&columns);
            candidate.columns = keys_of(&columns);
            candidate.is_clone = is_clone(table.as_mut()).await?;
            if let Some(table) = table.copies() {
                candidate.table_id = table.id().await?;
                candidate.first_name = self.first_name(location, candidate.table_id.as_deref()).await?;
                if let Some(first) = candidate.first_name.as_ref().filter(|first| !first.gives_way()) {
                    return Err(first.refusal());
                }
            }
            let time = time.make(table.as_mut(), &columns).await?;
            let has_expires = columns.iter().any(|found| expires.names.contains(&found.name));
            Ok(match expires.make(table.as_mut(), &columns).await? {
                // Without their own expiry, its rows might go by their age too soon.
                Err(refusal) if has_expires => (Err(candidate.expires_refusal.insert(refusal).clone()), None),
                expires => (time, expires.unwrap_or_default()),
            })
        };
        let (time, expires) = match chosen.await {
            Err(error @ Error::Engine { source: lake_engine::Error::TooNew { .. } }) => (Err(error.to_string()), None),
            chosen => chosen?,
        };
        let registration = &mut candidate.registration;
        registration.flag = time.clone().err().filter(|_| expires.is_none());
        (registration.time_column, registration.expires_column) = (time.unwrap_or_default(), expires);
        Ok(candidate)
    }
}

/// `wanted`, or if another table has that name, the first free one of `wanted-2`, `wanted-3` and so on.
pub(crate) async fn free_name(view: &mut View, wanted: DatasetId) -> Result<DatasetId> {
    let (mut id, mut number) = (wanted.clone(), 1);
    while view.find_dataset(&id).await?.is_some() {
        number += 1;
        id = DatasetId::new(EnvName::clone(wanted.environment()), &format!("{}-{number}", wanted.name()))?;
    }
    Ok(id)
}
