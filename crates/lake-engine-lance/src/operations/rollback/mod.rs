//! Makes a new version that has the rows of an older one, apart from those that have been forgotten since.

mod difference;

use std::collections::{BTreeMap, BTreeSet};

use lake_engine::{Point, Provenance, Rollback, RollbackOptions, Selector};
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance_table::format::pb;
use object_store::ObjectMeta;
use object_store::path::Path;
use roaring::{MultiOps, RoaringTreemap};

use self::difference::{Difference, deleted_in};
use super::survey::damage::Damage;
use super::survey::inventory::Inventory;
use crate::columns::Resolved;
use crate::failure::AttemptResult;
use crate::filter::held_among;
use crate::layout::FORGET_PREDICATE;
use crate::select;
use crate::storage::staged::Durability;
use crate::storage::table_store::{History, Version};
use crate::table::LanceTable;
use crate::versions::commit_guard::{DELETED_KEY, LEFT_OUT_KEY, RUN_KEY};
use crate::versions::deletions::{self, Note};
use crate::versions::holds::wait_for_deletions;
use crate::versions::manifest_file::damaged;
use crate::versions::marks::Mark;
use crate::versions::state::{State, view};
use crate::versions::tags::{self, Tag};

impl LanceTable {
    pub(crate) async fn try_mark_forget(&mut self, request: &str) -> AttemptResult<()> {
        let is_it = |file: &ObjectMeta| matches!(Mark::of(file), Some(Mark::Forgot(_, other)) if other == request);
        if !self.store.list_refs().await?.iter().any(is_it) {
            let mark = Mark::Forgot(self.store.history_from(u64::MAX).await?.newest().number, request.to_owned());
            // Each sweep makes it again while the request is open.
            self.store.put_as(&mark.path(), Vec::new(), Durability::Unsynced).await?;
        }
        Ok(())
    }

    /// Stops the cleanups that would take the files of old versions for garbage. Returns the mark, which the caller may remove
    /// unless it commits version `number`.
    pub(super) async fn announce_reuse(&self, number: u64) -> AttemptResult<Path> {
        let path = Mark::Reusing(number).path();
        self.store.put(&path, Vec::new()).await?;
        wait_for_deletions(&self.store).await?;
        Ok(self.store.path_of(&path)?)
    }

