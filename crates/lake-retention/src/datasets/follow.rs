//! Registers the tables that have appeared under the followed directories since the last sweep.

use std::collections::HashSet;
use std::time::Duration;

use lake_catalog::{Dataset, Root, Target};
use lake_engine::Location;

use crate::datasets::new_tables::{Candidate, Unreadable, free_name};
use crate::datasets::origin::{Finder, Origin};
use crate::datasets::places::{known_places, path_from, place_of};
use crate::isolate::{TIMEOUT, isolated};
use crate::{Result, Retention};

/// What was found in the followed directories.
#[derive(Default)]
pub(crate) struct Followed {
    pub(crate) new: Vec<Dataset>,
    /// Each table or directory that could not be read, as a dataset that is not registered, and the error.
    pub(crate) unreadable: Vec<(Dataset, String)>,
}

/// Adds the datasets that a dry run has found. A renamed one takes the place of its old self.
pub(crate) fn add_new(datasets: &mut Vec<Dataset>, new: &[Dataset]) {
    let ids: HashSet<_> = new.iter().map(|dataset| &dataset.id).collect();
    datasets.retain(|dataset| !ids.contains(&dataset.id));
    datasets.extend(new.iter().cloned());
}

fn is_in_scope(root: &Root, scope: Option<&Target>) -> bool {
    scope.is_none_or(|scope| *scope == Target::Environment(root.environment.clone()))
}

impl Retention {
    /// The target's datasets, and those that its next sweep would register.
    pub(crate) async fn datasets_and_new_tables(&self, target: &Target) -> Result<Vec<Dataset>> {
        let mut datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        add_new(&mut datasets, &self.follow_roots(Some(target), true, TIMEOUT).await?.new);
        Ok(datasets)
    }

    /// Registers the new tables under the roots within `scope`, or in a dry run only describes them.
    pub(crate) async fn follow_roots(
        &self,
        scope: Option<&Target>,
        dry_run: bool,
        timeout: Duration,
    ) -> Result<Followed> {
        let (mut followed, roots) = (Followed::default(), self.catalog.view().await?.roots().await?);
        if roots.iter().any(|root| root.uri.contains("://")) {
            self.reload_stores().await?;
        }
        let mut listed = Vec::new();
        for root in roots.iter().filter(|root| is_in_scope(root, scope)) {
            let mut view = self.catalog.view().await?;
            let (mut known, environment) = (known_places(&mut view).await?, view.environment(&root.environment).await?);
            let ignored = view.ignored_ids().await?;
            drop(view);
            for uri in self.made_again(root, ignored).await {
                known.remove(&place_of(&uri));
                if !dry_run {
                    let mut change = self.change().await?;
                    change.stop_ignoring(&uri).await?;
                    change.commit().await?;
                }
            }
            let (this, owned_root, roots) = (self.clone(), root.clone(), roots.clone());
            let search = async move { this.new_tables(&owned_root, &roots, &known, Finder::Sweep).await };
            let newcomers = isolated(timeout, search).await;
            listed.extend(newcomers.is_ok().then(|| place_of(&root.uri)));
            if !dry_run {
                self.take_up_expires_columns(root).await?;
            }
            let mut candidates = Vec::new();
            for newcomer in newcomers.unwrap_or_else(|error| vec![Err(Unreadable::directory(root, &error))]) {
                match newcomer {
                    Ok(candidate) => candidates.push(candidate),
                    Err(table) => followed.unreadable.push((table.as_dataset(&environment)?, table.error)),
                }
            }
            if !candidates.is_empty() {
                followed.new.extend(if dry_run {
                    self.describe_candidates(root, candidates).await?
                } else {
                    self.register_candidates(root, candidates).await?
                });
            }
        }
        if !dry_run && !listed.is_empty() {
            self.close_unsearched(&listed, &followed).await?;
        }
        Ok(followed)
    }

