//! Finds out whether a table once had another column of some name than it has now, and so may still store its values.

use std::collections::HashSet;

use lake_engine::LostColumn;

use super::scrub::has_replaced_values;
use crate::columns::Resolved;
use crate::facts::pages::{file_metadata, is_paged};
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::commit_log::CommitKind;
use crate::versions::loaded::checkout;

/// Of a longer history, only the newest versions and the oldest are read.
const MAX_VERSIONS: u64 = 200;

impl LanceTable {
    pub(crate) async fn try_lost_column(&mut self, name: &str) -> AttemptResult<Option<LostColumn>> {
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let (dataset, versions) = (&latest.dataset, history.versions());
        // A column that was added later is not in the first file of the fragments from before.
        let present = Resolved::of_name(dataset.schema(), name).map(|column| column.id);
        let has_from_the_start = |id| dataset.iter_fragments().all(|fragment| fragment.files[0].fields.contains(&id));
        if present.is_some_and(has_from_the_start) {
            return Ok(None);
        }
        let log = self.commit_log.read(&latest, &history, latest.version.number.saturating_sub(MAX_VERSIONS)).await?;
        let mut is_same_table = true;
        for (position, version) in versions.iter().enumerate().rev().skip(1) {
            match log.iter().find(|commit| commit.version.number == version.number + 1).map(|commit| commit.kind) {
                Some(CommitKind::Replaces) => is_same_table = false,
                Some(CommitKind::ChangesColumns) => {}
                None if position == 0 => {}
                _ => continue,
            }
            let older = checkout(&self.store, dataset, version).await?;
            if let Some(column) = Resolved::of_name(older.schema(), name).filter(|column| Some(column.id) != present) {
                let new_name = dataset.schema().field_path(column.id).ok().filter(|_| is_same_table);
                let with_keys = |field: String| [vec![field], column.json_keys].concat().join(".");
                return Ok(Some(new_name.map(with_keys).map_or(LostColumn::Dropped, LostColumn::Renamed)));
            }
        }
        if present.is_some() {
            return Ok(None);
        }
        // A data file keeps the names that its columns had when it was written.
        let (has_dead_columns, mut seen) = (has_replaced_values(dataset), HashSet::new());
        for fragment in dataset.get_fragments().iter().filter(|fragment| has_dead_columns(fragment.metadata())) {
            for file in fragment.metadata().files.iter().filter(|file| seen.insert(file.fields.to_vec())) {
                if !is_paged(dataset)
                    || Resolved::of_name(&file_metadata(fragment, file).await?.file_schema, name).is_some()
                {
                    return Ok(Some(LostColumn::Dropped));
                }
            }
        }
        Ok(None)
    }
}
