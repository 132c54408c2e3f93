//! Works out which rows a lost deletion file had, from the commit that wrote it. The manifest has their count, and no answer
//! with another count is taken.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use futures::TryStreamExt;
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance_core::datatypes::Field;
use lance_core::{ROW_ADDR, ROW_ID};
use lance_table::format::Fragment;
use roaring::RoaringBitmap;

use super::mends::Mends;
use crate::failure::AttemptResult;
use crate::operations::row_hashes::{self, can_hash, quoted};
use crate::operations::survey::Survey;
use crate::versions::commit_guard::DELETED_KEY;
use crate::versions::deletions::{self, Note};
use crate::versions::state::{try_reading, view};

async fn matching(dataset: &Dataset, predicate: &str) -> lance::Result<RoaringBitmap> {
    let mut scan = dataset.scan();
    scan.project::<&str>(&[])?.with_row_address().filter(predicate)?;
    let (mut batches, mut offsets) = (Box::pin(scan.try_into_stream()).await?, RoaringBitmap::new());
    while let Some(batch) = batches.try_next().await? {
        offsets.extend(batch[ROW_ADDR].as_primitive::<UInt64Type>().values().iter().map(|address| *address as u32));
    }
    Ok(offsets)
}

/// The `count` rows of `old` that an update has written again, to the `new` fragments.
///
/// A row id tells, if it is stable. Otherwise a key of `old` must find that many, and every other column that
/// could be one must find the same. A column that the update has set tells nothing, unless it has set all, as an upsert does.
async fn replaced(
    dataset: &Dataset,
    (old, deleted): (&Fragment, &RoaringBitmap),
    (new, set_fields): (&[Fragment], &[u32]),
    count: u64,
) -> lance::Result<Option<RoaringBitmap>> {
    let may_be_a_key = |kind: arrow_schema::DataType| {
        use arrow_schema::DataType::{Binary, FixedSizeBinary, LargeUtf8, Utf8};
        kind.is_integer() || matches!(kind, Utf8 | LargeUtf8 | Binary | FixedSizeBinary(_))
    };
    let (all, is_set) = (&dataset.schema().fields, |field: &Field| set_fields.contains(&(field.id as u32)));
    let fields = all.iter().filter(|field| can_hash(field) && (!is_set(field) || all.iter().all(is_set)));
    let named = fields.map(|field| (quoted(field), may_be_a_key(field.data_type())));
    let row_id = dataset.manifest().uses_stable_row_ids().then(|| (ROW_ID.to_owned(), true));
    let (mut answers, mut has_a_key) = (Vec::new(), false);
    for (column, may_be_a_key) in row_id.into_iter().chain(named).collect::<Vec<_>>() {
        let (columns, mut written) = ([column], HashSet::new());
        for fragment in new {
            written.extend(row_hashes::of(dataset, fragment, &columns).await?.into_iter().map(|(hash, _)| hash));
        }
        let mut rows = row_hashes::of(dataset, old, &columns).await?;
        rows.retain(|(_, address)| !deleted.contains(*address as u32));
        let is_a_key = rows.iter().map(|(hash, _)| hash).collect::<HashSet<_>>().len() == rows.len();
        let found: RoaringBitmap =
            rows.iter().filter(|(hash, _)| written.contains(hash)).map(|(_, address)| *address as u32).collect();
        if is_a_key && found.len() == count {
            if columns == [ROW_ID] {
                return Ok(Some(found));
            }
            has_a_key |= may_be_a_key;
            answers.push(found);
        }
    }
    answers.dedup();
    Ok(answers.pop().filter(|_| has_a_key && answers.is_empty()))
}

/// `origin` is the oldest version that has `fragment` with this deletion file.
pub(super) async fn work_out(
    survey: &Survey,
    mends: &Mends,
    fragment: &Fragment,
    origin: u64,
) -> AttemptResult<Option<RoaringBitmap>> {
    let count =
        fragment.deletion_file.as_ref().filter(|file| file.base_id.is_none()).and_then(|file| file.num_deleted_rows);
    let (Some(count), Some(state)) = (count, survey.state(origin).await?) else { return Ok(None) };
    let previous = survey.state(origin - 1).await?;
    let earlier =
        match previous.as_ref().and_then(|state| state.manifest.fragments.iter().find(|old| old.id == fragment.id)) {
            Some(old) => mends.deleted(&survey.store, old).await?,
            None => None,
        };
    // With the earlier deletes unknown, the count still tells whether there were any.
    let (earlier, bare) = (earlier.unwrap_or_default(), Fragment { deletion_file: None, ..fragment.clone() });
    let has_written_it =
        |updated: &[Fragment]| updated.iter().any(|it| deletions::path_of(it) == deletions::path_of(fragment));
    if let Some(noted) = state.property(DELETED_KEY).and_then(|note| Note::offsets_in(note, fragment.id)) {
        return Ok([&noted | &earlier, noted].into_iter().find(|all| all.len() == count as u64));
    }
    let find = async {
        match state.operation() {
            Some(Operation::Delete { predicate, updated_fragments, .. })
                if has_written_it(&updated_fragments) && !predicate.to_lowercase().contains("random") =>
            {
                matching(&*view(&survey.store, &state.manifest, std::slice::from_ref(&bare)).await?, &predicate)
                    .await
                    .map(Some)
            }
            Some(Operation::Update {
                new_fragments,
                updated_fragments,
                fields_for_preserving_frag_bitmap: set,
                ..
            }) if has_written_it(&updated_fragments) => {
                let is_new =
                    |stored: &&Fragment| new_fragments.iter().any(|new| new.files[0].path == stored.files[0].path);
                let new: Vec<_> = state.manifest.fragments.iter().filter(is_new).cloned().collect();
                let dataset =
                    view(&survey.store, &state.manifest, &[std::slice::from_ref(&bare), &new].concat()).await?;
                replaced(&dataset, (&bare, &earlier), (&new, &set), (count as u64).saturating_sub(earlier.len())).await
            }
            _ => Ok(None),
        }
    };
    let found = try_reading(find).await?.ok().flatten();
    Ok(found.map(|found| found | earlier).filter(|all| all.len() == count as u64))
}
