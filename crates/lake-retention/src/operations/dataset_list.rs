//! One page of an environment's datasets, each as its next sweep will find it.

use std::cmp::Reverse;
use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetOrder, DatasetQuery, DatasetState, EnvName, Totals};
use lake_engine::{Error as EngineError, Timestamp};

use crate::assess::{Assessment, Options};
use crate::retention::READS_AT_ONCE;
use crate::{Result, Retention};

/// Up to this many datasets, every table is read to filter and sort them.
const READ_ALL_UP_TO: u32 = 500;
/// The time limit for reading the tables.
const READING_TIME: Duration = Duration::from_secs(5);

/// How a table stands.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// The bytes of all its files.
    pub bytes: u64,
    /// Its fragments.
    pub fragments: u64,
    /// Its rows that are due, whether or not they can go.
    pub rows_due: u64,
    /// Whether a hold or its tag keeps them.
    pub held: bool,
    /// Whether the brake does.
    pub braked: bool,
}

/// A dataset in a list.
#[derive(Clone, Debug)]
pub struct ListedDataset {
    /// Its settings.
    pub dataset: Dataset,
    /// None if the table could not be read, or not in time.
    pub standing: Option<Standing>,
    /// Why the table cannot be read.
    pub error: Option<String>,
}

/// One page of datasets.
#[derive(Clone, Debug)]
pub struct DatasetList {
    /// The datasets.
    pub datasets: Vec<ListedDataset>,
    /// Whether the last sweep's figures chose and ordered them, because there are too many to read.
    pub is_by_last_sweep: bool,
    /// Whether more follow.
    pub has_more: bool,
}

impl ListedDataset {
    /// By its table if that was read, and else by the catalog.
    pub fn is(&self, state: DatasetState) -> bool {
        let Self { dataset, standing, error } = self;
        match state {
            DatasetState::Failing => dataset.last_error.is_some() || error.is_some(),
            DatasetState::Braked => standing.map_or(dataset.sweep_state.braked, |table| table.braked),
            DatasetState::Held => standing.map_or(dataset.is_held(), |table| table.held),
            DatasetState::NoExpiry => !dataset.can_lose_rows(),
        }
    }
}

impl Retention {
    /// The datasets that `query` asks for, as of `now`.
    pub async fn list_datasets(
        &self,
        environment: &EnvName,
        query: &DatasetQuery,
        now: Timestamp,
    ) -> Result<DatasetList> {
        let mut view = self.catalog.view().await?;
        let needs_tables =
            query.order != DatasetOrder::Name || query.state.is_some_and(|state| state != DatasetState::NoExpiry);
        let reads_all = needs_tables && view.totals_of(environment).await?.datasets <= READ_ALL_UP_TO.into();
        let wanted = match reads_all {
            true => DatasetQuery { search: query.search.clone(), limit: READ_ALL_UP_TO, ..DatasetQuery::default() },
            false => DatasetQuery { limit: query.limit + 1, ..query.clone() },
        };
        let found = view.list_datasets(environment, &wanted).await?;
        drop(view);

        let mut datasets = self.standings(found, now).await;
        if reads_all {
            datasets.retain(|listed| query.state.is_none_or(|state| listed.is(state)));
            let number = |table: Standing| match query.order {
                DatasetOrder::Name => None,
                DatasetOrder::Size => Some(table.bytes),
                DatasetOrder::RowsDue => Some(table.rows_due),
                DatasetOrder::Fragments => Some(table.fragments),
            };
            datasets.sort_by_key(|listed| Reverse(listed.standing.and_then(number)));
            datasets.drain(..datasets.len().min(query.offset as usize));
        }
        let has_more = datasets.len() > query.limit as usize;
        datasets.truncate(query.limit as usize);
        Ok(DatasetList { datasets, is_by_last_sweep: needs_tables && !reads_all, has_more })
    }

    async fn standings(&self, datasets: Vec<Dataset>, now: Timestamp) -> Vec<ListedDataset> {
        let deadline = tokio::time::Instant::now() + READING_TIME;
        let read = |dataset: Dataset| async move {
            let is_in_time = tokio::time::Instant::now() < deadline;
            let assessment = match is_in_time {
                true => {
                    tokio::time::timeout_at(deadline, self.assess(&dataset, now, None, Options::default())).await.ok()
                }
                false => None,
            };
            let (standing, error) = match assessment {
                Some(Ok(Assessment { facts, policy, brake, .. })) => {
                    let standing = Standing {
                        bytes: facts.stored_bytes,
                        fragments: facts.parts.len() as u64,
                        rows_due: facts.total(|part| part.due_rows),
                        held: policy.is_held(&facts),
                        braked: brake.is_some(),
                    };
                    (Some(standing).filter(|_| facts.unread_parts.is_none()), facts.unread_parts)
                }
                Some(Err(error)) => (None, Some(error.to_string())),
                None => (None, None),
            };
            ListedDataset { dataset, standing, error }
        };
        stream::iter(datasets).map(read).buffered(READS_AT_ONCE).collect().await
    }

    /// The tier that was last cleared, where its data stays.
    async fn former_tier(&self, environment: &lake_catalog::EnvName) -> Option<String> {
        let mut filter = lake_catalog::Filter::default();
        (filter.environment, filter.limit) = (Some(environment.clone()), Some(1));
        let cleared =
            self.catalog.view().await.ok()?.audit_records(&filter, Some("environment.cold_tier_cleared")).await.ok()?;
        cleared.first()?.before["cold_tier"].as_str().map(str::to_owned)
    }

    /// Whether an environment has data in a cold tier whose directory is gone, so that its tables cannot be read.
    pub async fn is_tier_missing(&self, totals: &Totals) -> bool {
        let tier = match &totals.environment.cold_tier {
            _ if totals.cold_bytes == 0 => None,
            Some(tier) => Some(tier.clone()),
            None => self.former_tier(&totals.environment.name).await,
        };
        let Some(tier) = &tier else { return false };
        matches!(
            tokio::time::timeout(READING_TIME, self.engine.locate(tier)).await,
            Ok(Err(EngineError::NotFound { .. })) | Err(_)
        )
    }
}
