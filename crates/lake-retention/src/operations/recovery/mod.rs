//! What works on any table, with or without a catalog: its history, a rollback, a repair and a check of its files.

pub(crate) mod history;
pub(crate) mod repair;
pub(crate) mod rollback;

use std::sync::Arc;

use lake_catalog::{Dataset, Target};
use lake_engine::{Discovered, Location, Table, TableEngine};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::datasets::original::Original;
use crate::gate::{Lease, StepGate};
use crate::{Result, Retention};

/// A table, with its dataset if it has one.
#[derive(Clone)]
pub struct TableRef {
    /// Its dataset's name, or its own in its directory.
    pub name: String,
    /// Where it is.
    pub location: Location,
    engine: Arc<dyn TableEngine>,
    registered: Option<(Retention, Dataset)>,
    /// Whether the operator has named its dataset, and so the catalog that knows its erasure requests.
    is_named: bool,
}

impl Retention {
    /// The tables of a target's datasets.
    pub async fn tables_of(&self, target: &Target) -> Result<Vec<TableRef>> {
        let table = |dataset: Dataset| TableRef {
            name: dataset.id.to_string(),
            location: Location::new(&dataset.registration.uri),
            engine: self.engine.clone(),
            registered: Some((self.clone(), dataset)),
            is_named: true,
        };
        Ok(self.catalog.view().await?.datasets(Some(target)).await?.into_iter().map(table).collect())
    }
}

impl TableRef {
    /// A table that was named by its path.
    pub fn at(engine: Arc<dyn TableEngine>, found: Discovered) -> Self {
        Self { name: found.name, location: found.location, engine, registered: None, is_named: false }
    }

    /// If the table is a dataset's, by its path or by its id, its holds bind a change to the table, and its audit log records it.
    pub async fn look_up_in(&mut self, retention: &Retention) -> Result<()> {
        let dataset = retention.catalog.view().await?.dataset_at(self.location.as_str()).await?;
        let dataset = match dataset {
            None => self.dataset_by_id(retention).await?,
            found => found,
        };
        self.registered = dataset.map(|dataset| (retention.clone(), dataset));
        Ok(())
    }

    /// The dataset whose table this is under another name: it has been moved, or a namespace lists it. A copy has none.
    async fn dataset_by_id(&self, retention: &Retention) -> Result<Option<Dataset>> {
        let mut table = self.open().await?;
        let Some(copies) = table.copies() else { return Ok(None) };
        let Some(Original { mut dataset, has_moved }) = retention.original_of(copies.id().await?.as_deref()).await?
        else {
            return Ok(None);
        };
        if has_moved {
            dataset.registration.uri = self.location.to_string();
        }
        Ok((has_moved || retention.has_its_files_at(&dataset, &self.location).await?).then_some(*dataset))
    }

    pub(super) async fn open(&self) -> Result<Box<dyn Table>> {
        match &self.registered {
            Some((retention, dataset)) => retention.open_with(dataset, None, None).await,
            None => Ok(self.engine.open(&self.location, None).await?),
        }
    }

    /// Opens it for a change that stops if its dataset gets a hold or another setting. Read those only after this.
    async fn open_for_a_change(&self) -> Result<Box<dyn Table>> {
        let Some((retention, dataset)) = &self.registered else { return self.open().await };
        let (catalog, now) = (retention.catalog.clone(), retention.catalog.view().await?.dataset(&dataset.id).await?);
        let gate = StepGate::new(CancellationToken::new(), Some((catalog, now, Lease::None)));
        retention.open_with(dataset, None, Some(gate)).await
    }

    /// Its dataset as it is now, since a hold may have been added while the operator was being asked.
    async fn dataset(&self) -> Result<Option<(&Retention, Dataset)>> {
        let Some((retention, dataset)) = &self.registered else { return Ok(None) };
        let mut now = retention.catalog.view().await?.dataset(&dataset.id).await?;
        now.registration.uri.clone_from(&dataset.registration.uri);
        Ok(Some((retention, now)))
    }

    async fn record(&self, action: &str, report: impl Serialize) -> Result<()> {
        if let Some((retention, dataset)) = &self.registered {
            retention.audit(action, &dataset.id, report).await?;
            retention.measure_again(&dataset.id).await;
        }
        Ok(())
    }
}
