//! Lists the directories of indices, committed or not.

use std::collections::{BTreeMap, HashSet};

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::loaded::stored_indices;

impl LanceTable {
    pub(crate) async fn try_index_builds(&mut self) -> AttemptResult<BTreeMap<String, bool>> {
        let listed = self.store.objects.list_with_delimiter(Some(&self.store.base.clone().join("_indices"))).await?;
        if listed.common_prefixes.is_empty() {
            return Ok(BTreeMap::new());
        }
        let segments = stored_indices(&self.load_latest().await?.dataset).await?;
        let current: HashSet<_> = segments.iter().map(|segment| segment.uuid.to_string()).collect();
        let names = listed.common_prefixes.iter().filter_map(|directory| directory.filename());
        Ok(names.map(|name| (name.to_owned(), current.contains(name))).collect())
    }
}
