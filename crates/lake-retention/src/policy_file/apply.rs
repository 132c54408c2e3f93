//! Makes the catalog match a policy file, in one transaction. A plan is that same transaction, undone.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use lake_catalog::{Change, DEFAULT_GRACE, Dataset, DatasetId, EnvName, Limit, PolicyFileMark, Root, Target};
use lake_engine::{Capability, Location, Timestamp};
use serde::Serialize;

use super::layout::{Layout, Stored, canonical};
use super::tables::{Wanted, new_filters};
use super::{EnvironmentSpec, PolicyFile};
use crate::config::consent::{Consent, Edit};
use crate::config::filters::Unaffected;
use crate::config::impact::Impact;
use crate::config::question::Question;
use crate::config::settings::SettingChange;
use crate::config::store::StoreChange;
use crate::datasets::entries::settings_of;
use crate::datasets::new_tables::{Candidate, free_name};
use crate::datasets::origin::Finder;
use crate::datasets::places::{path_from, place_of};
use crate::datasets::row_rules::note_columns;
use crate::notices::Notice;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention, format};

/// Gives the environments of a policy file its settings. Made by [`Retention::policy_file`].
#[derive(Clone, Debug)]
pub struct ApplyFile {
    mark: PolicyFileMark,
    stores: StoreChange,
    pub(super) environments: Vec<EnvironmentEdit>,
    notices: Vec<Notice>,
}

#[derive(Clone, Debug)]
pub(super) struct EnvironmentEdit {
    pub(super) spec: EnvironmentSpec,
    tier: Option<Location>,
    is_tier_new: bool,
    /// The directories that are new or have other entries.
    follow: Vec<Root>,
    forget: Vec<String>,
    pub(super) unregister: Vec<DatasetId>,
    /// The tables that are new or have other settings.
    pub(super) store: Vec<Candidate>,
    /// Those that only have to record which columns of a new filter they have.
    checked: Vec<Candidate>,
}

/// What applying a policy file does, or would do.
#[derive(Clone, Debug, Serialize)]
pub struct FileReport {
    /// The file.
    #[serde(flatten)]
    pub file: PolicyFileMark,
    /// Whether the changes have been made.
    pub applied: bool,
    /// Whether they need a yes.
    pub needs_confirmation: bool,
    /// Each setting that changes.
    pub changes: Vec<SettingChange>,
    /// The rows that the next sweep then deletes, from the datasets whose rows go sooner.
    pub rows_due: u64,
    /// Those datasets.
    pub datasets: Vec<Impact>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
}

impl Retention {
    /// Checks a file against the catalog and the tables.
    pub async fn policy_file(&self, file: &PolicyFile) -> Result<ApplyFile> {
        let stores = self.stores_of(file).await?;
        let stored = Stored::read(&mut self.catalog.view().await?).await?;
        let edit = self.with_stores(&stores.after)?.edit_for(file, &stored).await?;
        Ok(ApplyFile { stores, ..edit })
    }

    /// [`Retention::apply`], with the file's stores. Those that are new or differ are tried first.
    pub async fn apply_file(&self, edit: &ApplyFile, consent: &Consent, now: Timestamp) -> Result<()> {
        self.probe_new_stores(&edit.stores).await?;
        self.with_stores(&edit.stores.after)?.apply(edit, consent, now).await?;
        self.reload_stores().await
    }

    /// What applying the file would do as of `now`, and the question about it. It changes nothing.
    pub async fn plan_file(&self, edit: &ApplyFile, now: Timestamp) -> Result<(FileReport, Question)> {
        let (question, needs_confirmation) =
            self.with_stores(&edit.stores.after)?.on_a_scratch_copy().await?.review(edit, now).await?;
        let notices = [&edit.notices[..], &question.notices].concat();
        let report = FileReport {
            file: edit.mark.clone(),
            applied: false,
            needs_confirmation,
            changes: [edit.stores.changes(), question.changes.clone()].concat(),
            rows_due: question.rows_deleted(),
            datasets: question.datasets.clone(),
            notices,
        };
        Ok((report, question))
    }

