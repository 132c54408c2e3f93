//! Rebuilds the versions whose manifests are torn, each from the version before it and its own transaction.

use std::collections::{HashMap, HashSet};

use lake_engine::{Timestamp, wall_clock};
use lance::dataset::transaction::Operation;
use lance_table::format::{DeletionFile, Fragment, Manifest, is_detached_version, pb};

use super::Survey;
use crate::failure::{AttemptResult, Failure};
use crate::layout::SET_ASIDE;
use crate::storage::table_store::Version;
use crate::versions::commit_guard::LEFT_OUT_KEY;
use crate::versions::manifest_file::{transaction_in, transaction_in_torn};
use crate::versions::state::{State, build_config, decode_transaction, live_rows, manifest_path, try_reading};

/// A hint that is further ahead of the manifests than this is not believed.
const MAX_MISSING: u64 = 1000;

/// A version whose manifest cannot be rebuilt.
#[derive(Clone, Copy, Debug)]
pub(in crate::operations) struct LostVersion {
    pub(in crate::operations) number: u64,
    pub(in crate::operations) effect: Effect,
}

/// What becomes of a lost version's commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::operations) enum Effect {
    /// The newest state has it, or it changed no row.
    Kept,
    /// It only added this many rows, which are lost.
    Lost(u64),
    /// It is lost, and it deleted or changed rows or may have.
    MayHaveDeleted,
}

/// A transaction that no manifest names.
struct Loose {
    path: String,
    transaction: pb::Transaction,
    at: Timestamp,
}

/// Whether an operation means the same on a state that lacks some earlier commit. Up to `trusted`, fragment ids do.
fn fits_after_a_gap(operation: &Operation, manifest: &Manifest, trusted: Option<u64>) -> bool {
    let has_known_fields = |fragment: &Fragment| {
        let mut fields = fragment.files.iter().flat_map(|file| file.fields.iter());
        fields.all(|id| *id < 0 || manifest.schema.field_by_id(*id).is_some())
    };
    let is_there = |new: &Fragment| {
        let first_file = |fragment: &Fragment| fragment.files.first().map(|file| file.path.clone());
        manifest.fragments.iter().any(|old| old.id == new.id && first_file(old) == first_file(new))
    };
    let all_there = |ids: &[u64]| {
        ids.iter().all(|id| Some(*id) <= trusted && manifest.fragments.iter().any(|fragment| fragment.id == *id))
    };
    match operation {
        Operation::Append { fragments } => fragments.iter().all(has_known_fields),
        Operation::Delete { updated_fragments, deleted_fragment_ids, .. } => {
            updated_fragments.iter().all(is_there) && all_there(deleted_fragment_ids)
        }
        Operation::Update { updated_fragments, removed_fragment_ids, new_fragments, .. } => {
            updated_fragments.iter().all(is_there)
                && all_there(removed_fragment_ids)
                && new_fragments.iter().all(has_known_fields)
        }
        Operation::Overwrite { .. } => true,
        _ => false,
    }
}

fn effect_of_losing(operation: Option<&Operation>) -> Effect {
    use Operation::{Append, CreateIndex, ReserveFragments, Rewrite, UpdateBases, UpdateConfig};
    match operation {
        Some(
            Rewrite { .. } | ReserveFragments { .. } | CreateIndex { .. } | UpdateConfig { .. } | UpdateBases { .. },
        ) => Effect::Kept,
        Some(Append { fragments }) => Effect::Lost(fragments.iter().map(live_rows).sum()),
        _ => Effect::MayHaveDeleted,
    }
}

/// The fragments as a rollback left them: each of these with its new deletion file, or gone if it has none.
fn without(fragments: &[Fragment], mut left_out: HashMap<u64, Option<DeletionFile>>) -> Vec<Fragment> {
    let rest = |fragment: &Fragment| match left_out.remove(&fragment.id) {
        None => Some(fragment.clone()),
        Some(file) => file.map(|file| Fragment { deletion_file: Some(file), ..fragment.clone() }),
    };
    fragments.iter().filter_map(rest).collect()
}

