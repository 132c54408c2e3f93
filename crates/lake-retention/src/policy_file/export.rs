//! Writes the policy file that matches the catalog.
//!
//! It starts from the environments and their followed directories, and plans that file. Each table that the plan would
//! change then gets an entry of its own.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use lake_catalog::{DEFAULT_GRACE, EnvName, Environment, PolicyFileMark, TableEntry, TableSettings};
use toml::Value;

use super::layout::{Stored, canonical};
use super::{EntrySpec, EnvironmentSpec, PolicyFile, stores};
use crate::datasets::entries::{entries_of, settings_of};
use crate::datasets::places::{below, path_from, place_of};
use crate::{Result, Retention, format};

/// A path below a directory's URI, before any query.
fn joined(uri: &str, path: &str) -> String {
    let (directory, query) = uri.split_at(uri.find('?').filter(|_| uri.contains("://")).unwrap_or(uri.len()));
    if path.is_empty() { uri.to_owned() } else { below(directory, path) + query }
}

fn spec_of(environment: &Environment, stored: &Stored) -> EnvironmentSpec {
    let roots: BTreeMap<_, _> = stored.roots.iter().filter(|(_, root)| root.environment == environment.name).collect();
    let mut entries = Vec::new();
    for (place, root) in &roots {
        let mut is_nested = roots.keys().any(|outer| outer != place && path_from(outer, place).is_some());
        let mut exclude = root.exclude.clone();
        for mut entry in entries_of(&canonical(root, &stored.known)) {
            let mut spec = EntrySpec { path: joined(&root.uri, &entry.within), ..EntrySpec::default() };
            if std::mem::take(&mut entry.within).is_empty() {
                entry.separate |= std::mem::take(&mut is_nested);
                spec.exclude = std::mem::take(&mut exclude);
            }
            entries.push(EntrySpec { entry, ..spec });
        }
    }
    let settings = TableSettings {
        policy: environment.policy.own,
        grace_seconds: Some(environment.grace_seconds).filter(|seconds| *seconds != DEFAULT_GRACE.as_secs()),
        rules: environment.filters.rule_texts(),
        ..TableSettings::default()
    };
    let (name, cold_tier) = (environment.name.clone(), environment.cold_tier.clone().map(|uri| (uri, 0)));
    let subject_columns = environment.subject_columns.clone();
    EnvironmentSpec { name, line: 0, system: environment.system, cold_tier, subject_columns, settings, entries }
}

impl Retention {
    /// The policy file of one environment, or of all. Planning it shows no change.
    pub async fn export(&self, only: Option<&EnvName>) -> Result<String> {
        let mut view = self.catalog.view().await?;
        let stored = Stored::read(&mut view).await?;
        let chosen = match only {
            Some(name) => vec![view.environment(name).await?],
            None => stored.environments.clone(),
        };
        let mut text = String::new();
        view.stores().await?.iter().for_each(|store| stores::write(&mut text, store));
        drop(view);
        // One at a time, so that no table seems to move from one environment to another.
        for environment in &chosen {
            let mut file = PolicyFile {
                label: "the catalog".to_owned(),
                mark: PolicyFileMark::new("", ""),
                stores: Vec::new(),
                environments: vec![spec_of(environment, &stored)],
                filter_lines: HashMap::new(),
            };
            let exceptions = self.exceptions(&file, &stored).await?;
            file.environments.iter_mut().for_each(|spec| spec.entries.extend(exceptions.clone()));
            file.environments.iter().for_each(|spec| write_environment(&mut text, spec));
        }
        Ok(text.trim_start().to_owned())
    }

    /// An entry for each table of the file's one environment whose settings differ from what the file gives it.
    async fn exceptions(&self, file: &PolicyFile, stored: &Stored) -> Result<Vec<EntrySpec>> {
        let mut exceptions = BTreeMap::new();
        for layout in self.layouts(file, stored, &mut Vec::new()).await? {
            let name = &layout.spec.name;
            for (place, dataset) in stored.datasets.iter().filter(|(_, dataset)| dataset.id.environment() == name) {
                if let Some(table) = layout.tables.get(place)
                    && let Ok(Ok(wanted)) = self.wanted(file, (name, table), Some(dataset), &Default::default()).await
                    && wanted.is_stored
                {
                    continue;
                }
                let (name, separate) = (Some(dataset.id.name().to_owned()), !layout.roots.is_empty());
                let entry = TableEntry { name, separate, settings: settings_of(dataset), ..TableEntry::default() };
                exceptions.insert(dataset.registration.uri.clone(), entry);
            }
            for table in layout.tables.values() {
                let place = place_of(table.location.as_str());
                if stored.known.contains(&place) && !stored.datasets.contains_key(&place) {
                    let settings = TableSettings { ignore: Some(true), ..TableSettings::default() };
                    exceptions.insert(table.location.to_string(), TableEntry { settings, ..TableEntry::default() });
                }
            }
        }
        Ok(exceptions.into_iter().map(|(path, entry)| EntrySpec { path, entry, ..EntrySpec::default() }).collect())
    }
}

fn write_table(text: &mut String, header: &str, pairs: impl IntoIterator<Item = (&'static str, Value)>) {
    let _ = writeln!(text, "\n{header}");
    pairs.into_iter().for_each(|(key, value)| _ = writeln!(text, "{key} = {value}"));
}

fn write_rules(text: &mut String, path: &str, settings: &TableSettings) {
    for (name, (filter, days)) in &settings.rules {
        let pairs = [("name", name.clone()), ("where", filter.clone()), ("keep", format!("{days}d"))];
        write_table(text, &format!("[[{path}.rules]]"), pairs.map(|(key, value)| (key, value.into())));
    }
}

fn write_environment(text: &mut String, spec: &EnvironmentSpec) {
    let path = format!("env.{}", format::toml_key(spec.name.as_str()));
    let system = spec.system.then_some(("system", true.into()));
    let tier = spec.cold_tier.clone().map(|(uri, _)| ("cold_tier", uri.into()));
    let subjects = (!spec.subject_columns.is_empty()).then(|| ("subject_columns", spec.subject_columns.clone().into()));
    write_table(
        text,
        &format!("[{path}]"),
        system.into_iter().chain(format::file_settings(&spec.settings)).chain(tier).chain(subjects),
    );
    write_rules(text, &path, &spec.settings);
    for EntrySpec { path: location, exclude, entry, .. } in &spec.entries {
        let exclude = (!exclude.is_empty()).then(|| ("exclude", exclude.clone().into()));
        let key = if lake_engine::is_in_a_namespace(location) { "namespace" } else { "path" };
        let pairs = [(key, location.clone().into())].into_iter().chain(exclude).chain(format::file_entry(entry));
        write_table(text, &format!("[[{path}.tables]]"), pairs);
        write_rules(text, &format!("{path}.tables"), &entry.settings);
    }
}
