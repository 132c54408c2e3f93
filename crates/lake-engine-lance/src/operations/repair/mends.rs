//! Finds what can take the place of each damaged file of a fragment. It writes nothing.

use std::collections::{HashMap, HashSet};

use lance::dataset::fragment::FileFragment;
use lance::dataset::transaction::Operation;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;
use lance_table::format::{DataFile, Fragment};
use roaring::RoaringBitmap;

use super::deleted_rows;
use super::remake::Remake;
use crate::cold::blobs::rows_using;
use crate::failure::AttemptResult;
use crate::layout::cold::is_cold;
use crate::operations::survey::Survey;
use crate::operations::survey::damage::Damage;
use crate::operations::survey::inventory::{Kind, Named};
use crate::storage::table_store::TableStore;
use crate::versions::commit_guard::{REPAIR_KEY, RUN_KEY};
use crate::versions::deletions;
use crate::versions::files::entry_of;
use crate::versions::state::{State, try_reading, view};

pub(super) enum DataMend {
    /// A move to or from a cold tier has left this copy.
    Copy(DataFile),
    Remake(Box<Remake>),
    None,
}

#[derive(Default)]
pub(super) struct Mends {
    /// By the damaged file's [path](DataFile::path).
    pub(super) data: HashMap<String, DataMend>,
    /// Those paths, each after the files that it is made from.
    pub(super) order: Vec<String>,
    /// The offsets that each damaged deletion file had, if they are known, with a fragment that names it.
    pub(super) deletions: HashMap<String, (Fragment, Option<RoaringBitmap>)>,
    /// For each [identity] of a fragment that has lost blobs, the rows that have, if they are known.
    blobs: HashMap<String, Option<RoaringBitmap>>,
}

/// What a fragment cannot get back.
#[derive(Default)]
pub(super) struct Loss {
    pub(super) is_total: bool,
    pub(super) offsets: RoaringBitmap,
    pub(super) files: Vec<DataFile>,
}

fn identity(fragment: &Fragment) -> String {
    format!("{:?} {:?}", Vec::from_iter(fragment.files.iter().map(|file| &file.path)), deletions::path_of(fragment))
}

/// The files that have taken the places of damaged ones, by the paths of those, each with the fields that it was lost with.
#[derive(Default)]
pub(super) struct Made(pub(super) HashMap<String, (DataFile, Vec<i32>)>);

impl Made {
    pub(super) fn mended(&self, fragment: &Fragment) -> Fragment {
        let mut fragment = fragment.clone();
        for file in &mut fragment.files {
            if let Some((new, original)) = self.0.get(&file.path) {
                // A later update may have moved some columns to another file.
                let is_replaced = |id: &i32| original.contains(id) && !file.fields.contains(id);
                let fields =
                    new.fields.iter().map(|id| if is_replaced(id) { TOMBSTONE_FIELD_ID } else { *id }).collect();
                *file = DataFile { fields, ..new.clone() };
            }
        }
        fragment
    }
}

/// For each data file that a move or a recall has copied, its copy, and the other way round.
async fn copies(survey: &Survey, damaged: &HashSet<&str>) -> AttemptResult<HashMap<String, DataFile>> {
    let (inventory, mut pairs) = (&survey.inventory, HashMap::new());
    let has_damage = |fragment: &Fragment| fragment.files.iter().any(|file| damaged.contains(&file.path[..]));
    let ids: HashSet<_> =
        inventory.fragments.iter().filter(|it| has_damage(&it.fragment)).map(|it| it.fragment.id).collect();
    let related = || inventory.fragments.iter().filter(|it| ids.contains(&it.fragment.id));
    let moved: HashSet<_> =
        related().filter(|it| it.fragment.files.iter().any(is_cold)).map(|it| it.fragment.id).collect();
    let changes: HashSet<_> =
        related().filter(|it| moved.contains(&it.fragment.id)).map(|it| it.versions.first()).collect();
    for number in changes {
        let is_a_move = |state: &State| {
            state.property(RUN_KEY).is_some()
                && state.property(REPAIR_KEY).is_none()
                && matches!(state.operation(), Some(Operation::Update { .. }))
        };
        let Some(after) = survey.state(number).await?.filter(is_a_move) else { continue };
        let Some(before) = survey.state(number - 1).await? else { continue };
        for new in after.manifest.fragments.iter().filter(|it| moved.contains(&it.id)) {
            let old = before.manifest.fragments.iter().filter(|old| old.id == new.id).flat_map(|old| &old.files);
            for (a, b) in old.zip(&new.files).filter(|(a, b)| a.path != b.path && a.fields == b.fields) {
                let whole = [(a, b), (b, a)].into_iter().filter(|(_, copy)| !damaged.contains(&copy.path[..]));
                pairs.extend(whole.map(|(file, copy)| (file.path.clone(), copy.clone())));
            }
        }
    }
    Ok(pairs)
}