impl Survey {
    /// `torn` is in order. The `hint` tells of newer versions whose manifests are missing altogether.
    pub(super) async fn replay(&mut self, mut torn: Vec<u64>, hint: Option<u64>) -> AttemptResult<()> {
        let newest = self.history.newest().number;
        torn.extend(hint.filter(|hint| *hint <= newest + MAX_MISSING).into_iter().flat_map(|hint| newest + 1..=hint));
        if torn.is_empty() {
            return Ok(());
        }
        let (mut loose, mut trusted) = (self.loose_transactions(), None);
        let readable_up_to = self.head.as_ref().map_or(0, |head| head.manifest.version);
        for number in torn {
            let is_new = number > readable_up_to && !is_detached_version(number);
            let found = self.transaction_of(number, &mut loose).await?;
            let decoded = found.as_ref().and_then(|found| decode_transaction(found.transaction.clone(), &[]).ok());
            let operation = decoded.as_ref().map(|decoded| &decoded.operation);
            let exact = if is_new && self.is_head_pieced { None } else { self.state_before(number).await? };
            if let Some(found) = found.as_ref().filter(|_| exact.is_some() || number == 1)
                && let Some(state) = self.apply(exact.as_ref(), found, number).await?
            {
                self.inventory.add_decoded(&self.store, None, (&state.manifest, &state.indices)).await?;
                self.head = if is_new { Some(state.clone()) } else { self.head.take() };
                self.rebuilt.insert(number, state);
                continue;
            }
            let mut effect = if is_new { effect_of_losing(operation) } else { Effect::Kept };
            if let Some(head) = self.head.clone().filter(|_| is_new) {
                if !std::mem::replace(&mut self.is_head_pieced, true) {
                    trusted = head.manifest.max_fragment_id();
                }
                if head.manifest.version + 1 < number {
                    self.gaps.insert_range(head.manifest.version + 1..number);
                }
                if let Some(found) =
                    found.filter(|_| operation.is_some_and(|it| fits_after_a_gap(it, &head.manifest, trusted)))
                    && let Some(state) = self.apply(Some(&head), &found, number).await?
                {
                    (self.head, effect) = (Some(state), Effect::Kept);
                }
                self.head.iter_mut().for_each(|head| head.manifest.version = number);
            }
            self.lost.push(LostVersion { number, effect });
        }
        if let Some(head) = self.head.as_mut().filter(|_| self.is_head_pieced) {
            (head.manifest.transaction_file, head.transaction) = (None, None);
            self.inventory.add_decoded(&self.store, None, (&head.manifest, &head.indices)).await?;
        }
        Ok(())
    }

    /// The version before this one. An earlier repair may have retired it.
    async fn state_before(&self, number: u64) -> AttemptResult<Option<State>> {
        if number > 1 && self.history.find(number - 1).is_none() && !self.rebuilt.contains_key(&(number - 1)) {
            let path = manifest_path(&self.store, &self.history, number - 1)?;
            let is_it = |aside: &str| aside.starts_with(SET_ASIDE) && aside.ends_with(self.store.relative(&path));
            let copies = self.listings[&None].files.iter().filter(|(aside, _)| is_it(aside));
            if let Some((_, file)) = copies.max_by_key(|(aside, _)| *aside) {
                return State::read(&self.store, &Version { number: number - 1, file: file.clone() }).await;
            }
        }
        self.state(number - 1).await
    }

    /// The paths of the transaction files that no readable manifest names, each with the version that it read.
    fn loose_transactions(&self) -> Vec<(u64, String, Timestamp)> {
        let named: HashSet<_> = self.inventory.files.get(&None).into_iter().flat_map(|files| files.keys()).collect();
        let describe = |path: &str, at| {
            let read_version = path.strip_prefix("_transactions/")?.strip_suffix(".txn")?.split_once('-')?.0;
            Some((read_version.parse().ok()?, path.to_owned(), at))
        };
        let files = self.listings[&None].files.iter().filter(|(path, _)| !named.contains(path));
        files.filter_map(|(path, file)| describe(path, file.last_modified)).collect()
    }

