//! Describes a page of a table's history. It reads the versions that it shows, and a few more for each run that it folds.

use lake_engine::HistoryEntry;
use lance::dataset::transaction::Operation;

use crate::failure::AttemptResult;
use crate::layout::FORGET_PREDICATE;
use crate::storage::table_store::{TableStore, Version};
use crate::table::LanceTable;
use crate::versions::commit_guard::{CUTOFF_KEY, REPAIR_KEY, RUN_KEY};
use crate::versions::state::{State, live_rows};
use crate::versions::tags;

/// Fewer appends than this are shown one by one.
const SHORTEST_RUN: usize = 10;
/// An append is small up to this many rows, or up to ten times the rows of the run's newest.
const SMALL_ROWS: u64 = 1000;

fn operation_of(state: &State) -> &'static str {
    let (is_lakes, has_cutoff) = (state.property(RUN_KEY).is_some(), state.property(CUTOFF_KEY).is_some());
    match state.operation() {
        _ if state.property(REPAIR_KEY).is_some() => "repair",
        Some(Operation::Append { .. }) if is_lakes => "undo",
        Some(Operation::Append { .. }) => "append",
        Some(Operation::Delete { predicate, .. }) if is_lakes && predicate == FORGET_PREDICATE => "forget",
        Some(Operation::Delete { .. }) if has_cutoff => "expire",
        Some(Operation::Delete { .. }) => "delete",
        Some(Operation::Overwrite { .. }) if state.manifest.version == 1 => "create",
        Some(Operation::Overwrite { .. }) => "overwrite",
        Some(Operation::Update { .. }) if is_lakes => "move",
        Some(Operation::Update { .. } | Operation::DataReplacement { .. } | Operation::DataOverlay { .. }) => "update",
        Some(Operation::Rewrite { .. }) => "compact",
        Some(Operation::ReserveFragments { .. }) => "reserve",
        Some(Operation::CreateIndex { .. }) => "index",
        Some(Operation::Merge { .. } | Operation::Project { .. }) => "alter_columns",
        Some(Operation::Restore { .. }) if is_lakes => "rollback",
        Some(Operation::Restore { .. }) => "restore",
        Some(Operation::UpdateConfig { .. } | Operation::UpdateBases { .. }) => "configure",
        Some(Operation::Clone { .. }) => "clone",
        _ => "unknown",
    }
}

fn describe(version: &Version, state: Option<&State>) -> HistoryEntry {
    let mut entry = HistoryEntry::default();
    (entry.serial, entry.first_serial, entry.at) = (version.number, version.number, version.file.last_modified);
    entry.operation = state.map_or("unreadable", operation_of).to_owned();
    if let Some(state) = state {
        (entry.at, entry.rows, entry.run_id) =
            (state.manifest.timestamp(), Some(state.rows()), state.property(RUN_KEY).cloned());
    }
    entry.writer = match state.and_then(|state| state.manifest.writer_version.as_ref()) {
        _ if entry.run_id.is_some() => "lake".to_owned(),
        Some(writer) => format!("{} {}", writer.library, writer.version),
        None => "unknown".to_owned(),
    };
    entry
}

/// How many small appends end in `newest`, and the state before them. `earlier` are the versions that lead up to it.
///
/// If n versions have added n fragments and changed nothing else, each has appended one. So a search by halves will do.
async fn run_of_appends(
    store: &TableStore,
    newest: &State,
    earlier: &[Version],
) -> AttemptResult<Option<(usize, State)>> {
    let fragments = &newest.manifest.fragments;
    let limit = SMALL_ROWS.max(10 * fragments.last().map_or(0, live_rows));
    let small = fragments.iter().rev().take_while(|it| it.deletion_file.is_none() && live_rows(it) <= limit).count();
    let (mut shortest, mut longest, mut found) = (SHORTEST_RUN, small.min(earlier.len()), None);
    let mut first_tries = [shortest, longest].into_iter();
    while shortest <= longest {
        let length = first_tries.next().unwrap_or(shortest.midpoint(longest));
        let is_its_start = |state: &State| {
            state.manifest.fragments[..] == fragments[..fragments.len() - length]
                && state.indices == newest.indices
                && state.manifest.schema == newest.manifest.schema
        };
        match State::read(store, &earlier[earlier.len() - length]).await?.filter(is_its_start) {
            Some(state) => (found, shortest) = (Some((length, state)), length + 1),
            None => longest = length - 1,
        }
    }
    Ok(found)
}

impl LanceTable {
    pub(crate) async fn try_log(&mut self, before: u64, limit: usize, folds: bool) -> AttemptResult<Vec<HistoryEntry>> {
        let (history, store) = (self.list_versions().await?, &self.store);
        let tags = tags::read(store, &store.list_refs().await?).await?;
        let tags_of =
            |number| Vec::from_iter(tags.iter().filter(|tag| tag.version == Some(number)).map(|tag| tag.name.clone()));
        let mut rest = &history.versions()[..history.versions().partition_point(|version| version.number < before)];
        let (mut entries, mut known) = (Vec::new(), None::<State>);
        while let Some((version, earlier)) = rest.split_last().filter(|_| entries.len() < limit) {
            let state = match known.take() {
                Some(state) => Some(state),
                None => State::read(store, version).await?,
            };
            let mut entry = describe(version, state.as_ref());
            (entry.tags, rest) = (tags_of(version.number), earlier);
            // A run has no gap, and no tagged version.
            let last_tag = tags.iter().filter_map(|tag| tag.version).filter(|number| *number <= version.number).max();
            let leads_up = |(distance, other): &(u64, &Version)| {
                other.number + distance == version.number && Some(other.number) >= last_tag
            };
            if let Some(state) = state.as_ref().filter(|_| folds && entry.operation == "append") {
                let unbroken = (1..).zip(earlier.iter().rev()).take_while(leads_up).count();
                if let Some((length, start)) =
                    run_of_appends(store, state, &earlier[earlier.len() - unbroken..]).await?
                {
                    (entry.first_serial, rest, known) =
                        (start.manifest.version + 1, &earlier[..=earlier.len() - length], Some(start));
                }
            }
            if let Some(previous) =
                earlier.last().filter(|previous| known.is_none() && previous.number + 1 == version.number)
            {
                known = State::read(store, previous).await?;
            }
            let rows_before = known.as_ref().map(State::rows).or((version.number == 1).then_some(0));
            entry.rows_change = entry.rows.zip(rows_before).map(|(rows, before)| rows as i64 - before as i64);
            entries.push(entry);
        }
        Ok(entries)
    }
}
