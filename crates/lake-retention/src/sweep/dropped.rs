//! Retires a dataset whose table the application has dropped from a followed directory.

use lake_catalog::{Dataset, Target};
use lake_engine::{Location, is_in_a_namespace};

use super::worker::Worker;
use crate::Result;
use crate::datasets::entries::settings_of;
use crate::datasets::places::{parent_of, path_from, place_of};

/// Whether somebody is owed an answer about its rows.
fn must_stay(dataset: &Dataset) -> bool {
    let is_waiting = dataset.registration.copy_of.is_some();
    dataset.is_held()
        || dataset.filtered_holds().next().is_some()
        || dataset.sweep_state.has_active_erasures
        || is_waiting
}

impl Worker {
    /// For a dataset that has no table. Returns whether it has retired, or in a dry run would.
    pub(super) async fn retire(&self, dataset: &Dataset) -> Result<bool> {
        // A sweep of one dataset does not look for its table under another name.
        if must_stay(dataset)
            || matches!(self.options.scope, Some(Target::Dataset(_)))
            || !self.is_mounted(dataset).await?
        {
            return Ok(false);
        }
        if self.run.is_none() {
            return Ok(true);
        }
        let mut change = self.retention.change().await?;
        let now = change.find_dataset(&dataset.id).await?;
        let Some(now) = now.filter(|now| now.has_the_settings_of(dataset) && !must_stay(now)) else { return Ok(false) };
        change.retire(&now, &settings_of(&now)).await?;
        change.commit().await?;
        Ok(true)
    }

    /// Whether the dataset is in a followed directory, and another table is right beside its path. In a namespace, any
    /// other table will do, since the server has also said that this one is gone.
    async fn is_mounted(&self, dataset: &Dataset) -> Result<bool> {
        let (roots, place) = (self.retention.catalog.view().await?.roots().await?, place_of(&dataset.registration.uri));
        let mut around = roots.iter().filter(|root| root.environment == *dataset.id.environment());
        let Some(root) = around.find(|root| path_from(&place_of(&root.uri), &place).is_some()) else {
            return Ok(false);
        };
        let mut mounted = self.mounted.lock().await;
        if !mounted.contains_key(&root.uri) {
            // A directory that cannot be listed shows no table.
            let tables = self.retention.engine.discover(&Location::new(&root.uri)).await.unwrap_or_default();
            mounted.insert(
                root.uri.clone(),
                tables.iter().map(|table| parent_of(&table.location.place()).to_owned()).collect(),
            );
        }
        Ok(mounted[&root.uri].contains(parent_of(&place))
            || is_in_a_namespace(&place) && !mounted[&root.uri].is_empty())
    }
}