    pub(super) async fn edit_for(&self, file: &PolicyFile, stored: &Stored) -> Result<ApplyFile> {
        let mut notices =
            Vec::from_iter((file.environments.is_empty() && file.stores.is_empty()).then(Notice::file_is_empty));
        let layouts = self.layouts(file, stored, &mut notices).await?;
        let mut environments = Vec::new();
        for layout in &layouts {
            environments.push(self.environment_edit(file, layout, stored, &mut notices).await?);
        }
        let released: HashSet<_> = environments.iter().flat_map(|edit| edit.unregister.clone()).collect();
        for (edit, layout) in environments.iter_mut().zip(&layouts) {
            self.add_tables(edit, (file, layout), (stored, &released), &mut notices).await?;
        }
        Ok(ApplyFile { mark: file.mark.clone(), stores: StoreChange::default(), environments, notices })
    }

    /// All but the tables that the file covers.
    async fn environment_edit(
        &self,
        file: &PolicyFile,
        layout: &Layout<'_>,
        stored: &Stored,
        notices: &mut Vec<Notice>,
    ) -> Result<EnvironmentEdit> {
        let (spec, name) = (layout.spec, &layout.spec.name);
        let environment = stored.environments.iter().find(|environment| environment.name == *name);
        if environment.is_some_and(|environment| environment.system != spec.system) {
            return Err(file.mistake(spec.line, format!("`{name}` exists with `system = {}`", !spec.system)));
        }
        let old_tier = environment.and_then(|environment| environment.cold_tier.as_deref());
        let tier = match &spec.cold_tier {
            Some((uri, _)) if Some(uri.as_str()) == old_tier => Some(Location::new(uri)),
            Some((uri, line)) => Some(
                self.engine
                    .cold_tiers()
                    .ok_or(Capability::ColdTier)?
                    .locate_tier(uri)
                    .await
                    .map_err(|error| file.mistake(*line, error))?,
            ),
            None => None,
        };

        // An entry for one table is not stored, once that table is registered.
        let mut known = stored.known.clone();
        known.extend(layout.tables.iter().filter(|(_, table)| table.has_own_entry).map(|(place, _)| place.clone()));
        let is_stored =
            |root: &Root| stored.roots.get(&place_of(&root.uri)).is_some_and(|old| canonical(old, &known) == *root);
        let is_gone = |(place, root): &(&String, &Root)| {
            root.environment == *name && layout.roots.get(*place).is_none_or(|new| new.uri != root.uri)
        };
        let mut edit = EnvironmentEdit {
            spec: spec.clone(),
            is_tier_new: tier.as_ref().map(Location::as_str) != old_tier,
            tier,
            follow: layout.roots.values().map(|root| canonical(root, &known)).filter(|root| !is_stored(root)).collect(),
            forget: stored.roots.iter().filter(is_gone).map(|(_, root)| root.uri.clone()).collect(),
            unregister: Vec::new(),
            store: Vec::new(),
            checked: Vec::new(),
        };
        let is_left_out = |(place, dataset): &(&String, &Dataset)| {
            dataset.id.environment() == name && !layout.tables.contains_key(*place)
        };
        for (_, dataset) in BTreeMap::from_iter(stored.datasets.iter().filter(is_left_out)) {
            let Some(why) = self.why_it_must_stay(dataset).await? else {
                edit.unregister.push(dataset.id.clone());
                continue;
            };
            notices.push(Notice::stays_registered(&dataset.id, why));
            let mut idle = Candidate::new(dataset.id.clone(), dataset.registration.clone(), &settings_of(dataset));
            (idle.registration.time_column, idle.registration.expires_column) = (None, None);
            if spec.settings.policy.idle_days.and_then(Limit::value).is_some()
                || dataset.policy.drop_when_idle_days.is_some()
            {
                idle.policy.idle_days = Some(Limit::Off);
            }
            edit.store.push(idle);
        }
        Ok(edit)
    }

    async fn why_it_must_stay(&self, dataset: &Dataset) -> Result<Option<String>> {
        if dataset.is_held() || dataset.filtered_holds().next().is_some() {
            return Ok(Some("is on hold".to_owned()));
        }
        if dataset.sweep_state.has_active_erasures {
            return Ok(Some("has an erasure to finish".to_owned()));
        }
        match self.refuse_cold_data(&Target::Dataset(dataset.id.clone())).await {
            Err(Error::HasColdData { reason, .. }) => Ok(Some(reason)),
            other => other.map(|()| None),
        }
    }

