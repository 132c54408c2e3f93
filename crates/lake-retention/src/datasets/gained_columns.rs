//! Gives a table the expires column that its followed directory names, once it has gained that column.

use lake_catalog::{Dataset, Root, Target, TimeColumnSetting};

use crate::datasets::entries::{self, Choice, TablePath};
use crate::datasets::places::{path_from, place_of};
use crate::{Result, Retention};

impl Retention {
    pub(super) async fn take_up_expires_columns(&self, root: &Root) -> Result<()> {
        if root.entries.iter().all(|entry| entry.settings.expires_columns.is_none()) {
            return Ok(());
        }
        let datasets =
            self.catalog.view().await?.datasets(Some(&Target::Environment(root.environment.clone()))).await?;
        for dataset in datasets
            .iter()
            .filter(|dataset| dataset.registration.expires_column.is_none() && dataset.may_gain_expires_column)
        {
            // A table that cannot be read fails its own sweep.
            if let Ok(Some(column)) = self.gained_column(root, dataset).await {
                let mut change = self.change().await?;
                change.take_up_expires_column(&dataset.id, &column).await?;
                change.commit().await?;
            }
        }
        Ok(())
    }

    async fn gained_column(&self, root: &Root, dataset: &Dataset) -> Result<Option<TimeColumnSetting>> {
        let place = place_of(&dataset.registration.uri);
        let Some(path) = path_from(&place_of(&root.uri), &place) else { return Ok(None) };
        let path = TablePath { name: dataset.id.name(), path: Some(path) };
        let matching = root.entries.iter().filter(|entry| entries::matches(entry, path));
        let (_, settings) = entries::refined(matching).unwrap_or_default();
        let [_, choice] = Choice::of(&settings);
        if choice.names.is_empty() {
            return Ok(None);
        }
        let mut table = self.open(dataset).await?;
        let columns = table.columns().await?;
        let Some(name) = choice.names.iter().find(|name| columns.iter().any(|found| found.name == **name)) else {
            return Ok(None);
        };
        // A column that cannot be used is taken too, since it keeps the rows whose expiry is unknown.
        let as_it_is = |_| Some(TimeColumnSetting::new(name, choice.unit.cloned()));
        Ok(choice.make(table.as_mut(), &columns).await?.unwrap_or_else(as_it_is))
    }
}
