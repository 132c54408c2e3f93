//! Old versions that Lance's cleanup cannot read. One of them would otherwise fail every cleanup of its table for good.

use std::collections::HashSet;

use lake_engine::Error;
use lance_table::feature_flags::{ensure_can_read_manifest, ensure_can_write_manifest};

use crate::failure::AttemptResult;
use crate::storage::table_store::{History, TableStore, Version};
use crate::versions::files::named_by;
use crate::versions::manifest_file::{Decoded, ManifestFile};

/// The versions that must be hidden from Lance's cleanup, and what to do about them instead.
#[derive(Default)]
pub(super) struct UnusableVersions {
    pub(super) numbers: HashSet<u64>,
    /// Those that are to be removed. The files that only they name become orphans, and go as orphans do.
    pub(super) removed: Vec<Version>,
    /// The [entries](crate::versions::files) that the others name.
    pub(super) needed: HashSet<String>,
}

impl UnusableVersions {
    /// Reads every manifest. It fails if a version is to be kept and there is no telling which files it needs.
    pub(super) async fn find(store: &TableStore, history: &History, removed: &HashSet<u64>) -> AttemptResult<Self> {
        let mut unusable = Self::default();
        for version in history.versions().iter().chain(history.detached()) {
            let decoded = ManifestFile::read(store, version).await.and_then(|file| file.decode());
            let is_usable = |Decoded { manifest, .. }: &Decoded| {
                ensure_can_read_manifest(manifest).is_ok() && ensure_can_write_manifest(manifest).is_ok()
            };
            match decoded {
                Ok(decoded) if is_usable(&decoded) => continue,
                Err(failure) if !failure.is_damaged() => return Err(failure),
                _ if removed.contains(&version.number) => unusable.removed.push(version.clone()),
                Err(damaged) => return Err(damaged),
                // A feature that only writers must know does not change how a version names its files.
                Ok(Decoded { manifest, indices, .. })
                    if ensure_can_read_manifest(&manifest).is_ok() && !manifest.has_managed_blobs() =>
                {
                    unusable.needed.extend(named_by(&manifest, &indices));
                }
                Ok(_) => {
                    let reason = format!(
                        "version {} has features of a newer Lance, so no version is removed for as long as it is kept",
                        version.number
                    );
                    return Err(Error::TooNew { location: store.name().to_string(), reason }.into());
                }
            }
            unusable.numbers.insert(version.number);
        }
        Ok(unusable)
    }
}
