//! Counts what a policy would delete.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, Environment, PolicySource, RetentionWindow, Root, Target};
use lake_engine::{Capability, Error as EngineError, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use crate::assess::{Assessment, Options};
use crate::datasets::new_tables::Unreadable;
use crate::datasets::origin::Finder;
use crate::datasets::places::known_places;
use crate::plan::table_policy::TablePolicy;
use crate::retention::READS_AT_ONCE;
use crate::{Result, Retention};

/// What a policy means for one table.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Impact {
    /// The dataset.
    pub dataset: DatasetId,
    /// How long its rows would live, unless a rule or their own expiry says otherwise.
    pub cold_days: u32,
    /// Its rows.
    pub rows: u64,
    /// Those that are due. The next sweep deletes them, unless it is held, braked or has a blocker.
    pub rows_due: u64,
    /// The live rows of open forget requests that no hold keeps. The next sweep deletes them for good, due or not.
    #[serde(skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub rows_to_forget: u64,
    /// The bytes that they take, if all rows of a fragment are the same size.
    pub bytes_due: u64,
    /// When its oldest row comes due, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_due_at: Option<Timestamp>,
    /// Whether the dataset is on hold, so that no row expires until the hold is released.
    pub held: bool,
    /// Whether the brake will skip it.
    pub braked: bool,
    /// Whether the table is idle, so that it is removed once it has been empty for the grace period.
    #[serde(rename = "idle", skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub is_idle: bool,
    /// What else keeps its rows from expiring.
    pub blocker: Option<String>,
    /// Why the rows, or some of them, could not be counted.
    pub error: Option<String>,
}

fn is_zero(rows: &u64) -> bool {
    *rows == 0
}

impl Impact {
    /// Whether the next sweep deletes any of its rows.
    pub fn loses_rows(&self) -> bool {
        self.rows_due > 0 && !self.held && !self.braked && self.blocker.is_none()
    }
}

/// What the next sweep would delete under a proposed window.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Preview {
    /// The window.
    #[serde(flatten)]
    pub window: RetentionWindow,
    /// The rows that are due, in the datasets that the sweep would delete them from.
    pub rows_due: u64,
    /// The bytes that those rows take.
    pub bytes_due: u64,
    /// The datasets that it would apply to, and that have a time column.
    pub datasets: Vec<Impact>,
}

impl Retention {
    /// What a sweep at `now` would delete if `target` had this window. It changes nothing.
    pub async fn preview(&self, target: &Target, window: RetentionWindow, now: Timestamp) -> Result<Preview> {
        let applies =
            |dataset: &Dataset| matches!(target, Target::Dataset(_)) || dataset.policy.source != PolicySource::Dataset;
        let mut datasets = self.expiring(Some(target)).await?;
        datasets.retain(|dataset| dataset.can_lose_rows() && applies(dataset));
        for dataset in &mut datasets {
            // Shorter cold days are confirmed when they are set, and so do not trip the brake.
            dataset.sweep_state.baseline.take_if(|_| window.cold_days() < dataset.policy.window.cold_days());
            dataset.policy.window = window;
        }
        let datasets = self.impacts(&datasets, now).await;
        let sum = |of: fn(&Impact) -> u64| datasets.iter().filter(|impact| impact.loses_rows()).map(of).sum();
        Ok(Preview {
            window,
            rows_due: sum(|impact| impact.rows_due),
            bytes_due: sum(|impact| impact.bytes_due),
            datasets,
        })
    }

    /// The datasets in scope that have a time column or an open erasure, with those that the next sweep will register.
    pub(super) async fn expiring(&self, scope: Option<&Target>) -> Result<Vec<Dataset>> {
        let mut view = self.catalog.view().await?;
        let (mut datasets, known) = (view.datasets(scope).await?, known_places(&mut view).await?);
        let (environments, all_roots) = (view.environments().await?, view.roots().await?);
        drop(view);
        datasets.retain(|dataset| dataset.can_lose_rows() || dataset.sweep_state.has_active_erasures);
        for environment in environments {
            if scope.is_none_or(|scope| *scope == Target::Environment(environment.name.clone())) {
                let own: Vec<_> =
                    all_roots.iter().filter(|root| root.environment == environment.name).cloned().collect();
                datasets.extend(self.unregistered_expiring(&environment, &own, &all_roots, &known).await);
            }
        }
        Ok(datasets)
    }