    /// The transaction of a torn version, if only one can be it. A commit that failed may have left one too.
    async fn transaction_of(
        &self,
        number: u64,
        loose: &mut Vec<(u64, String, Timestamp)>,
    ) -> AttemptResult<Option<Loose>> {
        let manifest = self.history.find(number).map(|version| &version.file);
        let content = match manifest {
            Some(file) => self.store.get(self.store.relative(&file.location)).await?,
            None => None,
        };
        if let Some(transaction) = content.and_then(|content| transaction_in_torn(&content)) {
            let path = format!("_transactions/{}-{}.txn", transaction.read_version, transaction.uuid);
            let at = loose.extract_if(.., |(_, other, _)| *other == path).map(|(.., at)| at).last();
            let at = at.or(manifest.map(|file| file.last_modified)).unwrap_or_else(wall_clock);
            return Ok(Some(Loose { path, transaction, at }));
        }
        // A writer with an old handle has read an older version. A file's time may lag by a tick.
        let since = self.inventory.times.get(&(number - 1)).map(|at| *at - chrono::TimeDelta::milliseconds(20));
        let matching = |is_it: &dyn Fn(u64, Timestamp) -> bool| {
            Vec::from_iter((0..loose.len()).filter(|at| is_it(loose[*at].0, loose[*at].2)))
        };
        let mut found = matching(&|read, _| read + 1 == number);
        if found.is_empty() {
            found = matching(&|read, at| read < number && since.is_some_and(|since| at >= since));
        }
        // The commits of a compaction all read one version. The first only reserves ids, so taking it can do no harm.
        let (is_only, first) = (found.len() == 1, found.iter().map(|position| loose[*position].2).min());
        found.retain(|position| Some(loose[*position].2) == first);
        for position in found {
            let transaction = self.store.get(&loose[position].1).await?.and_then(|content| transaction_in(&content));
            let operation = transaction.as_ref().and_then(|transaction| transaction.operation.as_ref());
            if is_only || matches!(operation, Some(pb::transaction::Operation::ReserveFragments(_))) {
                let (_, path, at) = loose.remove(position);
                return Ok(transaction.map(|transaction| Loose { path, transaction, at }));
            }
        }
        Ok(None)
    }

    /// `None` if the transaction does not apply.
    async fn apply(&self, previous: Option<&State>, found: &Loose, number: u64) -> AttemptResult<Option<State>> {
        let (manifest, name) = (previous.map(|state| &state.manifest), found.path.trim_start_matches("_transactions/"));
        let config = build_config(manifest, found.at.max(manifest.map(Manifest::timestamp).unwrap_or_default()));
        let build = async {
            let earlier = previous.map_or(Vec::new(), |state| state.indices.clone());
            let transaction = decode_transaction(found.transaction.clone(), &earlier)?;
            match (&transaction.operation, manifest) {
                (Operation::Restore { version }, Some(current)) => {
                    let mut restored =
                        State::restored(&self.store, *version, current).await.map_err(Failure::into_lance)?;
                    if let Some(left_out) = found.transaction.transaction_properties.get(LEFT_OUT_KEY) {
                        restored.set_fragments(without(&restored.manifest.fragments, serde_json::from_str(left_out)?));
                    }
                    Ok((restored.manifest, restored.indices))
                }
                _ => transaction.build_manifest(manifest, earlier, name, &config),
            }
        };
        let Ok((mut manifest, mut indices)) = try_reading(build).await? else { return Ok(None) };
        indices.iter_mut().for_each(|index| _ = index.index_details.take_if(|details| details.type_url.is_empty()));
        (manifest.version, manifest.transaction_file) = (number, Some(name.to_owned()));
        manifest.set_timestamp(config.timestamp_nanos);
        // The release that made the commit is not known, and an old one must stay on record.
        manifest.writer_version =
            previous.map_or(manifest.writer_version, |state| state.manifest.writer_version.clone());
        let unknown_field = previous.and_then(|state| state.unknown_field.clone());
        Ok(Some(State { manifest, indices, transaction: Some(found.transaction.clone()), unknown_field }))
    }
}
