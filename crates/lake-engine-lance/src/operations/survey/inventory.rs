//! Collects the files that a set of versions name. Neighbouring versions share most fragments, and each is decoded once.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use lake_engine::Timestamp;
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_table::format::{DataFile, Fragment, IndexMetadata, Manifest, pb};
use lance_table::io::deletion::relative_deletion_file_path;
use prost::Message;
use uuid::Uuid;

use crate::cold::blobs;
use crate::failure::AttemptResult;
use crate::layout::cold::ColdName;
use crate::storage::table_store::TableStore;
use crate::versions::index_coverage::needs_files;
use crate::versions::state::{transaction_path, try_reading, view};

/// The URI of a base, or None for the table's own directory.
pub(in crate::operations) type Place = Option<String>;

/// Version numbers, as runs of consecutive ones.
#[derive(Clone, Debug, Default)]
pub(in crate::operations) struct Versions(Vec<RangeInclusive<u64>>);

impl Versions {
    fn add(&mut self, number: u64) {
        match self.0.last_mut().filter(|run| (*run.start()..=run.end() + 1).contains(&number)) {
            Some(run) => *run = *run.start()..=number.max(*run.end()),
            None => self.0.push(number..=number),
        }
    }

    pub(in crate::operations) fn first(&self) -> u64 {
        self.0.iter().map(|run| *run.start()).min().unwrap_or_default()
    }

    pub(in crate::operations) fn runs(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.0.iter().cloned()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::operations) enum Kind {
    /// It has this [path](DataFile::path) in its fragment.
    Data(String),
    Blob,
    Deletions,
    /// A file of this segment.
    Index(Uuid),
    /// Its directory. Some segments exist only in the manifest, and need none.
    Segment {
        id: Uuid,
        is_needed: bool,
    },
    Transaction,
}

/// What the versions record about one file or one [entry](crate::versions::files).
pub(in crate::operations) struct Named {
    pub(in crate::operations) kind: Kind,
    pub(super) bytes: Option<u64>,
    pub(super) min_bytes: u64,
    /// The size of the file together with its sidecars.
    pub(super) bytes_with_sidecars: Option<u64>,
    /// The positions of the fragments that have it.
    pub(in crate::operations) fragments: Vec<usize>,
    /// For a file of no fragment.
    versions: Versions,
}

/// A fragment as some versions have it.
pub(in crate::operations) struct StoredFragment {
    pub(in crate::operations) fragment: Fragment,
    pub(in crate::operations) versions: Versions,
    /// Why the list of its blobs cannot be read, if it cannot.
    pub(super) unlisted_blobs: Option<String>,
}

#[derive(Default)]
pub(in crate::operations) struct Inventory {
    pub(in crate::operations) files: BTreeMap<Place, BTreeMap<String, Named>>,
    pub(in crate::operations) fragments: Vec<StoredFragment>,
    /// Their positions, by their stored bytes.
    positions: HashMap<Box<[u8]>, usize>,
    pub(in crate::operations) segments: HashMap<Uuid, (IndexMetadata, Versions)>,
    /// When each version was committed.
    pub(in crate::operations) times: BTreeMap<u64, Timestamp>,
}

fn place_of(manifest: &Manifest, base: Option<u32>) -> Place {
    manifest.base_paths.get(&base?).map(|base| base.path.clone())
}

fn in_data(manifest: &Manifest, base: Option<u32>, path: &str) -> String {
    let is_root = base.and_then(|id| manifest.base_paths.get(&id)).is_none_or(|base| base.is_dataset_root);
    format!("{}{path}", if is_root { "data/" } else { "" })
}

pub(in crate::operations) fn key_of(manifest: &Manifest, file: &DataFile) -> (Place, String) {
    (place_of(manifest, file.base_id), in_data(manifest, file.base_id, &file.path))
}

impl Inventory {
    fn name(&mut self, place: Place, path: String, kind: Kind) -> &mut Named {
        let (bytes, min_bytes, bytes_with_sidecars, fragments, versions) = Default::default();
        let new = Named { kind, bytes, min_bytes, bytes_with_sidecars, fragments, versions };
        self.files.entry(place).or_default().entry(path).or_insert(new)
    }

