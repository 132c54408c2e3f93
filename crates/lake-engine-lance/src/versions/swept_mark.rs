//! What a sweep leaves in a table for maintenance that has no catalog: an empty file that says that sweeps visit the
//! table, and a file that says how they group its rows. Both are stored formats.

use chrono::TimeDelta;
use lake_engine::{PartId, SweepGroups, TimeColumn, Timestamp};
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::storage::staged::Durability;
use crate::storage::table_store::TableStore;

pub(crate) const MARK: &str = "_refs/lake/swept";
const GROUPS: &str = "_refs/lake/groups";

#[derive(Serialize, Deserialize)]
struct StoredGroups {
    first_new_fragment: u64,
    time_column: Option<String>,
    time_unit: Option<String>,
    boundary: Timestamp,
    seconds: u32,
}

/// `ref_file` is from a listing of the table's `_refs`.
pub(crate) fn is_mark(ref_file: &ObjectMeta) -> bool {
    ref_file.location.as_ref().ends_with(MARK)
}

pub(crate) fn is_left_by_a_sweep(ref_file: &ObjectMeta) -> bool {
    is_mark(ref_file) || ref_file.location.as_ref().ends_with(GROUPS)
}

pub(crate) async fn write(store: &TableStore) -> lance::Result<()> {
    store.put(MARK, Vec::new()).await
}

pub(crate) async fn write_groups(store: &TableStore, groups: &SweepGroups) -> lance::Result<()> {
    let column = groups.time_column.as_ref();
    let stored = StoredGroups {
        first_new_fragment: groups.first_new_part.0,
        time_column: column.map(|column| column.name.clone()),
        time_unit: column.and_then(|column| column.unit).map(|unit| unit.to_string()),
        boundary: groups.boundary,
        seconds: groups.width.num_seconds().try_into().unwrap_or(u32::MAX),
    };
    store.put_as(GROUPS, serde_json::to_vec(&stored)?, Durability::Unsynced).await
}

/// The groups only save work, so a file that cannot be understood counts as none.
pub(crate) async fn read_groups(store: &TableStore) -> lance::Result<Option<SweepGroups>> {
    let content = match store.objects.get(&store.path_of(GROUPS)?).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        found => found?.bytes().await?,
    };
    Ok(serde_json::from_slice(&content).ok().map(|stored: StoredGroups| {
        let column =
            stored.time_column.map(|name| TimeColumn::new(name, stored.time_unit.and_then(|unit| unit.parse().ok())));
        let width = TimeDelta::seconds(stored.seconds.into());
        SweepGroups::new(PartId(stored.first_new_fragment), column, stored.boundary, width)
    }))
}
