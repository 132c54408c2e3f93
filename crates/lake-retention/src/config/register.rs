use std::collections::BTreeMap;

use lake_catalog::{Change, Dataset, DatasetId, EnvName, Registration, Target};
use lake_engine::{Location, Table, TimeColumn};
use serde::Serialize;

use super::consent::Edit;
use crate::datasets::table_identity::datasets_by_place;
use crate::datasets::time_column::{self, setting_of};
use crate::{Result, Retention};

/// The settings to give a dataset. Those left at `None` stay as they are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DatasetSettings {
    /// Its time column, or `Some(None)` to stop its rows from expiring.
    pub time_column: Option<Option<TimeColumn>>,
    /// Whether sweeps add new rows to its indices.
    pub refresh_indices: Option<bool>,
    /// The engine's own [options](Table::set_option) to set, or with `None` to remove. The others stay as they are.
    pub engine_options: BTreeMap<String, Option<String>>,
}

impl DatasetSettings {
    fn needs_the_table(&self) -> bool {
        matches!(self.time_column, Some(Some(_))) || self.engine_options.values().any(Option::is_some)
    }

    async fn check(&self, table: &mut dyn Table) -> Result<()> {
        for (name, value) in &self.engine_options {
            value.iter().try_for_each(|value| table.set_option(name, value))?;
        }
        if let Some(Some(column)) = &self.time_column {
            time_column::check(table, column).await?;
        }
        Ok(())
    }
}

/// Registers a table, or changes its settings. Made by [`Retention::registration`] or [`Retention::update`].
#[derive(Clone, Debug)]
pub struct Register {
    id: DatasetId,
    location: Location,
    settings: DatasetSettings,
    suggestions: Vec<String>,
    is_clone: bool,
    /// None if the table was not read.
    lineage: Option<Vec<u64>>,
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
}

impl Retention {
    /// Checks that a table is at `uri` and that `settings` suit it.
    pub async fn registration(&self, id: DatasetId, uri: &str, settings: DatasetSettings) -> Result<Register> {
        self.catalog.view().await?.environment(id.environment()).await?;
        let location = self.engine.locate(uri).await?;
        let location = self.moved_tables().await?.remove(&location).unwrap_or(location);
        let mut table = self.engine.open(&location, None).await?;
        let suggestions = time_column::suggestions(&table.columns().await?);
        settings.check(table.as_mut()).await?;
        let (is_clone, lineage) = (!table.sources().await?.is_empty(), Some(table.lineage().await?));
        Ok(Register { id, location, settings, suggestions, is_clone, lineage })
    }

    /// Checks that `settings` suit a registered dataset. Only a new time column or engine option needs its table to be there.
    pub async fn update(&self, id: DatasetId, settings: DatasetSettings) -> Result<Register> {
        let location = Location::new(self.catalog.view().await?.dataset(&id).await?.registration.uri);
        if settings.needs_the_table() {
            settings.check(self.engine.open(&location, None).await?.as_mut()).await?;
        }
        Ok(Register { id, location, settings, suggestions: Vec::new(), is_clone: false, lineage: None })
    }

    /// Forgets a dataset without touching its table. No sweep registers that table again.
    ///
    /// Unless forced, it refuses one that has data in a cold tier.
    pub async fn unregister(&self, id: &DatasetId, force: bool) -> Result<Dataset> {
        if !force {
            self.refuse_cold_data(&Target::Dataset(id.clone())).await?;
        }
        let mut change = self.change().await?;
        let dataset = change.unregister(id).await?;
        change.commit().await?;
        Ok(dataset)
    }
}

impl Edit for Register {
    type Report = RegisterReport;

    fn environment(&self) -> &EnvName {
        self.id.environment()
    }

    fn clones(&self) -> Vec<&str> {
        self.is_clone.then_some(self.location.as_str()).into_iter().collect()
    }

    async fn write(&self, change: &mut Change) -> Result<RegisterReport> {
        let existing = change.dataset_at(self.location.as_str()).await?;
        let created = existing.is_none();
        if let Some(other) = datasets_by_place(change).await?.remove(&self.location.place()).filter(|_| created) {
            let message = format!("that table is already registered as `{}`, at {}", other.id, other.registration.uri);
            return Err(lake_catalog::Error::Taken { message }.into());
        }
        let mut registration =
            existing.map_or_else(|| Registration::new(self.location.as_str()), |old| old.registration);
        if let Some(column) = &self.settings.time_column {
            (registration.time_column, registration.flag, registration.copy_of) =
                (column.as_ref().map(setting_of), None, None);
        }
        registration.refresh_indices = self.settings.refresh_indices.unwrap_or(registration.refresh_indices);
        for (name, value) in &self.settings.engine_options {
            match value {
                Some(value) => registration.engine_options.insert(name.clone(), value.clone()),
                None => registration.engine_options.remove(name),
            };
        }
        let changed = change.register(&self.id, &registration).await?;
        if let Some(lineage) = &self.lineage {
            change.set_lineage(&self.id, lineage).await?;
        }
        let dataset = change.dataset(&self.id).await?;
        Ok(RegisterReport { dataset, created, changed, suggested_time_columns: self.suggestions.clone() })
    }
}
