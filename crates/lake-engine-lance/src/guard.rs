//! The last check before a commit or a cleanup.
//!
//! Lance finds conflicts by reading the versions made since a handle was opened, and passes over any that are gone. It
//! also takes an equal version number for the same table. A worker that stalls could therefore commit into a table that
//! it no longer knows, or clean one up. Lance calls its commit handler after its own checks and from every path, so
//! this handler is where lake adds the checks that Lance lacks.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use lake_engine::Provenance;
use lance_io::object_store::ObjectStore;
use lance_table::feature_flags::{FLAG_DELETION_FILES, FLAG_SPILLED_ROW_LINEAGE};
use lance_table::format::{Fragment, IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{
    CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter, commit_handler_from_url,
};
use lance_table::io::manifest::{read_manifest, read_manifest_indexes};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::durable;
use crate::failure::{Failure, stale};
use crate::files::named_by;
use crate::root::{Root, Version};

/// The features that a commit may start to use: every client knows the first, and the table opted in to the second.
const HARMLESS_FLAGS: u64 = FLAG_DELETION_FILES | FLAG_SPILLED_ROW_LINEAGE;

#[derive(Debug)]
pub(crate) struct Guard {
    root: Root,
    /// The version that the work was planned on.
    base: Version,
    stock: Arc<dyn CommitHandler>,
    permit: Mutex<Permit>,
    bytes_written: AtomicU64,
}

#[derive(Clone, Debug)]
enum Permit {
    Read,
    Commit { properties: Properties, sources: Arc<[Fragment]> },
    CleanUp,
}

pub(crate) type Properties = Arc<HashMap<String, String>>;

impl Guard {
    pub(crate) async fn new(root: Root, base: Version) -> lance::Result<Self> {
        let stock = commit_handler_from_url(root.location.as_str(), &None).await?;
        Ok(Self { root, base, stock, permit: Mutex::new(Permit::Read), bytes_written: AtomicU64::new(0) })
    }

    /// Allows commits for as long as `sources` stay exactly as they are, and returns their transaction properties.
    pub(crate) fn permit_commits(&self, provenance: &Provenance, sources: Vec<Fragment>) -> Properties {
        let mut properties = HashMap::from([("lake.run_id".to_owned(), provenance.run_id.clone())]);
        properties.extend(provenance.cutoff.map(|cutoff| ("lake.cutoff".to_owned(), cutoff.to_rfc3339())));
        let properties = Arc::new(properties);
        self.set(Permit::Commit { properties: properties.clone(), sources: sources.into() });
        properties
    }

    pub(crate) fn permit_cleanup(&self) {
        self.set(Permit::CleanUp);
    }

    /// The bytes of the files that the commits since the last call added.
    pub(crate) fn take_bytes_written(&self) -> u64 {
        self.bytes_written.swap(0, Ordering::Relaxed)
    }

    fn set(&self, permit: Permit) {
        *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = permit;
    }

    fn permit(&self) -> Permit {
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replaced(&self) -> lance::Error {
        stale(self.base.number, "the table was replaced, or the version that was read is gone")
    }

    /// The newest version, if the base and every version since are still there.
    async fn newest_since_base(&self) -> lance::Result<Version> {
        let history = self.root.history().await.map_err(|failure| match failure {
            Failure::Lance(error) => *error,
            Failure::Final(_) => self.replaced(),
        })?;
        let position =
            history.versions().iter().position(|version| *version == self.base).ok_or_else(|| self.replaced())?;
        if (history.versions().len() - 1 - position) as u64 != history.newest().number - self.base.number {
            return Err(stale(self.base.number, "versions made since the table was read are gone"));
        }
        Ok(history.newest().clone())
    }

    /// Checks that `manifest` may follow the newest version, and returns the files that it adds to that version.
    async fn admit(
        &self,
        manifest: &Manifest,
        indices: &[IndexMetadata],
        sources: &[Fragment],
        store: &ObjectStore,
        naming_scheme: ManifestNamingScheme,
    ) -> Result<Vec<String>, CommitError> {
        let Version { number, file } = self.newest_since_base().await?;
        if number + 1 != manifest.version {
            return Err(CommitError::CommitConflict);
        }
        let previous = read_manifest(store, &file.location, Some(file.size)).await?;
        let fragments: HashMap<_, _> = previous.fragments.iter().map(|fragment| (fragment.id, fragment)).collect();
        let unchanged = |source: &Fragment| fragments.get(&source.id).is_some_and(|now| same_rows(source, now));
        if !sources.iter().all(unchanged) {
            return Err(stale(number, "another writer changed the same fragments").into());
        }
        if manifest.reader_feature_flags & !previous.reader_feature_flags & !HARMLESS_FLAGS != 0
            || manifest.data_storage_format != previous.data_storage_format
        {
            return Err(lance::Error::not_supported("the commit would shut out clients that can open the table").into());
        }

        let location = ManifestLocation {
            version: number,
            path: file.location,
            size: Some(file.size),
            naming_scheme,
            e_tag: file.e_tag,
            identity: None,
        };
        let old: HashSet<_> = named_by(&previous, &read_manifest_indexes(store, &location, &previous).await?);
        let mut added: Vec<_> = named_by(manifest, indices).into_iter().filter(|owner| !old.contains(owner)).collect();
        if manifest.has_managed_blobs() && added.iter().any(|owner| owner.starts_with("data/")) {
            added.push("_blobs".to_owned());
        }
        Ok(added)
    }
}

/// Leaves out the counts and sizes that Lance fills in for old tables whenever it commits.
pub(crate) fn same_rows(a: &Fragment, b: &Fragment) -> bool {
    let deletions = |fragment: &Fragment| fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id));
    let files = |fragment: &Fragment| {
        let files = fragment.referenced_lance_files();
        files.map(|file| (file.base_id, file.path.clone(), file.fields.clone())).collect::<Vec<_>>()
    };
    deletions(a) == deletions(b) && files(a) == files(b)
}

