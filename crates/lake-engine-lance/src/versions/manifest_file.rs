//! Reads a manifest file as it is stored. Lance's own reader hides the fields that it does not know, and does not say
//! which file is damaged.

use std::ops::Range;

use lake_engine::Error;
use lance_table::format::{IndexMetadata, MAGIC, Manifest, pb};
use object_store::ObjectStoreExt;
use prost::Message;

use super::wire::{self, LostField};
use crate::failure::{AttemptResult, Failure};
use crate::releases::LanceRelease;
use crate::storage::table_store::{TableStore, Version};

/// A manifest file ends with the position of its message, the format's version and [`MAGIC`].
const FOOTER_BYTES: usize = 16;
/// The numbers of `Manifest.fragments` and `Manifest.writer_version`.
const FRAGMENTS: u64 = 2;
const WRITER_VERSION: u64 = 13;

pub(crate) struct ManifestFile {
    bytes: Vec<u8>,
    message: Range<usize>,
    store: TableStore,
    version: Version,
}

/// A version's manifest and index segments.
pub(crate) struct Decoded {
    pub(crate) manifest: Manifest,
    pub(crate) indices: Vec<IndexMetadata>,
    /// A field that this release of Lance does not know, and that any commit on top of this version would drop.
    pub(crate) unknown_field: Option<String>,
}

/// The error for a manifest that is empty, cut short or otherwise unreadable.
pub(crate) fn damaged(store: &TableStore, version: &Version) -> Error {
    let (path, number, bytes) = (store.relative(&version.file.location), version.number, version.file.size);
    let reason = format!("the manifest {path} of version {number} is empty, cut short or corrupt ({bytes} bytes)");
    Error::Damaged { location: store.name().to_string(), reason }
}

/// Fails unless the manifest ends as a complete one does. It reads only that end.
pub(crate) async fn ensure_complete(store: &TableStore, version: &Version) -> AttemptResult<()> {
    let (path, size) = (&version.file.location, version.file.size);
    let is_complete = match size.checked_sub(FOOTER_BYTES as u64) {
        None => false,
        Some(start) => store.objects.get_range(path, start..size).await.is_ok_and(|footer| footer.ends_with(MAGIC)),
    };
    // The file may have been replaced since it was listed, so only a full read decides that it is damaged.
    if is_complete { Ok(()) } else { ManifestFile::read(store, version).await.map(drop) }
}

/// Where the message is whose length is stored at `position`.
fn message_at(bytes: &[u8], position: usize) -> Option<Range<usize>> {
    let length = u32::from_le_bytes(*bytes.get(position..)?.first_chunk()?) as usize;
    Some(position + 4..position + 4 + length).filter(|range| range.end <= bytes.len())
}

pub(crate) fn transaction_in(bytes: &[u8]) -> Option<pb::Transaction> {
    pb::Transaction::decode(bytes).ok().filter(|transaction| uuid::Uuid::try_parse(&transaction.uuid).is_ok())
}

/// The transaction at the start of a manifest file that was cut short. Only its indices can come before that.
pub(crate) fn transaction_in_torn(bytes: &[u8]) -> Option<pb::Transaction> {
    let first = message_at(bytes, 0)?;
    transaction_in(&bytes[first.clone()]).or_else(|| transaction_in(&bytes[message_at(bytes, first.end)?]))
}

/// Old releases of Lance wrote `Field.storage_class` on every column. It has since been retired, and those releases
/// take a missing one for the default.
fn is_retired(field: &LostField<'_>) -> bool {
    field.path == [1, 11] && matches!(field.value, b"default" | b"")
}

