//! Works out a table's settings from the entries of its followed directory.

use glob::Pattern;
use lake_catalog::{Dataset, Registration, Root, TableEntry, TableSettings, TimeColumnSetting};
use lake_engine::{Column, ColumnKind, Error, Table};

use super::places::path_from;
use super::time_column::{self, column_of, setting_of};
use crate::Result;

/// A table under a followed directory.
#[derive(Clone, Copy)]
pub(crate) struct TablePath<'a> {
    /// The name that discovery gives it.
    pub(crate) name: &'a str,
    /// Its path from the directory. There is none if a link leads elsewhere.
    pub(crate) path: Option<&'a str>,
}

pub(crate) fn pattern(glob: &str) -> Result<Pattern, lake_catalog::Error> {
    Pattern::new(glob)
        .map_err(|error| lake_catalog::Error::Invalid { message: format!("`{glob}` is not a glob: {}", error.msg) })
}

pub(crate) fn matches(entry: &TableEntry, table: TablePath<'_>) -> bool {
    let name = match entry.within.as_str() {
        "" => Some(table.name),
        within if table.path == Some(within) => table.name.rsplit('/').next(),
        within => path_from(within, table.name),
    };
    name.is_some_and(|name| entry.glob.iter().all(|glob| pattern(glob).is_ok_and(|glob| glob.matches(name))))
}

/// The dataset's name, if an entry gives one, and its settings. None if there is no entry.
pub(crate) fn refined<'a>(
    entries: impl IntoIterator<Item = &'a TableEntry>,
) -> Option<(Option<String>, TableSettings)> {
    entries.into_iter().fold(None, |so_far, entry| {
        let (name, settings): (Option<String>, TableSettings) = so_far.filter(|_| !entry.separate).unwrap_or_default();
        Some((entry.name.clone().or(name), settings.refined_by(&entry.settings)))
    })
}

/// A directory's entries. One that no policy file has set up counts as having one, with its time column.
pub(crate) fn entries_of(root: &Root) -> Vec<TableEntry> {
    if !root.entries.is_empty() {
        return root.entries.clone();
    }
    vec![with_time_column(root.time_column.as_ref())]
}

/// An entry for all the tables of a directory.
pub(crate) fn with_time_column(column: Option<&TimeColumnSetting>) -> TableEntry {
    let mut entry = TableEntry::default();
    entry.settings.time_columns = column.map(|column| vec![column.name.clone()]);
    entry.settings.time_unit = column.and_then(|column| column.unit.clone());
    entry
}

/// The settings of an entry that would give a table all that this dataset has.
pub(crate) fn settings_of(dataset: &Dataset) -> TableSettings {
    let registration = &dataset.registration;
    let names = |column: &Option<TimeColumnSetting>| column.as_ref().map(|column| vec![column.name.clone()]);
    let unit = |column: &Option<TimeColumnSetting>| column.as_ref().and_then(|column| column.unit.clone());
    TableSettings {
        time_columns: names(&registration.time_column),
        time_unit: unit(&registration.time_column),
        expires_columns: names(&registration.expires_column),
        expires_unit: unit(&registration.expires_column),
        policy: dataset.policy.own,
        grace_seconds: registration.own_grace_seconds,
        refresh_indices: (!registration.refresh_indices).then_some(false),
        options: registration.engine_options.clone(),
        rules: dataset.own_filters.rule_texts(),
        ignore: None,
    }
}

/// The settings that need no look at the table.
pub(crate) fn set_plain_settings(registration: &mut Registration, settings: &TableSettings) {
    registration.own_grace_seconds = settings.grace_seconds;
    registration.refresh_indices = settings.refresh_indices.unwrap_or(true);
    registration.engine_options.clone_from(&settings.options);
}

/// Some columns, of which a table is to use the first that it has.
pub(crate) struct Choice<'a> {
    pub(crate) names: &'a [String],
    pub(crate) unit: Option<&'a String>,
}

impl<'a> Choice<'a> {
    /// Those for the time column, and those for the expires column.
    pub(crate) fn of(settings: &'a TableSettings) -> [Self; 2] {
        let expires_unit = settings.expires_unit.as_ref().or(settings.time_unit.as_ref());
        [(&settings.time_columns, settings.time_unit.as_ref()), (&settings.expires_columns, expires_unit)]
            .map(|(names, unit)| Self { names: names.as_deref().unwrap_or_default(), unit })
    }

    /// The inner error says why the table can use none. A column that it has and cannot use ends the search.
    pub(crate) async fn make(
        &self,
        table: &mut dyn Table,
        columns: &[Column],
    ) -> Result<Result<Option<TimeColumnSetting>, String>> {
        let mut first_refusal = None;
        for name in self.names {
            let setting =
                TimeColumnSetting::new(name, self.unit.filter(|_| name != TimeColumnSetting::WRITTEN).cloned());
            let (mut column, kind) =
                (column_of(&setting)?, columns.iter().find(|found| found.name == *name).map(|found| found.kind));
            // The unit applies only to the tables in which the column has epochs: as numbers, or else as text.
            if kind.is_some_and(|kind| kind != ColumnKind::Number) {
                let unit = column.unit.take().filter(|_| kind == Some(ColumnKind::Text));
                if unit.is_some() && time_column::check(table, &column).await.is_err() {
                    column.unit = unit;
                }
            }
            match time_column::check(table, &column).await {
                Ok(()) => return Ok(Ok(Some(setting_of(&column)))),
                Err(error @ Error::BadTimeColumn { .. }) if kind.is_some() => return Ok(Err(error.to_string())),
                Err(error @ Error::BadTimeColumn { .. }) => first_refusal = first_refusal.or(Some(error.to_string())),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(first_refusal.map_or(Ok(None), Err))
    }
}