    /// `released` are the datasets that the file unregisters.
    async fn add_tables(
        &self,
        edit: &mut EnvironmentEdit,
        (file, layout): (&PolicyFile, &Layout<'_>),
        (stored, released): (&Stored, &HashSet<DatasetId>),
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let name = &layout.spec.name;
        let environment = stored.environments.iter().find(|environment| environment.name == *name);
        let old_rules = environment.map(|environment| environment.filters.rule_texts()).unwrap_or_default();
        let (inherited, mut reads) = (new_filters(&layout.spec.settings.rules, &old_rules), Vec::new());
        let changed_roots: HashSet<_> = edit.follow.iter().map(|root| place_of(&root.uri)).collect();
        for (place, table) in &layout.tables {
            let dataset = stored.datasets.get(place).filter(|dataset| !released.contains(&dataset.id));
            let is_in_changed_root = table.root.as_ref().is_some_and(|root| changed_roots.contains(root));
            match dataset {
                Some(other) if other.id.environment() != name && table.has_own_entry => {
                    return Err(file.mistake(table.line, format!("the table is already registered as `{}`", other.id)));
                }
                Some(other) if other.id.environment() != name => {}
                // The next sweep registers it just so, and that is no drift.
                None if !table.has_own_entry && !is_in_changed_root && !stored.known.contains(place) => {}
                _ => reads.push((self.wanted(file, (name, table), dataset, &inherited), (table, dataset.is_none()))),
            }
        }
        let (reads, tables): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        let read: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;

        let (mut unfit, mut fit, mut unaffected) = (BTreeMap::new(), HashSet::new(), Vec::new());
        let (mut flagged, mut expiring, mut new) = (BTreeMap::new(), HashSet::new(), Vec::new());
        let (mut expires_columns, mut timeless) = (BTreeMap::new(), Vec::new());
        for (wanted, (table, is_new)) in read.into_iter().zip(tables) {
            let Wanted { mut candidate, is_stored, notices: own, fits } = match wanted {
                Ok(wanted) => wanted,
                Err(notice) => {
                    notices.push(notice);
                    continue;
                }
            };
            notices.extend(own);
            let (policy, registration) =
                (layout.spec.settings.policy.refined_by(candidate.policy), &candidate.registration);
            let drops = policy.idle_days.and_then(Limit::value).is_some();
            if policy.cold_days.is_some() && !drops && !registration.expires_rows() && registration.flag.is_none() {
                timeless.push(candidate.id.to_string());
            }
            let is_changed =
                table.has_own_entry || table.root.as_ref().is_some_and(|root| changed_roots.contains(root));
            if let Some(names) = table.settings.expires_columns.as_ref().filter(|names| !names.is_empty()) {
                let (_, suits_one, is_new) = expires_columns.entry(names).or_insert((table.line, false, false));
                (*suits_one, *is_new) =
                    (*suits_one || candidate.registration.expires_column.is_some(), *is_new || is_changed);
            }
            for (filter, lacks) in fits {
                let Some(lacking) = lacks else {
                    fit.insert(filter);
                    continue;
                };
                unaffected.push(Unaffected { dataset: candidate.id.clone(), column: lacking.column.clone() });
                unfit.entry(filter).or_insert_with(|| lacking.everywhere());
            }
            match (&candidate.registration.flag, table.root.as_ref().filter(|root| changed_roots.contains(*root))) {
                (_, Some(root)) if candidate.registration.expires_rows() => _ = expiring.insert(root),
                (Some(flag), Some(root)) if !is_stored => _ = flagged.entry(root).or_insert((table.line, flag.clone())),
                _ => {}
            }
            match (is_stored, is_new && !table.has_own_entry) {
                (true, _) => edit.checked.extend((!candidate.columns.is_empty()).then_some(candidate)),
                (_, true) => new.push(candidate),
                _ => {
                    candidate.original = self.original_of(candidate.table_id.as_deref().filter(|_| is_new)).await?;
                    edit.store.push(candidate);
                }
            }
        }
        // A column that suits none of the tables is most likely mistyped.
        if let Some((_, (line, flag))) = flagged.into_iter().find(|(root, _)| !expiring.contains(root)) {
            return Err(file.mistake(line, flag));
        }
        if let Some((names, (line, ..))) =
            expires_columns.into_iter().find(|(_, (_, suits_one, is_new))| *is_new && !suits_one)
        {
            return Err(
                file.mistake(line, format!("`expires_column`: none of its tables can use {}", format::columns(names)))
            );
        }
        if let Some((filter, reason)) = unfit.into_iter().find(|(filter, _)| !fit.contains(filter)) {
            return Err(file.mistake(file.filter_lines.get(&filter).copied().unwrap_or(layout.spec.line), reason));
        }
        notices.extend(Notice::filter_leaves_out(&unaffected));
        notices.extend(Notice::nothing_expires_in(&timeless));
        self.find_origins(environment, (Finder::PolicyFile, None), new.iter_mut().collect()).await?;
        edit.store.append(&mut new);
        Ok(())
    }
}

impl EnvironmentEdit {
    async fn write(&self, change: &mut Change) -> Result<()> {
        let EnvironmentSpec { name, system, settings, .. } = &self.spec;
        let target = Target::Environment(name.clone());
        change.create_environment(name, *system).await?;
        let before = change.environment(name).await?;
        let (grace, tier) =
            (settings.grace_seconds.unwrap_or(DEFAULT_GRACE.as_secs()), self.tier.as_ref().map(Location::as_str));
        if grace != before.grace_seconds {
            change.set_grace(name, Duration::from_secs(grace)).await?;
        }
        if tier != before.cold_tier.as_deref() {
            change.set_cold_tier(name, tier).await?;
        }
        change.set_subject_columns(name, &self.spec.subject_columns).await?;
        change.replace_policy(&target, settings.policy).await?;
        change.replace_rules(&target, &settings.rules).await?;
        for root in &self.follow {
            // Sweeps could not give its new tables these settings.
            let sets_policy = |own: &lake_catalog::TableSettings| {
                own.policy != Default::default() || !own.rules.is_empty() || own.grace_seconds.is_some()
            };
            if root.entries.iter().any(|entry| sets_policy(&entry.settings)) {
                before.ensure_changeable()?;
            }
            change.follow(root).await?;
        }
        for candidate in &self.store {
            let id = match change.dataset_at(&candidate.registration.uri).await? {
                Some(dataset) if dataset.id.environment() == name => dataset.id,
                _ => free_name(change, candidate.id.clone()).await?,
            };
            candidate.store(change, &id).await?;
        }
        for candidate in &self.checked {
            note_columns(change, &candidate.id, &candidate.columns).await?;
        }
        Ok(())
    }
}

impl Edit for ApplyFile {
    type Report = ();

