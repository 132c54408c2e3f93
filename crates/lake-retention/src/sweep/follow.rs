//! Registers the tables that have appeared under the followed directories since the last sweep.

use std::time::Duration;

use lake_catalog::{Dataset, Root, Target};

use super::isolate::isolated;
use super::report::DatasetReport;
use crate::datasets::new_tables::{Candidate, Unreadable, free_name};
use crate::datasets::table_identity::{known_places, place_of};
use crate::{Result, Retention};

impl Retention {
    /// Registers the new tables under the roots within `scope`, or in a dry run only describes them.
    ///
    /// Returns them, and a report for each root or table that could not be read.
    pub(crate) async fn follow_roots(
        &self,
        scope: Option<&Target>,
        dry_run: bool,
        timeout: Duration,
    ) -> Result<(Vec<Dataset>, Vec<DatasetReport>)> {
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        let roots = self.catalog.view().await?.roots().await?;
        let in_scope = |root: &&Root| scope.is_none_or(|scope| *scope == Target::Environment(root.environment.clone()));
        for root in roots.iter().filter(in_scope) {
            let known = known_places(&mut self.catalog.view().await?).await?;
            let (this, owned_root, roots) = (self.clone(), root.clone(), roots.clone());
            let search = async move { this.new_tables(&owned_root, &roots, &known).await };
            let failure = |name: &str, error| DatasetReport::failed(format!("{}/{name}", root.environment), error);
            let mut candidates = Vec::new();
            match isolated(timeout, search).await {
                Err(error) => failures.push(failure("", format!("could not look for new tables: {error}"))),
                Ok(newcomers) => {
                    for newcomer in newcomers {
                        match newcomer {
                            Ok(candidate) => candidates.push(candidate),
                            Err(Unreadable { table, error }) => failures.push(failure(&table.name, error)),
                        }
                    }
                }
            }
            if !candidates.is_empty() {
                found.extend(if dry_run {
                    self.describe_candidates(root, candidates).await?
                } else {
                    self.register_candidates(root, candidates).await?
                });
            }
        }
        Ok((found, failures))
    }

    async fn describe_candidates(&self, root: &Root, candidates: Vec<Candidate>) -> Result<Vec<Dataset>> {
        let mut view = self.catalog.view().await?;
        let environment = view.environment(&root.environment).await?;
        let mut datasets = Vec::new();
        for mut candidate in candidates {
            candidate.id = free_name(&mut view, candidate.id).await?;
            datasets.push(candidate.into_dataset(&environment));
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
                let id = free_name(&mut change, candidate.id.clone()).await?;
                candidate.store(&mut change, &id).await?;
                datasets.push(change.dataset(&id).await?);
            }
        }
        change.commit().await?;
        Ok(datasets)
    }
}