    /// The tables under `roots` that the next sweep will register, and expire rows from, without asking again.
    pub(crate) async fn unregistered_expiring(
        &self,
        environment: &Environment,
        roots: &[Root],
        all_roots: &[Root],
        known: &HashSet<String>,
    ) -> Vec<Dataset> {
        let mut datasets = Vec::new();
        for root in roots {
            let newcomers = self.new_tables(root, all_roots, known, Finder::Sweep).await;
            for newcomer in newcomers.unwrap_or_else(|error| vec![Err(Unreadable::directory(root, &error))]) {
                datasets.extend(match newcomer {
                    Ok(found) => found.into_dataset(environment).filter(|dataset| dataset.can_lose_rows()),
                    // Its count is then unknown, and not zero.
                    Err(unreadable) => unreadable.as_dataset(environment).ok(),
                });
            }
        }
        datasets
    }

    pub(crate) async fn impacts(&self, datasets: &[Dataset], now: Timestamp) -> Vec<Impact> {
        let impacts: Vec<_> = datasets.iter().map(|dataset| self.impact(dataset, now)).collect();
        stream::iter(impacts).buffered(READS_AT_ONCE).collect().await
    }

    async fn impact(&self, dataset: &Dataset, now: Timestamp) -> Impact {
        let (id, cold_days) = (dataset.id.clone(), dataset.policy.window.cold_days());
        let mut impact = Impact {
            dataset: id,
            cold_days,
            rows: 0,
            rows_due: 0,
            rows_to_forget: 0,
            bytes_due: 0,
            first_due_at: None,
            held: dataset.is_held(),
            braked: false,
            is_idle: false,
            blocker: None,
            error: None,
        };
        match self.assess(dataset, now, None, Options::default()).await {
            Ok(Assessment { facts, policy, brake, .. }) => {
                (impact.held, impact.braked) = (policy.is_held(&facts), brake.is_some());
                impact.rows = facts.total(|part| part.rows);
                impact.rows_due = facts.total(|part| part.due_rows);
                impact.bytes_due = facts.total(|part| part.bytes_of(part.due_rows));
                impact.is_idle = policy.idle_since.is_some();
                impact.first_due_at =
                    policy.first_due_at(&facts).or(policy.idle_at(&facts).filter(|_| impact.rows == 0));
                impact.blocker = facts.expiry_blocker.map(|notice| notice.message);
                impact.error = facts.unread_parts;
            }
            Err(error) => impact.error = Some(error.to_string()),
        }
        if dataset.sweep_state.has_active_erasures && !dataset.is_held() && impact.error.is_none() {
            match self.rows_to_forget(dataset, now).await {
                Ok(rows) => impact.rows_to_forget = rows,
                Err(error) => impact.error = Some(error.to_string()),
            }
        }
        impact
    }

    async fn rows_to_forget(&self, dataset: &Dataset, now: Timestamp) -> Result<u64> {
        let (selectors, mut rows) = (self.open_forgets(dataset).await?, 0);
        let (mut table, rules) =
            (self.open(dataset).await?, TablePolicy::for_dataset(dataset, now, None)?.row_rules.unwrap_or_default());
        for selector in &selectors {
            let table = table.forgetting().ok_or(Capability::Forget)?;
            let found = match table.find(selector).await {
                // That blocks the request, and the sweep deletes nothing for it.
                Err(EngineError::NoSuchColumn { .. } | EngineError::BadSelector { .. }) => 0,
                found => found?,
            };
            let held = if found > 0 && !rules.holds.is_empty() {
                table.find_held(selector, &rules).await?
            } else {
                Vec::new()
            };
            rows += found.saturating_sub(held.iter().sum());
        }
        Ok(rows)
    }
}
