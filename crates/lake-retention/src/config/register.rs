use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lake_catalog::{Change, Dataset, DatasetId, EnvName, Registration, TableSettings, Target, TimeColumnSetting};
use lake_engine::{ColumnKind, Location, OpenOptions, Table, TableEngine, TimeColumn, wall_clock};
use serde::Serialize;

use super::consent::Edit;
use crate::assess::Options;
use crate::datasets::clones::is_clone;
use crate::datasets::entries::settings_of;
use crate::datasets::original::Original;
use crate::datasets::places::datasets_by_place;
use crate::datasets::row_rules::{keys_of, missing_columns, note_columns};
use crate::datasets::time_column::{self, setting_of};
use crate::filter::parsed;
use crate::notices::Notice;
use crate::{Result, Retention};

/// The settings to give a dataset. Those left at `None` stay as they are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DatasetSettings {
    /// Its time column, or `Some(None)` to stop its rows from expiring.
    pub time_column: Option<Option<TimeColumn>>,
    /// The column with each row's own expiry, or `Some(None)` for none.
    pub expires_column: Option<Option<TimeColumn>>,
    /// Its own grace period, or `Some(None)` for its environment's.
    pub grace: Option<Option<Duration>>,
    /// Whether sweeps add new rows to its indices.
    pub refresh_indices: Option<bool>,
    /// The engine's own [options](OpenOptions::engine_options) to set, or with `None` to remove. The others stay as they are.
    pub engine_options: BTreeMap<String, Option<String>>,
}

/// The columns of some [`DatasetSettings`], as the catalog stores them.
#[derive(Clone, Debug)]
struct Columns {
    time: Option<TimeColumnSetting>,
    expires: Option<TimeColumnSetting>,
}

impl DatasetSettings {
    fn needs_the_table(&self) -> bool {
        [&self.time_column, &self.expires_column].iter().any(|column| matches!(column, Some(Some(_))))
            || self.engine_options.values().any(Option::is_some)
    }

    /// Opens the table with the options that these settings set, which the engine thereby checks.
    async fn open(&self, engine: &dyn TableEngine, location: &Location) -> Result<Box<dyn Table>> {
        let mut options = OpenOptions::default();
        let set = self.engine_options.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        options.engine_options.extend(set);
        Ok(engine.open_with(location, options).await?)
    }

    async fn check(&self, table: &mut dyn Table) -> Result<Columns> {
        let mut columns = Columns { time: None, expires: None };
        if let Some(Some(column)) = &self.time_column {
            time_column::check(table, column).await?;
            columns.time = Some(setting_of(column));
        }
        if let Some(Some(column)) = &self.expires_column {
            let (mut column, all) = (column.clone(), table.columns().await?);
            // A table with two columns of epochs most likely counts both in one unit.
            if all.iter().any(|found| found.name == column.name && found.kind == ColumnKind::Number) {
                column.unit = column.unit.or(self.time_column.iter().flatten().find_map(|time| time.unit));
            }
            time_column::check(table, &column).await.map_err(for_expires_column)?;
            columns.expires = Some(setting_of(&column));
        }
        Ok(columns)
    }
}

fn for_expires_column(mut error: lake_engine::Error) -> lake_engine::Error {
    if let lake_engine::Error::BadTimeColumn { reason, .. } = &mut error {
        *reason = reason.replace("--time-unit", "--expires-unit");
    }
    error
}

/// Registers a table, or changes its settings. Made by [`Retention::registration`] or [`Retention::update`].
#[derive(Clone, Debug)]
pub struct Register {
    id: DatasetId,
    location: Location,
    settings: DatasetSettings,
    columns: Columns,
    /// The keys of all the table's columns, if it was read.
    column_keys: BTreeSet<String>,
    suggestions: Vec<String>,
    is_clone: bool,
    confirms_time_forms: bool,
    /// For a table that is not registered yet.
    original: Option<Original>,
    notices: Vec<Notice>,
}

/// What [`Register`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RegisterReport {
    /// The dataset as it now is.
    #[serde(flatten)]
    pub dataset: Dataset,
    /// Whether it is new.
    pub created: bool,
    /// Whether it is new or has other settings than before.
    pub changed: bool,
    /// The columns most likely to hold its rows' times.
    pub suggested_time_columns: Vec<String>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

impl Retention {
    /// Checks that a table is at `uri` and that `settings` suit it.
    pub async fn registration(&self, id: DatasetId, uri: &str, settings: DatasetSettings) -> Result<Register> {
        let environment = self.catalog.view().await?.environment(id.environment()).await?;
        let location = self.engine.locate(uri).await?;
        let location = self.moved_tables().await?.remove(&location).unwrap_or(location);
        let mut table = settings.open(&*self.engine, &location).await?;
        let (all, stored) = (table.columns().await?, self.catalog.view().await?.dataset_at(location.as_str()).await?);
        let (suggestions, column_keys) = (time_column::suggestions(&all), keys_of(&all));
        let columns = settings.check(table.as_mut()).await?;
        let is_clone = is_clone(table.as_mut()).await?;
        let confirms_time_forms = self.confirms_time_forms(&settings, stored.as_ref()).await;
        let table_id = match table.copies().filter(|_| stored.is_none()) {
            Some(table) => table.id().await?,
            None => None,
        };
        if let Some(first) = self.first_name(&location, table_id.as_deref()).await? {
            return Err(first.refusal());
        }
        let original = self.original_of(table_id.as_deref()).await?;
        let mut notices = Vec::new();
        for hold in &parsed(&environment.filters)?.holds {
            if missing_columns(table.as_mut(), hold).await?.len() == hold.columns().count() {
                notices.push(Notice::hold_lacks_columns(hold));
            }
        }
        Ok(Register {
            id,
            location,
            settings,
            columns,
            column_keys,
            suggestions,
            is_clone,
            confirms_time_forms,
            original,
            notices,
        })
    }

