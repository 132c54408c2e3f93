//! Counts the rows that two versions do not share. Where their files differ, it compares the rows' values.

use std::collections::HashMap;

use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_core::datatypes::Field;
use lance_table::format::Fragment;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::failure::AttemptResult;
use crate::operations::row_hashes::{self, can_hash, quoted};
use crate::versions::state::{live_rows, try_reading};

#[derive(Default)]
pub(super) struct Difference {
    pub(super) rows_returned: u64,
    /// The addresses of the present rows that the older version lacks.
    pub(super) lost: RoaringTreemap,
    /// The present rows that cannot be read.
    pub(super) unreadable: u64,
    pub(super) columns_lost: Vec<String>,
}

pub(super) async fn deleted_in(fragment: &FileFragment) -> lance::Result<RoaringBitmap> {
    Ok(fragment.get_deletion_vector().await?.as_deref().map(RoaringBitmap::from).unwrap_or_default())
}

fn files_of(fragment: &Fragment) -> String {
    format!("{:?}", Vec::from_iter(fragment.referenced_lance_files().map(|file| (&file.path, &file.fields))))
}

fn address(fragment: u64, offset: u32) -> u64 {
    fragment << 32 | u64::from(offset)
}

impl Difference {
    /// The rows of `old` at the addresses `left_out` count as deleted.
    pub(super) async fn between(now: &Dataset, old: &Dataset, left_out: &RoaringTreemap) -> AttemptResult<Self> {
        let (mut difference, mut columns) = (Self::default(), [Vec::new(), Vec::new()]);
        for field in &now.schema().fields {
            let is_it = |other: &&Field| other.id == field.id && other.data_type() == field.data_type();
            match old.schema().fields.iter().find(is_it) {
                None => difference.columns_lost.push(field.name.clone()),
                Some(other) if can_hash(field) => {
                    columns.iter_mut().zip([field, other]).for_each(|(names, it)| names.push(quoted(it)))
                }
                Some(_) => {}
            }
        }
        let mut unmatched: HashMap<_, _> =
            old.get_fragments().into_iter().map(|it| (files_of(it.metadata()), it)).collect();
        let mut present = Vec::new();
        for fragment in now.get_fragments() {
            let (stored, files) = (fragment.metadata(), files_of(fragment.metadata()));
            let compare = async {
                let Some(twin) = unmatched.get(&files) else {
                    return row_hashes::of(now, stored, &columns[0]).await.map(Err);
                };
                match twin.metadata().deletion_file == stored.deletion_file && left_out.is_empty() {
                    true => Ok(Ok(Default::default())),
                    false => Ok(Ok((twin.id() as u64, deleted_in(&fragment).await?, deleted_in(twin).await?))),
                }
            };
            match try_reading(compare).await? {
                Err(_) => difference.unreadable += live_rows(stored),
                Ok(Err(hashes)) => present.extend(hashes),
                Ok(Ok((id, deleted_now, mut deleted_then))) => {
                    deleted_then.extend(
                        left_out
                            .bitmaps()
                            .filter(|(other, _)| u64::from(*other) == id)
                            .flat_map(|(_, offsets)| offsets),
                    );
                    difference.rows_returned += deleted_now.difference_len(&deleted_then);
                    difference
                        .lost
                        .extend((deleted_then - deleted_now).iter().map(|offset| address(stored.id, offset)));
                    unmatched.remove(&files);
                }
            }
        }
        let mut earlier = Vec::new();
        for fragment in unmatched.values() {
            if present.is_empty() {
                let gone = left_out
                    .bitmaps()
                    .filter(|(id, _)| *id as usize == fragment.id())
                    .map(|(_, offsets)| offsets.len());
                difference.rows_returned += live_rows(fragment.metadata()) - gone.sum::<u64>();
            } else {
                let rows = row_hashes::of(old, fragment.metadata(), &columns[1]).await?.into_iter();
                earlier.extend(rows.filter(|(_, address)| !left_out.contains(*address)).map(|(hash, _)| hash));
            }
        }
        present.sort_unstable();
        earlier.sort_unstable();
        let mut earlier = earlier.into_iter().peekable();
        for (hash, address) in present {
            while earlier.next_if(|other| *other < hash).is_some() {
                difference.rows_returned += 1;
            }
            difference.lost.extend(earlier.next_if_eq(&hash).is_none().then_some(address));
        }
        difference.rows_returned += earlier.count() as u64;
        Ok(difference)
    }
}
