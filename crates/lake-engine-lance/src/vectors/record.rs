//! What lake has noted about each vector index since its training. It is a stored format.
//!
//! It only decides when a trial is worth its cost, so a file that cannot be understood counts as none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::storage::staged::Durability;
use crate::storage::table_store::TableStore;

const PATH: &str = "_refs/lake/training";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The [identity](super::model::Model::identity) of the training.
    pub(crate) model: String,
    /// The [error](super::model::Model::error) that has been accepted.
    pub(crate) error: f64,
    /// The rows that lake has added to the index.
    pub(crate) rows_added: u64,
    /// The fragments up to this id have been checked for drift.
    pub(crate) checked_up_to: u32,
    /// How many more times a trial may start for the drift that was found. One that ends leaves none.
    pub(crate) trials_left: u8,
    /// The table's rows at a trial that was no better. More partitions are tried again once they have doubled.
    pub(crate) outgrown_at: u64,
}

/// By the name of the index.
pub(crate) type Records = BTreeMap<String, Record>;

pub(crate) async fn read(store: &TableStore) -> lance::Result<Records> {
    Ok(store.get(PATH).await?.and_then(|content| serde_json::from_slice(&content).ok()).unwrap_or_default())
}

pub(crate) async fn write(store: &TableStore, records: &Records) -> lance::Result<()> {
    store.put_as(PATH, serde_json::to_vec(records)?, Durability::Unsynced).await
}
