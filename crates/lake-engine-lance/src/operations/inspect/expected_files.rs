//! Collects the files that a set of versions name, and compares them with a listing.

use std::collections::{BTreeMap, HashMap, HashSet};

use lance::Dataset;
use lance_table::io::deletion::relative_deletion_file_path;

use crate::cold::{self};
use crate::layout::cold::ColdName;
use crate::storage::table_store::TableStore;
use crate::versions::files::entry_of;
use crate::versions::loaded::stored_indices;

/// The URI of a base, or None for the table's own directory.
pub(super) type BaseUri = Option<String>;

/// What the versions record about one file or one [entry](crate::versions::files).
#[derive(Default)]
pub(super) struct ExpectedFile {
    bytes: Option<u64>,
    min_bytes: u64,
    /// The size of the file together with its sidecars.
    bytes_with_sidecars: Option<u64>,
    /// Whether the table opens without this file.
    pub(super) optional: bool,
    versions: Vec<u64>,
}

#[derive(Default)]
pub(super) struct ExpectedFiles {
    pub(super) files: BTreeMap<BaseUri, BTreeMap<String, ExpectedFile>>,
    scanned: HashSet<String>,
    /// The sidecars of each fragment that has been read.
    sidecars: HashMap<String, Vec<(Option<u32>, String, u64)>>,
}

impl ExpectedFiles {
    fn expect(&mut self, place: BaseUri, path: String, version: u64) -> &mut ExpectedFile {
        let wanted = self.files.entry(place).or_default().entry(path).or_default();
        wanted.versions.push(version);
        wanted
    }

    pub(super) async fn add(&mut self, dataset: &Dataset) -> lance::Result<()> {
        let (manifest, version) = (dataset.manifest(), dataset.version_id());
        let base = |id: Option<u32>| manifest.base_paths.get(&id?);
        let place = |id| base(id).map(|base| base.path.clone());
        let data = |id| if base(id).is_none_or(|base| base.is_dataset_root) { "data/" } else { "" };
        for fragment in manifest.fragments.iter() {
            for file in fragment.referenced_lance_files() {
                let wanted = self.expect(place(file.base_id), format!("{}{}", data(file.base_id), file.path), version);
                wanted.bytes = wanted.bytes.or(file.file_size_bytes.get().map(u64::from));
                wanted.bytes_with_sidecars = ColdName::of(file).map(|name| name.bytes);
            }
            if let Some(file) = &fragment.deletion_file {
                self.expect(place(file.base_id), relative_deletion_file_path(fragment.id, file), version).min_bytes = 1;
            }
        }
        let has_blobs = dataset.schema().fields_pre_order().any(|field| field.is_blob_v2());
        for fragment in dataset.get_fragments().into_iter().filter(|_| has_blobs) {
            let key = format!("{:?}", (&fragment.metadata().files, &fragment.metadata().deletion_file));
            if !self.sidecars.contains_key(&key) {
                self.sidecars.insert(key.clone(), cold::sidecars(&fragment).await?);
            }
            for (id, path, bytes) in self.sidecars[&key].clone() {
                let wanted = self.expect(place(id), format!("{}{path}", data(id)), version);
                wanted.min_bytes = wanted.min_bytes.max(bytes);
            }
        }
        for index in stored_indices(dataset).await? {
            let directory = format!("_indices/{}", index.uuid);
            for file in index.files.iter().flatten() {
                self.expect(place(index.base_id), format!("{directory}/{}", file.path), version).bytes =
                    Some(file.size_bytes);
            }
            // Some indices exist only in the manifest, and have no directory.
            self.expect(place(index.base_id), directory, version).optional = true;
        }
        if let Some(file) = manifest.transaction_file.as_ref().filter(|file| !file.is_empty()) {
            self.expect(None, format!("_transactions/{file}"), version).optional = true;
        }
        for (place, path) in cold::managed_blobs(dataset, &mut self.scanned).await? {
            self.expect(place, path, version);
        }
        Ok(())
    }
}

/// Describes each file that is missing or has the wrong size, with the versions that name it.
pub(super) fn compare(
    store: &TableStore,
    listed: &[object_store::ObjectMeta],
    wanted: &BTreeMap<String, ExpectedFile>,
) -> Vec<(String, Vec<u64>)> {
    let sizes: HashMap<_, _> = listed.iter().map(|file| (store.relative(&file.location), file.size)).collect();
    let mut owned = HashMap::new();
    for (path, bytes) in &sizes {
        *owned.entry(entry_of(path)).or_insert(0) += bytes;
    }
    let check = |(path, wanted): (&String, &ExpectedFile)| {
        let wrong = match (sizes.get(path.as_str()), wanted.bytes, wanted.bytes_with_sidecars.zip(owned.get(path))) {
            (None, ..) if !wanted.optional => "is missing".to_owned(),
            (Some(found), Some(bytes), _) if *found != bytes => format!("has {found} bytes, not {bytes}"),
            (Some(found), ..) if *found < wanted.min_bytes => format!("is truncated at {found} bytes"),
            (.., Some((bytes, found))) if *found != bytes => format!("has {found} bytes with its blobs, not {bytes}"),
            _ => return None,
        };
        Some((format!("{}/{path} {wrong}", store.location.place()), wanted.versions.clone()))
    };
    wanted.iter().filter_map(check).collect()
}
