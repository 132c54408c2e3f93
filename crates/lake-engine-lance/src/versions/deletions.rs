//! Reads and writes deletion files by their content alone, with no dataset and no cache.

use std::collections::BTreeMap;

use lance_core::utils::deletion::DeletionVector;
use lance_io::object_store::ObjectStore;
use lance_table::format::{DeletionFile, DeletionFileType, Fragment};
use lance_table::io::deletion::{
    deletion_file_path, read_deletion_file, relative_deletion_file_path, write_deletion_file,
};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::state::try_reading;
use crate::failure::AttemptResult;
use crate::storage::table_store::TableStore;

pub(crate) fn path_of(fragment: &Fragment) -> Option<String> {
    fragment.deletion_file.as_ref().map(|file| relative_deletion_file_path(fragment.id, file))
}

/// The offsets of a fragment's deleted rows, unless their file is missing or torn. `store` is the file's base.
pub(crate) async fn read(store: &TableStore, fragment: &Fragment) -> AttemptResult<Option<RoaringBitmap>> {
    let Some((file, path)) = fragment.deletion_file.as_ref().zip(path_of(fragment)) else {
        return Ok(Some(RoaringBitmap::new()));
    };
    let Some(content) = store.get(&path).await? else { return Ok(None) };
    let (memory, base) = (ObjectStore::memory(), Path::default());
    memory.inner.put(&deletion_file_path(&base, fragment.id, file), content.into()).await?;
    // Nothing but the content can fail here.
    let read = try_reading(read_deletion_file(fragment.id, file, &base, &memory)).await.ok().and_then(Result::ok);
    let offsets = read.as_ref().map(RoaringBitmap::from);
    Ok(offsets.filter(|offsets| file.num_deleted_rows.is_none_or(|count| count as u64 == offsets.len())))
}

async fn encode(
    kind: &DeletionFileType,
    read_version: u64,
    offsets: &RoaringBitmap,
) -> lance::Result<(DeletionFile, Vec<u8>)> {
    let (memory, base) = (ObjectStore::memory(), Path::default());
    let vector = match kind {
        DeletionFileType::Array => DeletionVector::Set(offsets.iter().collect()),
        DeletionFileType::Bitmap => DeletionVector::Bitmap(offsets.clone()),
    };
    let file = write_deletion_file(&base, 0, read_version, &vector, &memory).await?;
    let file = file.ok_or_else(|| lance::Error::internal("no deletion file was written"))?;
    let content = memory.read_one_all(&deletion_file_path(&base, 0, &file)).await?;
    Ok((file, content.into()))
}

/// Writes the deletion file that a fragment names.
pub(crate) async fn put_back(store: &TableStore, fragment: &Fragment, offsets: &RoaringBitmap) -> lance::Result<()> {
    let Some((file, path)) = fragment.deletion_file.as_ref().zip(path_of(fragment)) else { return Ok(()) };
    store.put(&path, encode(&file.file_type, file.read_version, offsets).await?.1).await
}

/// The fragment with a new file of exactly these deleted rows, or `None` if those are all its rows.
pub(crate) async fn with_deleted(
    store: &TableStore,
    mut fragment: Fragment,
    read_version: u64,
    offsets: &RoaringBitmap,
) -> lance::Result<Option<Fragment>> {
    if fragment.physical_rows == Some(offsets.len() as usize) {
        return Ok(None);
    }
    let (file, content) = encode(&DeletionFileType::Bitmap, read_version, offsets).await?;
    store.put(&relative_deletion_file_path(fragment.id, &file), content).await?;
    fragment.deletion_file = Some(file);
    Ok(Some(fragment))
}

/// The rows that one of lake's commits deletes, as runs of offsets by fragment id. The commit carries them, since its
/// predicate is only a description, and a repair could not work a lost deletion file out from that.
#[derive(Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct Note {
    runs: BTreeMap<u64, Vec<(u32, u32)>>,
    #[serde(skip)]
    count: usize,
}

impl Note {
    /// Every reader of the version loads the note, so it stays under some 20 kB.
    const MAX_RUNS: usize = 1000;

    /// It leaves out a fragment whose runs no longer fit.
    pub(crate) fn add(&mut self, fragment: u64, offsets: &RoaringBitmap) {
        let (mut offsets, room) = (offsets.iter(), Self::MAX_RUNS - self.count);
        let runs: Vec<_> =
            std::iter::from_fn(|| offsets.next_range()).take(room + 1).map(|run| run.into_inner()).collect();
        if runs.len() <= room {
            self.count += runs.len();
            self.runs.insert(fragment, runs);
        }
    }

    pub(crate) fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| self.count > 0)
    }

    pub(crate) fn offsets_in(text: &str, fragment: u64) -> Option<RoaringBitmap> {
        let (runs, mut offsets) =
            (serde_json::from_str::<Self>(text).ok()?.runs.remove(&fragment)?, RoaringBitmap::new());
        runs.into_iter().for_each(|(first, last)| _ = offsets.insert_range(first..=last));
        Some(offsets)
    }
}
