//! Identifies a table by the names of its data files. They are random, and a copy or a rename keeps them.

use crate::failure::AttemptResult;
use crate::table::LanceTable;

/// Catalogs store these numbers, so the hash must not change.
fn hash(name: &str) -> u64 {
    let hash = blake3::hash(name.as_bytes());
    u64::from_le_bytes(std::array::from_fn(|position| hash.as_bytes()[position]))
}

impl LanceTable {
    /// The current version's files, oldest first, and then those of the other versions.
    pub(crate) async fn try_lineage(&mut self) -> AttemptResult<Vec<u64>> {
        let latest = self.latest_known().await?;
        let files = self.recent_files(&latest).await?;
        let current =
            latest.dataset.iter_fragments().flat_map(|fragment| &fragment.files).map(|file| file.path.as_str());
        Ok(current.chain(files.data_file_names()).map(hash).collect())
    }
}