    pub(crate) async fn try_roll_back(
        &mut self,
        options: &RollbackOptions,
        provenance: &Provenance,
    ) -> AttemptResult<Rollback> {
        let (history, ref_files) = (self.list_versions().await?, self.store.list_refs().await?);
        let (tags, from) = (tags::read(&self.store, &ref_files).await?, history.newest().number);
        if options.from.is_some_and(|expected| expected != from) {
            return Err(self.refusal(
                "the table has been written to since its rows were counted; run the rollback again".to_owned(),
            ));
        }
        let target = self.find_point(&options.to, &history, &tags).await?;
        let (head, old) = (self.read_state(history.newest()).await?, self.read_state(target).await?);
        let mut done = Rollback::default();
        (done.from, done.to, done.serial, done.rows) = (from, target.number, from, old.rows());
        if done.to == from {
            return Ok(done);
        }
        head.ensure_writable(&self.store)?;
        old.ensure_writable(&self.store)?;
        self.ensure_whole(&old).await?;
        done.forgets = self.forgets_since(&history, &ref_files, done.to).await?;
        if !options.dry_run && done.forgets.iter().any(|request| !options.known_forgets.contains(request)) {
            return Err(self.refusal(format!("version {} may have rows that were forgotten since", done.to)));
        }

        let then = view(&self.store, &old.manifest, &old.manifest.fragments).await?;
        let now = view(&self.store, &head.manifest, &head.manifest.fragments).await?;
        let forgotten = Box::pin(self.forgotten_in(&then, &now, options)).await?;
        let difference = Box::pin(Difference::between(&now, &then, &forgotten)).await?;
        Box::pin(self.ensure_not_held(&now, &difference, options.is_held || tags.iter().any(Tag::is_hold), options))
            .await?;
        (done.serial, done.rows, done.rows_forgotten) = (from + 1, done.rows - forgotten.len(), forgotten.len());
        (done.rows_returned, done.rows_lost) =
            (difference.rows_returned, difference.lost.len() + difference.unreadable);
        done.columns_lost = difference.columns_lost;
        if options.dry_run {
            return Ok(done);
        }

        self.prepare_to_change(&history).await?;
        let announcement = self.announce_reuse(done.serial).await?;
        let commit = async {
            // A cleanup may have begun on its files before the announcement.
            self.ensure_whole(&old).await?;
            let mut next = State::restored(&self.store, done.to, &head.manifest).await?;
            let (mut offsets, mut fragments) = (BTreeMap::from_iter(forgotten.bitmaps()), Vec::new());
            let (mut note, mut left_out) = (Note::default(), BTreeMap::new());
            for fragment in then.get_fragments() {
                match offsets.remove(&(fragment.id() as u32)) {
                    None => fragments.push(fragment.metadata().clone()),
                    Some(offsets) => {
                        let all = deleted_in(&fragment).await? | offsets;
                        let rest =
                            deletions::with_deleted(&self.store, fragment.metadata().clone(), from, &all).await?;
                        note.add(fragment.id() as u64, &all);
                        left_out.insert(fragment.id(), rest.as_ref().and_then(|rest| rest.deletion_file.clone()));
                        fragments.extend(rest);
                    }
                }
            }
            next.set_fragments(fragments);
            next.stamp(
                done.serial,
                pb::transaction::Operation::Restore(pb::transaction::Restore { version: done.to }),
                provenance,
            );
            // Without these, a repair that replays the commit would bring the forgotten rows back.
            if !left_out.is_empty() {
                next.set_property(LEFT_OUT_KEY, serde_json::json!(left_out).to_string());
            }
            note.text().into_iter().for_each(|text| next.set_property(DELETED_KEY, text));
            next.commit(&self.store, &history, &ref_files).await
        };
        if let Err(failure) = Box::pin(commit).await {
            self.store.discard(vec![announcement]).await;
            // Another attempt would take this version number of another table.
            if failure.is_conflict() && !self.store.still_has(history.newest()).await? {
                let reason = "the table was replaced or cleaned up meanwhile; run the rollback again";
                return Err(self.refusal(reason.to_owned()));
            }
            return Err(failure);
        }
        Ok(done)
    }

    async fn read_state(&self, version: &Version) -> AttemptResult<State> {
        match State::read(&self.store, version).await? {
            Some(state) => Ok(state),
            None => Err(damaged(&self.store, version).into()),
        }
    }