#[async_trait]
impl CommitHandler for Guard {
    fn is_version_not_found_definitive(&self) -> bool {
        self.stock.is_version_not_found_definitive()
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        self.stock.propagate_commit_error_after_success()
    }

    /// Every cleanup starts with this listing, and nothing else that lake calls needs it.
    ///
    /// Refusing it stops the cleanup that `lance.auto_cleanup.*` runs inside a commit, which knows neither lake's count
    /// nor its grace period, and which compaction and index commits have no option to skip.
    fn list_manifest_locations<'a>(
        &self,
        base_path: &Path,
        object_store: &'a ObjectStore,
        sorted_descending: bool,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        if !matches!(self.permit(), Permit::CleanUp) {
            return stream::iter([Err(lance::Error::not_supported("lake cleans up in a step of its own"))]).boxed();
        }
        let listed = self.stock.list_manifest_locations(base_path, object_store, sorted_descending);
        if *base_path != self.root.base {
            // One of the table's branches.
            return listed;
        }
        // In a table that was replaced, the versions chosen for removal could be all that it has.
        let (base, replaced) = (self.base.clone(), self.replaced());
        let checked = listed.try_collect::<Vec<_>>().and_then(move |locations| async move {
            if !locations.iter().any(|found| found.path == base.file.location && found.e_tag == base.file.e_tag) {
                return Err(replaced);
            }
            Ok(stream::iter(locations.into_iter().map(Ok)))
        });
        checked.try_flatten_stream().boxed()
    }

    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base_path: &Path,
        object_store: &ObjectStore,
        manifest_writer: ManifestWriter,
        naming_scheme: ManifestNamingScheme,
        mut transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let Permit::Commit { properties, sources } = self.permit() else {
            return Err(lance::Error::internal("lake did not mean to commit here").into());
        };
        let named = indices.as_deref().unwrap_or_default();
        let added = self.admit(manifest, named, &sources, object_store, naming_scheme).await?;
        let bytes = durable::sync(&self.root, added).await?;
        // A sync can take long enough for the table to be replaced.
        if !self.root.store.head(&self.base.file.location).await.is_ok_and(|file| file == self.base.file) {
            return Err(self.replaced().into());
        }

        // Lance gives no way to set them on the commit in which a compaction reserves its fragment ids.
        if let Some(transaction) = &mut transaction {
            transaction.inner.transaction_properties.extend(HashMap::clone(&properties));
        }
        let mut syncing = object_store.clone();
        syncing.inner = self.root.store.clone();
        let location = (self.stock)
            .commit(manifest, indices, base_path, &syncing, manifest_writer, naming_scheme, transaction)
            .await?;
        self.bytes_written.fetch_add(bytes + location.size.unwrap_or(0), Ordering::Relaxed);
        Ok(location)
    }
}

#[cfg(test)]
mod tests;
