//! The files that one version names, kept in a form that is cheap to compare with the next version's.
//!
//! Neighbouring manifests repeat nearly all of their fragments byte for byte, so only those that differ are decoded.

use std::ops::Range;

use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_table::feature_flags::{ensure_can_read_manifest, ensure_can_write_manifest};
use lance_table::format::{Fragment, IndexMetadata, pb};
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::path::PathPart;
use prost::Message;

use crate::layout::cold::is_cold;
use crate::releases::LanceRelease;
use crate::versions::manifest_file::{Decoded, ManifestFile};

/// A hash of an [entry](crate::versions::files).
pub(super) type FileId = u64;

/// Stands for the files that a version may need in ways that are not read here.
pub(super) const UNKNOWN_FILES: FileId = 0;

pub(super) fn hash(text: &str) -> u64 {
    blake3::hash(text.as_bytes()).as_bytes().first_chunk().map_or(0, |start| u64::from_le_bytes(*start))
}

#[derive(Default)]
pub(super) struct Names {
    file: Option<ManifestFile>,
    fragments: Vec<Range<usize>>,
    /// What the version names outside its fragments.
    others: Vec<FileId>,
    /// The time in the manifest, in nanoseconds since 1970.
    pub(super) committed_at: i64,
    pub(super) writer: Option<LanceRelease>,
}

/// A file that both versions name may be in both lists.
pub(super) struct Difference {
    pub(super) added: Vec<FileId>,
    pub(super) removed: Vec<FileId>,
}

/// Whether the name of a file in the table's directory is stored as it is written.
fn is_plain(name: &str) -> bool {
    PathPart::from(name).as_ref() == name
}

impl Names {
    pub(super) fn of_unreadable_version() -> Self {
        Self { others: vec![UNKNOWN_FILES], ..Self::default() }
    }

    pub(super) fn of(file: ManifestFile) -> Self {
        let Some((Decoded { manifest, indices, .. }, fragments)) = file.outline() else {
            return Self { writer: file.writer(), ..Self::of_unreadable_version() };
        };
        let has_row_maps = |index: &IndexMetadata| index.name == FRAG_REUSE_INDEX_NAME && index.index_version != 0;
        let is_understood = ensure_can_read_manifest(&manifest).is_ok()
            && ensure_can_write_manifest(&manifest).is_ok()
            && !manifest.has_managed_blobs()
            && !indices.iter().any(has_row_maps)
            && manifest.transaction_file.as_deref().is_none_or(is_plain);
        let mut others: Vec<_> = indices.iter().map(|index| hash(&format!("_indices/{}", index.uuid))).collect();
        others.extend(manifest.transaction_file.iter().map(|name| hash(&format!("_transactions/{name}"))));
        others.extend((!is_understood).then_some(UNKNOWN_FILES));
        let writer = manifest.writer_version.as_ref().map(|writer| (&writer.library[..], &writer.version[..]));
        Self {
            file: Some(file),
            fragments,
            others,
            committed_at: manifest.timestamp().timestamp_nanos_opt().unwrap_or(i64::MAX),
            writer: LanceRelease::of_writer(writer),
        }
    }

    fn encoded_fragments(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.file.as_ref().map_or(&[][..], ManifestFile::bytes);
        self.fragments.iter().map(|place| &bytes[place.clone()])
    }

    /// Lance lists fragments in order of id. In any other order the result is still right, and only takes longer.
    pub(super) fn since(&self, earlier: &Self) -> Difference {
        let (mut added, mut removed) = (self.others.clone(), earlier.others.clone());
        let (mut new, mut old) = (self.encoded_fragments().peekable(), earlier.encoded_fragments().peekable());
        loop {
            while new.peek().is_some() && new.peek() == old.peek() {
                new.next();
                old.next();
            }
            match (new.peek().map(|bytes| files_of(bytes)), old.peek().map(|bytes| files_of(bytes))) {
                (Some((id, files)), before) if before.as_ref().is_none_or(|(old_id, _)| id <= *old_id) => {
                    added.extend(files);
                    new.next();
                }
                (_, Some((_, files))) => {
                    removed.extend(files);
                    old.next();
                }
                _ => return Difference { added, removed },
            }
        }
    }
}

/// A fragment's id and files. As in Lance's cleanup, a file in another base also keeps a file of that name in the table.
fn files_of(encoded: &[u8]) -> (u64, Vec<FileId>) {
    let Some(fragment) = pb::DataFragment::decode(encoded).ok().and_then(|decoded| Fragment::try_from(decoded).ok())
    else {
        return (0, vec![UNKNOWN_FILES]);
    };
    let mut files = Vec::new();
    for file in fragment.referenced_lance_files() {
        files.push(hash(&format!("data/{}", file.path)));
        files.extend(is_cold(file).then(|| hash(&format!("cold/{}", file.path))));
        files.extend((file.base_id.is_none() && !is_plain(&file.path)).then_some(UNKNOWN_FILES));
    }
    files.extend(fragment.deletion_file.iter().map(|file| hash(&relative_deletion_file_path(fragment.id, file))));
    (fragment.id, files)
}