impl ManifestFile {
    /// Fails with [`damaged`] if the file is incomplete.
    pub(crate) async fn read(store: &TableStore, version: &Version) -> AttemptResult<Self> {
        tracing::trace!(version = version.number, "reading a manifest");
        let bytes = Vec::from(store.objects.get(&version.file.location).await?.bytes().await?);
        let footer = bytes.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(MAGIC));
        let position = footer.and_then(|footer| usize::try_from(u64::from_le_bytes(*footer.first_chunk()?)).ok());
        let message = position.and_then(|position| message_at(&bytes, position));
        let message = message.ok_or_else(|| damaged(store, version))?;
        Ok(Self { bytes, message, store: store.clone(), version: version.clone() })
    }

    /// The release of Lance that committed this version, such as `0.25.0`. The fragments are not decoded.
    pub(crate) fn writer(&self) -> Option<LanceRelease> {
        let fields = wire::fields(&self.bytes[self.message.clone()])?;
        let stored = fields.into_iter().find(|(number, _)| *number == WRITER_VERSION);
        let writer = stored.map(|(_, value)| pb::manifest::WriterVersion::decode(value)).transpose().ok()?;
        LanceRelease::of_writer(writer.as_ref().map(|writer| (&writer.library[..], &writer.version[..])))
    }

    pub(crate) fn decode(&self) -> AttemptResult<Decoded> {
        self.decode_message(&self.bytes[self.message.clone()])
    }

    /// Decodes all but the fragments, which are most of a large manifest, and says where in [`Self::bytes`] those are.
    pub(crate) fn outline(&self) -> Option<(Decoded, Vec<Range<usize>>)> {
        let (fragments, rest) = wire::take_out(FRAGMENTS, &self.bytes, self.message.clone())?;
        Some((self.decode_message(&rest).ok()?, fragments))
    }

    /// The transaction that is stored in this file, whose `manifest` says where. Old releases of Lance store none.
    pub(crate) fn transaction(&self, manifest: &Manifest) -> Option<pb::Transaction> {
        transaction_in(&self.bytes[message_at(&self.bytes, manifest.transaction_section?)?])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn decode_message(&self, encoded: &[u8]) -> AttemptResult<Decoded> {
        let corrupt = || Failure::from(damaged(&self.store, &self.version));
        // Zeros decode as an empty message.
        let manifest =
            pb::Manifest::decode(encoded).ok().filter(|manifest| manifest.version > 0).ok_or_else(corrupt)?;
        let lost = wire::lost_fields(encoded, &manifest).into_iter().find(|field| !is_retired(field));
        let mut unknown_field = lost.map(|field| format!("field {} of the manifest", field.number()));

        let mut indices = Vec::new();
        if let Some(position) = manifest.index_section {
            let encoded = &self.bytes[message_at(&self.bytes, position as usize).ok_or_else(corrupt)?];
            let section = pb::IndexSection::decode(encoded).map_err(|_| corrupt())?;
            let lost = wire::lost_fields(encoded, &section).into_iter().next();
            unknown_field = unknown_field.or(lost.map(|field| format!("field {} of the indices", field.number())));
            indices = section.indices.into_iter().map(IndexMetadata::try_from).collect::<lance::Result<_>>()?;
        }
        Ok(Decoded { manifest: Manifest::try_from(manifest)?, indices, unknown_field })
    }
}

/// The number of a field in a segment's details that this release of Lance does not know.
///
/// A commit copies the details of the segments that it leaves alone, so the field is lost only if this one is rewritten.
pub(crate) fn unknown_detail(segment: &IndexMetadata) -> Option<String> {
    fn lost<M: Message + Default>(encoded: &[u8]) -> Vec<LostField<'_>> {
        wire::lost_fields(encoded, &M::decode(encoded).unwrap_or_default())
    }
    use lance_index::{pb as index, pbold};
    let details = segment.index_details.as_ref()?;
    let type_name = details.type_url.rsplit('.').next()?;
    let lost_from = match type_name {
        "FragmentReuseIndexDetails" => lost::<pb::FragmentReuseIndexDetails>,
        "InvertedIndexDetails" => lost::<pbold::InvertedIndexDetails>,
        "JsonIndexDetails" => lost::<index::JsonIndexDetails>,
        "MemWalIndexDetails" => lost::<pb::MemWalIndexDetails>,
        "MinHashLshIndexDetails" => lost::<index::MinHashLshIndexDetails>,
        "VectorIndexDetails" => lost::<index::VectorIndexDetails>,
        "ZoneMapIndexDetails" => lost::<pbold::ZoneMapIndexDetails>,
        // The other types have no field that this release knows.
        _ => lost::<()>,
    };
    // Lance 15 stores the format of a JSON index's inner index, and takes a missing one for format 0.
    let is_default =
        |field: &&LostField<'_>| type_name == "JsonIndexDetails" && field.path == [4] && field.value == [0];
    lost_from(&details.value).iter().find(|field| !is_default(field)).map(LostField::number)
}
