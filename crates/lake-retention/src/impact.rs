//! Counts what a policy would delete.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, PolicySource, RetentionWindow, Target};
use lake_engine::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::service::READS_AT_ONCE;
use crate::{Error, Result, Retention, Rules};

/// What a policy means for one table.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Impact {
    /// The dataset.
    pub dataset: DatasetId,
    /// How long its rows would live.
    pub cold_days: u32,
    /// Its rows.
    pub rows: u64,
    /// Those that the next sweep would delete.
    pub rows_due: u64,
    /// The bytes that they take, if all rows of a fragment are the same size.
    pub bytes_due: u64,
    /// When its oldest row comes due, or did.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_due_at: Option<Timestamp>,
    /// Whether a hold puts that off until it is released.
    pub held: bool,
    /// Why the rows could not be counted.
    pub error: Option<String>,
}

/// What the next sweep would delete under a proposed window.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Preview {
    /// The window.
    #[serde(flatten)]
    pub window: RetentionWindow,
    /// The sum over the datasets that could be read.
    pub rows_due: u64,
    /// The same for their bytes.
    pub bytes_due: u64,
    /// The datasets that it would apply to, and that have a time column.
    pub datasets: Vec<Impact>,
}

impl Retention {
    /// What a sweep at `now` would delete if `target` had this window. It changes nothing.
    pub async fn preview(&self, target: &Target, window: RetentionWindow, now: Timestamp) -> Result<Preview> {
        let mut datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        let applies =
            |dataset: &Dataset| matches!(target, Target::Dataset(_)) || dataset.policy.source != PolicySource::Dataset;
        datasets.retain(|dataset| applies(dataset) && dataset.registration.time_column.is_some());
        datasets.iter_mut().for_each(|dataset| dataset.policy.window = window);
        let datasets = self.impacts(&datasets, now).await;
        let sum = |of: fn(&Impact) -> u64| datasets.iter().map(of).sum();
        Ok(Preview {
            window,
            rows_due: sum(|impact| impact.rows_due),
            bytes_due: sum(|impact| impact.bytes_due),
            datasets,
        })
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
            bytes_due: 0,
            first_due_at: None,
            held: !dataset.holds.is_empty(),
            error: None,
        };
        let counted = async {
            let rules = Rules::for_dataset(dataset, now, None)?;
            let facts = self.open(dataset).await?.facts(&rules.facts_options()).await?;
            impact.rows = facts.total(|part| part.rows);
            impact.rows_due = facts.total(|part| part.due_rows);
            impact.bytes_due = facts.total(|part| part.bytes_of(part.due_rows));
            impact.first_due_at = facts.oldest().map(|oldest| oldest + rules.lifetime);
            Ok::<_, Error>(())
        };
        impact.error = counted.await.err().map(|error| error.to_string());
        impact
    }
}