    /// Those of the `ignored` paths under `root` that now have another table than the one with the given id.
    async fn made_again(&self, root: &Root, ignored: Vec<(String, String)>) -> Vec<String> {
        let (place, mut uris) = (place_of(&root.uri), Vec::new());
        for (uri, id) in ignored.into_iter().filter(|(uri, _)| path_from(&place, &place_of(uri)).is_some()) {
            // A table that cannot be read stays ignored.
            if let Ok(mut table) = self.engine.open(&Location::new(&uri), None).await
                && let Some(table) = table.copies()
                && table.id().await.is_ok_and(|found| found != Some(id))
            {
                uris.push(uri);
            }
        }
        uris
    }

    /// Ends a forget's wait for the places in the `listed` directories that have no unreadable table any more.
    async fn close_unsearched(&self, listed: &[String], followed: &Followed) -> Result<()> {
        let uris = self.catalog.view().await?.unsearched_uris().await?;
        for uri in uris {
            let (place, mut unreadable) = (place_of(&uri), followed.unreadable.iter());
            let overlaps = |other: String| path_from(&place, &other).or(path_from(&other, &place)).is_some();
            if listed.iter().any(|root| path_from(root, &place).is_some())
                && !unreadable.any(|(table, _)| overlaps(place_of(&table.registration.uri)))
            {
                let mut change = self.change().await?;
                if change.dataset_at(&uri).await?.is_none() {
                    change.close_unsearched(&uri).await?;
                }
                change.commit().await?;
            }
        }
        Ok(())
    }

    /// The URIs of the tables in the scope's followed directories that are excluded or were unregistered. `covered` are the others.
    pub(crate) async fn tables_left_out(&self, scope: &Target, covered: Vec<&Dataset>) -> Result<Vec<String>> {
        let mut view = self.catalog.view().await?;
        let (roots, others) = (view.roots().await?, view.datasets(None).await?);
        let has_ignored_tables = view.known_uris().await?.len() > others.len();
        drop(view);
        let known = covered.into_iter().chain(&others).map(|dataset| place_of(&dataset.registration.uri)).collect();
        let may_leave_out = |root: &&Root| has_ignored_tables || !root.exclude.is_empty() || !root.entries.is_empty();
        let mut uris = Vec::new();
        for root in roots.iter().filter(|root| is_in_scope(root, Some(scope))).filter(may_leave_out) {
            // A directory that cannot be listed blocks the request by itself.
            let tables = self.tables_under(&root.uri, &roots, &known).await.unwrap_or_default();
            uris.extend(tables.into_iter().map(|table| table.location.to_string()));
        }
        Ok(uris)
    }

    async fn describe_candidates(&self, root: &Root, candidates: Vec<Candidate>) -> Result<Vec<Dataset>> {
        let mut view = self.catalog.view().await?;
        let environment = view.environment(&root.environment).await?;
        let mut datasets = Vec::new();
        for mut candidate in candidates {
            if !matches!(candidate.origin, Origin::Renamed(_)) {
                candidate.id = free_name(&mut view, candidate.id).await?;
            }
            datasets.extend(candidate.into_dataset(&environment));
        }
        Ok(datasets)
    }

    async fn register_candidates(&self, root: &Root, candidates: Vec<Candidate>) -> Result<Vec<Dataset>> {
        for clone in candidates.iter().filter(|candidate| candidate.is_clone) {
            self.protect_new_clone(&clone.registration.uri).await;
        }
        let mut change = self.change().await?;
        let mut datasets = Vec::new();
        // While the tables were being read, an operator or another sweep may have got in first.
        if change.roots().await?.contains(root) {
            let known = known_places(&mut change).await?;
            for candidate in
                candidates.into_iter().filter(|candidate| !known.contains(&place_of(&candidate.registration.uri)))
            {
                if let Some(id) = candidate.add(&mut change).await? {
                    datasets.push(change.dataset(&id).await?);
                }
            }
        }
        change.commit().await?;
        Ok(datasets)
    }
}