    fn environments(&self) -> Vec<&EnvName> {
        self.environments.iter().map(|edit| &edit.spec.name).collect()
    }

    fn cold_tiers(&self) -> Vec<(&EnvName, &Location)> {
        let with_new_tier = self.environments.iter().filter(|edit| edit.is_tier_new);
        with_new_tier.filter_map(|edit| Some((&edit.spec.name, edit.tier.as_ref()?))).collect()
    }

    fn clones(&self) -> Vec<&str> {
        let clones = self.environments.iter().flat_map(|edit| &edit.store).filter(|table| table.is_clone);
        clones.map(|table| table.registration.uri.as_str()).collect()
    }

    async fn write(&self, change: &mut Change) -> Result<()> {
        self.stores.write(change).await?;
        // Removals come first, so that a table or a directory can go from one environment to another.
        for edit in &self.environments {
            for uri in &edit.forget {
                change.forget_root(&edit.spec.name, uri).await?;
            }
            for id in &edit.unregister {
                change.unregister(id).await?;
            }
        }
        for edit in &self.environments {
            edit.write(change).await?;
            change.note_policy_file(&edit.spec.name, &self.mark).await?;
        }
        // A file ignores a path, whatever table is there.
        let mut roots = change.roots().await?;
        roots.retain(|root| self.environments().contains(&&root.environment));
        for (uri, _) in change.ignored_ids().await? {
            if roots.iter().any(|root| path_from(&place_of(&root.uri), &place_of(&uri)).is_some()) {
                change.ignore(&uri, None).await?;
            }
        }
        Ok(())
    }
}