    async fn find_point<'a>(&self, point: &Point, history: &'a History, tags: &[Tag]) -> AttemptResult<&'a Version> {
        let (mut versions, oldest) = (history.versions(), history.versions()[0].number);
        let number = match point {
            Point::Serial(number) => *number,
            Point::Tag(name) => {
                let tagged = tags.iter().find(|tag| tag.name == *name).and_then(|tag| tag.version);
                tagged.ok_or_else(|| self.refusal("it has no version, tag or time of that name".to_owned()))?
            }
            Point::Time(time) => {
                let mut found = None;
                while let Some(middle) = versions.get(versions.len() / 2) {
                    match self.read_state(middle).await?.manifest.timestamp() <= *time {
                        true => (found, versions) = (Some(middle), &versions[versions.len() / 2 + 1..]),
                        false => versions = &versions[..versions.len() / 2],
                    }
                }
                // Behind a gap, some other version may have been the newest then.
                let is_sure = |found: &&Version| *found == history.newest() || history.find(found.number + 1).is_some();
                let gone = || {
                    self.refusal(
                        "it has no version left from that time; `lake history` shows those that it has".to_owned(),
                    )
                };
                found.filter(is_sure).ok_or_else(gone)?.number
            }
            _ => return Err(self.refusal("lake does not know this kind of place in a history".to_owned())),
        };
        let newest = history.newest().number;
        history.find(number).ok_or_else(|| {
            self.refusal(format!("it has no version {number}; its oldest is {oldest}, and its newest {newest}"))
        })
    }

    async fn ensure_whole(&self, state: &State) -> AttemptResult<()> {
        let (mut inventory, mut manifest) = (Inventory::default(), state.manifest.clone());
        manifest.transaction_file = None;
        inventory.add_decoded(&self.store, None, (&manifest, &state.indices)).await?;
        let damage = Damage::of(&self.store, &inventory, &BTreeMap::new()).await?;
        match damage.files.into_values().chain(damage.unreachable).next() {
            Some(what) => Err(self.refusal(format!("version {} is not whole: {what}", manifest.version))),
            None => Ok(()),
        }
    }

    /// The requests whose rows version `to` may have, although later versions do not.
    async fn forgets_since(&self, history: &History, ref_files: &[ObjectMeta], to: u64) -> AttemptResult<Vec<String>> {
        let marks = ref_files.iter().filter_map(|file| match Mark::of(file)? {
            Mark::Forgot(version, request) => Some((version, request)),
            _ => None,
        });
        let marks: Vec<_> = marks.collect();
        // A request deletes after its mark, and again whenever its rows come back. A lost commit may have been such a delete.
        let mut has_deleted = false;
        for number in (to + 1..=history.newest().number).rev() {
            let operation = match history.find(number) {
                Some(version) => State::read(&self.store, version).await?.and_then(|state| state.operation()),
                None => None,
            };
            has_deleted = match operation {
                Some(Operation::Delete { predicate, .. }) => predicate == FORGET_PREDICATE,
                other => other.is_none() && !marks.is_empty(),
            };
            if has_deleted {
                break;
            }
        }
        // Another program's restore may have brought an older version's rows into this one.
        let (first_mark, mut source) = (marks.iter().map(|(at, _)| *at).min().unwrap_or(to), to);
        for version in history.versions().iter().rev().filter(|it| (first_mark + 1..=to).contains(&it.number)) {
            let Some(state) = State::read(&self.store, version).await?.filter(|_| version.number <= source) else {
                continue;
            };
            match state.operation() {
                Some(Operation::Delete { predicate, .. }) if predicate == FORGET_PREDICATE => break,
                Some(Operation::Restore { version }) if state.property(RUN_KEY).is_none() => source = version,
                _ => {}
            }
        }
        let mut requests: BTreeSet<_> = marks
            .into_iter()
            .filter(|(at, _)| has_deleted || *at > to || source < to && *at >= source)
            .map(|(_, request)| request)
            .collect();
        requests.extend((has_deleted && requests.is_empty()).then(String::new));
        Ok(requests.into_iter().collect())
    }

    /// The addresses of the rows of `then` that are forgotten and not held.
    async fn forgotten_in(
        &self,
        then: &Dataset,
        now: &Dataset,
        options: &RollbackOptions,
    ) -> AttemptResult<RoaringTreemap> {
        let (has, mut selectors) = (
            |dataset: &Dataset, name: &str| Resolved::of_name(dataset.schema(), name).is_some(),
            Vec::<Selector>::new(),
        );
        for selector in &options.forgotten {
            if let Some(name) = selector.columns().iter().find(|name| has(now, name) && !has(then, name)) {
                return Err(self.refusal(format!(
                    "that version lacks the column `{name}`, so it cannot be checked against an erasure request"
                )));
            }
            let present: Vec<_> = selector.columns().iter().filter(|name| has(then, name)).cloned().collect();
            selectors.extend((!present.is_empty()).then(|| selector.in_columns(&present)));
        }
        let chosen = select::scan(then.schema(), &then.get_fragments(), &selectors).await?.union();
        Ok(&chosen - held_among(then, &options.rules, Some(&chosen)).await?.union())
    }

    async fn ensure_not_held(
        &self,
        now: &Dataset,
        difference: &Difference,
        is_held: bool,
        options: &RollbackOptions,
    ) -> AttemptResult<()> {
        let loses_values = !difference.columns_lost.is_empty();
        let rows = match (is_held, options.rules.holds.is_empty()) {
            (true, _) if loses_values => now.count_rows(None).await? as u64,
            (true, _) => difference.lost.len() + difference.unreadable,
            (false, true) => 0,
            (false, false) if difference.unreadable > 0 => difference.unreadable,
            (false, false) => {
                held_among(now, &options.rules, Some(&difference.lost).filter(|_| !loses_values)).await?.union().len()
            }
        };
        match rows {
            0 => Ok(()),
            _ => Err(self.refusal(format!(
                "a rollback would lose or change {rows} rows that are on hold; release the hold first"
            ))),
        }
    }
}