    /// The runs of versions that name a file, in no order.
    pub(in crate::operations) fn versions_of<'a>(
        &'a self,
        file: &'a Named,
    ) -> impl Iterator<Item = RangeInclusive<u64>> + 'a {
        file.fragments.iter().flat_map(|at| self.fragments[*at].versions.runs()).chain(file.versions.runs())
    }

    /// The oldest version that names a file.
    pub(in crate::operations) fn origin_of(&self, file: &Named) -> u64 {
        self.versions_of(file).map(|run| *run.start()).min().unwrap_or_default()
    }

    /// Adds a whole manifest. A branch's needs its `dataset`.
    pub(in crate::operations) async fn add_decoded(
        &mut self,
        store: &TableStore,
        dataset: Option<Arc<Dataset>>,
        version: (&Manifest, &[IndexMetadata]),
    ) -> AttemptResult<()> {
        let encode = |fragment| pb::DataFragment::from(fragment).encode_to_vec();
        let encoded: Vec<_> = version.0.fragments.iter().map(encode).collect();
        self.add(store, dataset, version, &Vec::from_iter(encoded.iter().map(Vec::as_slice))).await
    }

    /// Adds a version with these encoded `fragments`, whatever its manifest has.
    pub(super) async fn add(
        &mut self,
        store: &TableStore,
        dataset: Option<Arc<Dataset>>,
        (manifest, indices): (&Manifest, &[IndexMetadata]),
        fragments: &[&[u8]],
    ) -> AttemptResult<()> {
        let (number, first_new) = (manifest.version, self.fragments.len());
        self.times.insert(number, manifest.timestamp());
        for &encoded in fragments {
            let position = match self.positions.get(encoded) {
                Some(position) => *position,
                None => self.add_fragment(manifest, encoded)?,
            };
            self.fragments[position].versions.add(number);
        }
        for segment in indices {
            let (id, place) = (segment.uuid, place_of(manifest, segment.base_id));
            self.segments.entry(id).or_insert_with(|| (segment.clone(), Versions::default())).1.add(number);
            for file in segment.files.iter().flatten() {
                let named = self.name(place.clone(), format!("_indices/{id}/{}", file.path), Kind::Index(id));
                named.bytes = Some(file.size_bytes);
                named.versions.add(number);
            }
            let kind = Kind::Segment { id, is_needed: needs_files(segment) && segment.files.is_none() };
            self.name(place, format!("_indices/{id}"), kind).versions.add(number);
        }
        if let Some(path) = transaction_path(manifest) {
            self.name(None, path, Kind::Transaction).versions.add(number);
        }
        if first_new < self.fragments.len() && manifest.schema.fields_pre_order().any(|field| field.is_blob_v2()) {
            let new: Vec<_> = self.fragments[first_new..].iter().map(|stored| stored.fragment.clone()).collect();
            let dataset = match dataset {
                Some(dataset) => dataset,
                None => view(store, manifest, &new).await?,
            };
            for (position, fragment) in (first_new..).zip(new) {
                Box::pin(self.add_blobs(manifest, position, FileFragment::new(dataset.clone(), fragment))).await?;
            }
        }
        Ok(())
    }

    fn add_fragment(&mut self, manifest: &Manifest, encoded: &[u8]) -> lance::Result<usize> {
        let (fragment, position) = (Fragment::try_from(pb::DataFragment::decode(encoded)?)?, self.fragments.len());
        for file in fragment.referenced_lance_files() {
            let (place, path) = key_of(manifest, file);
            let named = self.name(place, path, Kind::Data(file.path.clone()));
            named.bytes = named.bytes.or(file.file_size_bytes.get().map(u64::from));
            named.bytes_with_sidecars = ColdName::of(file).map(|name| name.bytes);
            named.fragments.push(position);
        }
        if let Some(file) = &fragment.deletion_file {
            let path = relative_deletion_file_path(fragment.id, file);
            self.name(place_of(manifest, file.base_id), path, Kind::Deletions).fragments.push(position);
        }
        self.positions.insert(encoded.into(), position);
        self.fragments.push(StoredFragment { fragment, versions: Versions::default(), unlisted_blobs: None });
        Ok(position)
    }

    async fn add_blobs(&mut self, manifest: &Manifest, position: usize, fragment: FileFragment) -> AttemptResult<()> {
        match try_reading(async { Ok((blobs::sidecars(&fragment).await?, blobs::managed_files(&fragment).await?)) })
            .await?
        {
            Err(why) => self.fragments[position].unlisted_blobs = Some(why),
            Ok((sidecars, managed)) => {
                let sidecars =
                    sidecars.into_iter().map(|(base, path, bytes)| (base, in_data(manifest, base, &path), bytes));
                for (base, path, bytes) in sidecars.chain(managed) {
                    let named = self.name(place_of(manifest, base), path, Kind::Blob);
                    named.min_bytes = named.min_bytes.max(bytes);
                    named.fragments.push(position);
                }
            }
        }
        Ok(())
    }
}
