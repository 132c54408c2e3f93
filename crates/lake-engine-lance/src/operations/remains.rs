//! Finds the places where a deleted row's values can survive both a scrub and the removal of the older versions.

use std::collections::BTreeSet;

use lance::Dataset;
use object_store::ObjectStoreExt;

use super::compact::dictionaries;
use super::survey::Survey;
use crate::cold;
use crate::failure::AttemptResult;
use crate::layout::cold::is_cold_base;
use crate::layout::{SET_ASIDE, TANTIVY_INDEX};
use crate::notices::Remains;
use crate::storage::table_store::TableStore;
use crate::table::LanceTable;
use crate::versions::loaded::stored_indices;
use crate::versions::scrub_mark::ScrubMark;

/// How many files are reported by name. The rest are only counted.
const MAX_NAMED_FILES: usize = 10;

impl LanceTable {
    pub(crate) async fn try_remains(&mut self) -> AttemptResult<Vec<Remains>> {
        let orphans = Box::pin(Survey::of(&self.store)).await?.orphans;
        let latest = self.load_latest().await?;
        let segments = stored_indices(&latest.dataset).await?;
        let stale = ScrubMark::of(latest.dataset.manifest()).stale_index(&segments);
        let mut remains = Vec::from_iter(stale.map(|name| Remains::StaleIndex { name: name.to_owned() }));

        let orphans = orphans.into_iter().filter(|orphan| orphan.may_hold_rows);
        let mut files: Vec<_> = orphans.map(|orphan| Remains::Orphan { path: orphan.path, due: orphan.due }).collect();
        files.extend(kept_by_rewrites(&self.store, &latest.dataset).await?);
        if files.len() > MAX_NAMED_FILES {
            let count = files.split_off(MAX_NAMED_FILES).len();
            files.push(Remains::MoreFiles { count });
        }
        remains.extend(files);

        remains.extend(Box::pin(cold::undeletable_files(&self.store, &latest)).await?);
        let bases = latest.dataset.manifest().base_paths.values();
        let foreign: BTreeSet<_> = bases.filter(|base| !is_cold_base(base)).map(|base| base.path.clone()).collect();
        remains.extend(foreign.into_iter().map(|base| Remains::ForeignBase { base }));
        let listing = self.list_files(&latest).await?;
        if listing.has_write_ahead_log() {
            remains.push(Remains::WriteAheadLog);
        }
        if listing.entries().any(|entry| entry.starts_with(SET_ASIDE)) {
            remains.push(Remains::SetAside { path: format!("{}/{SET_ASIDE}", self.store.location.place()) });
        }
        if listing.contains(TANTIVY_INDEX) {
            remains.push(Remains::TantivyIndex);
        }
        let detached = self.history.iter().flat_map(|history| history.detached());
        remains.extend(detached.map(|version| Remains::DetachedVersion {
            manifest: self.store.relative(&version.file.location).to_owned(),
        }));
        if !self.store.list(Some("tree")).await?.is_empty() {
            remains.push(Remains::Branches);
        }
        Ok(remains)
    }
}

/// The deleted values in a version that a rewrite copies along with the live ones.
pub(super) async fn kept_by_rewrites(table: &TableStore, dataset: &Dataset) -> AttemptResult<Vec<Remains>> {
    let mut remains = Vec::new();
    if !ScrubMark::of(dataset.manifest()).has_pruned_dictionaries {
        let columns = Box::pin(dictionaries::with_unused_values(dataset)).await?;
        remains.extend(columns.into_iter().map(|(column, _)| Remains::UnusedDictionaryValues { column }));
    }
    for ((base, path), used) in cold::managed_bytes(dataset).await? {
        let store = match base {
            Some(uri) => table.open_other(&uri).await?,
            None => table.clone(),
        };
        if store.objects.head(&store.path_of(&path)?).await?.size > used {
            remains.push(Remains::PartlyLiveBlobFile { path });
        }
    }
    Ok(remains)
}