    /// Checks that `settings` suit a registered dataset. Only a new time column or engine option needs its table to be there.
    pub async fn update(&self, id: DatasetId, settings: DatasetSettings) -> Result<Register> {
        let stored = self.catalog.view().await?.dataset(&id).await?;
        let confirms_time_forms = self.confirms_time_forms(&settings, Some(&stored)).await;
        let location = Location::new(&stored.registration.uri);
        let columns = match settings.needs_the_table() {
            true => settings.check(settings.open(&*self.engine, &location).await?.as_mut()).await?,
            false => Columns { time: None, expires: None },
        };
        Ok(Register {
            id,
            location,
            settings,
            columns,
            column_keys: BTreeSet::new(),
            suggestions: Vec::new(),
            is_clone: false,
            original: None,
            notices: Vec::new(),
            confirms_time_forms,
        })
    }

    /// Whether setting the time column lets rows expire that have waited for that. If the table has none, it changes nothing.
    async fn confirms_time_forms(&self, settings: &DatasetSettings, stored: Option<&Dataset>) -> bool {
        let waits =
            |dataset: &&Dataset| settings.time_column.is_some() && dataset.sweep_state.has_unconfirmed_time_forms;
        let Some(dataset) = stored.filter(waits) else { return false };
        self.assess(dataset, wall_clock(), None, Options::default())
            .await
            .map_or(true, |found| found.has_unconfirmed_times)
    }

    /// Forgets a dataset and changes no version of its table. No sweep registers that table again.
    ///
    /// Unless forced, it refuses one that has data in a cold tier.
    pub async fn unregister(&self, id: &DatasetId, force: bool) -> Result<Dataset> {
        if !force {
            self.refuse_cold_data(&Target::Dataset(id.clone())).await?;
        }
        let mut change = self.change().await?;
        let dataset = change.unregister(id).await?;
        change.commit().await?;
        self.unmark_tables(vec![&dataset]).await;
        Ok(dataset)
    }
}

impl Edit for Register {
    type Report = RegisterReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.id.environment()]
    }

    fn clones(&self) -> Vec<&str> {
        self.is_clone.then_some(self.location.as_str()).into_iter().collect()
    }

    async fn write(&self, change: &mut Change) -> Result<RegisterReport> {
        if self.original.as_ref().is_some_and(|original| original.has_moved && original.dataset.id == self.id) {
            change.move_dataset(&self.id, self.location.as_str()).await?;
        }
        let existing = change.dataset_at(self.location.as_str()).await?;
        let created = existing.is_none();
        if let Some(other) = datasets_by_place(change).await?.remove(&self.location.place()).filter(|_| created) {
            let message = format!("that table is already registered as `{}`, at {}", other.id, other.registration.uri);
            return Err(lake_catalog::Error::Taken { message }.into());
        }
        let mut registration =
            existing.map_or_else(|| Registration::new(self.location.as_str()), |old| old.registration);
        if self.settings.time_column.is_some() {
            (registration.time_column, registration.flag, registration.copy_of) =
                (self.columns.time.clone(), None, None);
        }
        if self.settings.expires_column.is_some() {
            registration.expires_column.clone_from(&self.columns.expires);
        }
        if let Some((time, _)) = (registration.time_column.as_ref().zip(registration.expires_column.as_ref()))
            .filter(|(time, expires)| time.name == expires.name)
        {
            let message = format!("`{}` cannot be both the time column and the expires column", time.name);
            return Err(lake_catalog::Error::Invalid { message }.into());
        }
        if let Some(grace) = self.settings.grace {
            change.environment(self.id.environment()).await?.ensure_changeable()?;
            registration.set_grace(grace);
        }
        registration.refresh_indices = self.settings.refresh_indices.unwrap_or(registration.refresh_indices);
        for (name, value) in &self.settings.engine_options {
            match value {
                Some(value) => registration.engine_options.insert(name.clone(), value.clone()),
                None => registration.engine_options.remove(name),
            };
        }
        let changed = change.register(&self.id, &registration).await? || self.confirms_time_forms;
        if self.confirms_time_forms {
            let target = Target::Dataset(self.id.clone());
            change.confirm_time_forms(&self.id).await?;
            change.confirm_due_rows(&target).await?;
            change.record("dataset.time_forms_confirmed", &target, ()).await?;
        }
        if let Some(original) = self.original.as_ref().filter(|_| created) {
            let (TableSettings { policy, rules, .. }, target) =
                (settings_of(&original.dataset), Target::Dataset(self.id.clone()));
            if original.dataset.id.environment() == self.id.environment() {
                change.replace_policy(&target, policy).await?;
                change.replace_rules(&target, &rules).await?;
            }
            original.pass_on_to(change, &self.id).await?;
        }
        note_columns(change, &self.id, &self.column_keys).await?;
        let dataset = change.dataset(&self.id).await?;
        Ok(RegisterReport {
            dataset,
            created,
            changed,
            suggested_time_columns: self.suggestions.clone(),
            notices: self.notices.clone(),
        })
    }
}