impl Mends {
    pub(super) async fn of(survey: &Survey, damage: &Damage) -> AttemptResult<Self> {
        let (inventory, mut mends) = (&survey.inventory, Self::default());
        // Each file, and whether its rows are lost without a mend. A data file that has only lost a sidecar keeps the others.
        let (mut files, mut lost_blobs) = (Vec::<(&Named, bool)>::new(), HashMap::<_, Vec<_>>::new());
        for (place, path) in damage.files.keys() {
            let file = &inventory.files[place][path];
            files.push((file, true));
            if file.kind == Kind::Blob {
                files.extend(inventory.files[place].get(&entry_of(path)).map(|owner| (owner, false)));
                file.fragments.iter().for_each(|at| lost_blobs.entry(*at).or_default().push(path));
            }
        }
        files.sort_by_key(|(file, is_lost)| (inventory.origin_of(file), !is_lost));
        let damaged =
            files.iter().filter_map(|(file, _)| if let Kind::Data(path) = &file.kind { Some(&path[..]) } else { None });
        let mut copies = copies(survey, &damaged.collect()).await?;
        mends.blobs = lost_blobs.keys().map(|at| (identity(&inventory.fragments[*at].fragment), None)).collect();

        let mut seen = HashSet::new();
        for (file, is_lost) in files {
            let origin = inventory.origin_of(file);
            match &file.kind {
                Kind::Data(path) if seen.insert(path) => {
                    let mend = match copies.remove(path) {
                        Some(copy) => DataMend::Copy(copy),
                        None => Box::pin(Remake::plan(survey, &mends, path, origin))
                            .await?
                            .map(Box::new)
                            .map_or(DataMend::None, DataMend::Remake),
                    };
                    let is_whole = matches!(&mend, DataMend::Copy(_))
                        || matches!(&mend, DataMend::Remake(it) if it.gaps.is_empty());
                    let is_its_sidecar = |blob: &&String| entry_of(blob).ends_with(path);
                    for at in file.fragments.iter().filter(|_| is_whole) {
                        if lost_blobs.get(at).is_some_and(|blobs| blobs.iter().all(is_its_sidecar)) {
                            mends.blobs.remove(&identity(&inventory.fragments[*at].fragment));
                        }
                    }
                    if is_lost || is_whole {
                        mends.data.insert(path.clone(), mend);
                        mends.order.push(path.clone());
                    }
                }
                Kind::Deletions => {
                    let oldest =
                        file.fragments.iter().map(|at| &inventory.fragments[*at]).min_by_key(|it| it.versions.first());
                    let Some((fragment, path)) =
                        oldest.and_then(|it| Some((&it.fragment, deletions::path_of(&it.fragment)?)))
                    else {
                        continue;
                    };
                    let offsets = Box::pin(deleted_rows::work_out(survey, &mends, fragment, origin)).await?;
                    mends.deletions.insert(path, (fragment.clone(), offsets));
                }
                _ => {}
            }
        }
        if let Some(head) = &survey.head {
            for (at, paths) in lost_blobs {
                let stored = &inventory.fragments[at];
                if stored.versions.runs().any(|run| run.contains(&head.manifest.version))
                    && let Some(rows) = mends.blobs.get_mut(&identity(&stored.fragment))
                {
                    let dataset = view(&survey.store, &head.manifest, std::slice::from_ref(&stored.fragment)).await?;
                    let fragment = FileFragment::new(dataset, stored.fragment.clone());
                    *rows = try_reading(rows_using(&fragment, |blob| paths.iter().any(|path| path.ends_with(blob))))
                        .await?
                        .ok();
                }
            }
        }
        Ok(mends)
    }

    pub(super) fn is_damaged(&self, fragment: &Fragment) -> bool {
        fragment.referenced_lance_files().any(|file| self.data.contains_key(&file.path))
            || deletions::path_of(fragment).is_some_and(|path| self.deletions.contains_key(&path))
            || !self.blobs.is_empty() && self.blobs.contains_key(&identity(fragment))
    }

    pub(super) fn loss(&self, fragment: &Fragment) -> Loss {
        let mut loss = Loss::default();
        for (position, file) in fragment.referenced_lance_files().enumerate() {
            match self.data.get(&file.path) {
                Some(_) if position >= fragment.files.len() => loss.is_total = true,
                Some(DataMend::Remake(remake)) => loss.offsets |= &remake.gaps,
                Some(DataMend::None) if position == 0 => loss.is_total = true,
                Some(DataMend::None) => loss.files.push(file.clone()),
                Some(DataMend::Copy(_)) | None => {}
            }
        }
        let deleted = deletions::path_of(fragment).and_then(|path| self.deletions.get(&path));
        loss.is_total |= deleted.is_some_and(|(_, offsets)| offsets.is_none());
        match self.blobs.get(&identity(fragment)) {
            Some(Some(rows)) => loss.offsets |= rows,
            Some(None) => loss.is_total = true,
            None => {}
        }
        loss
    }

    pub(super) fn is_lossless(&self, fragment: &Fragment) -> bool {
        let loss = self.loss(fragment);
        !loss.is_total && loss.offsets.is_empty() && loss.files.is_empty()
    }

    /// The offsets of a fragment's deleted rows, from its file or as they were worked out.
    pub(super) async fn deleted(
        &self,
        store: &TableStore,
        fragment: &Fragment,
    ) -> AttemptResult<Option<RoaringBitmap>> {
        match deletions::path_of(fragment).and_then(|path| self.deletions.get(&path)) {
            Some((_, offsets)) => Ok(offsets.clone()),
            None => deletions::read(store, fragment).await,
        }
    }
}
