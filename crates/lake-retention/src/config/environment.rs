use std::time::Duration;

use lake_catalog::{Change, Dataset, EnvName, Environment, Root, Target};
use lake_engine::wall_clock;
use serde::Serialize;

use super::consent::Edit;
use super::exposure::Loosened;
use crate::{Result, Retention};

/// An environment and what belongs to it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EnvironmentDetails {
    /// Its settings.
    #[serde(flatten)]
    pub environment: Environment,
    /// The directories that it follows.
    pub roots: Vec<Root>,
    /// Its datasets.
    pub datasets: Vec<Dataset>,
}

/// Sets the grace period of an environment's sweeps.
#[derive(Clone, Debug)]
pub struct SetGrace(pub EnvName, pub Duration);

impl Edit for SetGrace {
    type Report = Environment;

    fn environments(&self) -> Vec<&EnvName> {
        vec![&self.0]
    }

    async fn write(&self, change: &mut Change) -> Result<Environment> {
        change.set_grace(&self.0, self.1).await?;
        Ok(change.environment(&self.0).await?)
    }
}

impl Retention {
    /// Creates an environment. Returns false if it was already there.
    pub async fn create_environment(&self, name: &EnvName, system: bool) -> Result<bool> {
        let mut change = self.change().await?;
        let created = change.create_environment(name, system).await?;
        change.commit().await?;
        Ok(created)
    }

    /// Deletes an environment and unregisters its datasets, whose count it returns. It changes no version of a table.
    ///
    /// Unless forced, it refuses while any has data in a cold tier.
    pub async fn delete_environment(&self, name: &EnvName, force: bool) -> Result<u64> {
        if !force {
            self.refuse_cold_data(&Target::Environment(name.clone())).await?;
        }
        let roots = self.catalog.view().await?.roots().await?;
        let others: Vec<_> = roots.iter().filter(|root| root.environment != *name).cloned().collect();
        let exposed = self.exposed_by(&Loosened::between((&[], &roots), (&[], &others)), &others, wall_clock()).await?;
        if let Some(table) = exposed.first() {
            let message = format!(
                "a directory of `{name}` leaves out tables that an outer directory would then expire, such as `{}`; first stop \
                 following it with `lake dataset discover --forget`",
                table.impact.dataset
            );
            return Err(lake_catalog::Error::Invalid { message }.into());
        }
        let mut change = self.change().await?;
        let datasets = change.datasets(Some(&Target::Environment(name.clone()))).await?;
        let unregistered = change.delete_environment(name).await?;
        change.commit().await?;
        self.unmark_tables(datasets.iter().collect()).await;
        Ok(unregistered)
    }

    /// Describes an environment.
    pub async fn environment(&self, name: &EnvName) -> Result<EnvironmentDetails> {
        let mut view = self.catalog.view().await?;
        Ok(EnvironmentDetails {
            environment: view.environment(name).await?,
            roots: view.roots().await?.into_iter().filter(|root| root.environment == *name).collect(),
            datasets: view.datasets(Some(&Target::Environment(name.clone()))).await?,
        })
    }
}
