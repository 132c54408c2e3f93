//! Carries out a [plan] of repair.
//!
//! Each step leaves the table no worse than it was, and what a kill leaves undone is damage that the next repair finds.

mod deleted_rows;
mod indices;
mod mends;
pub(super) mod plan;
mod remake;
mod set_aside;

use std::collections::HashSet;
use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::{Provenance, Repair, RepairOptions, wall_clock};
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_table::format::pb;
use lance_table::format::pb::transaction::{Operation, Update};
use object_store::ObjectStoreExt;
use prost::Message;
use serde_json::json;

use self::mends::{DataMend, Made};
use self::plan::{Plan, dropped_index};
use self::set_aside::SetAside;
use super::survey::damage::Damage;
use super::survey::{Listing, Survey};
use crate::failure::{AttemptResult, stale};
use crate::storage::fsync;
use crate::table::LanceTable;
use crate::versions::commit_guard::REPAIR_KEY;
use crate::versions::deletions;
use crate::versions::files::{data_entry, entry_of, named_by};
use crate::versions::state::{State, manifest_path, point_hint_at, view};

/// A damaged file must have stayed as it is for this long, or something may still be writing it.
const SETTLES_IN: Duration = Duration::from_secs(1);
/// A manifest that is staged and younger than this belongs to a commit that may yet succeed.
const COMMIT_TAKES: TimeDelta = TimeDelta::seconds(30);

impl LanceTable {
    /// Looks at the table, and says what a repair would do.
    pub(super) async fn diagnose(&mut self, is_deep: bool) -> AttemptResult<(Survey, Damage, Plan)> {
        let survey = Box::pin(Survey::of(&self.store)).await?;
        self.history = Some(survey.history.clone());
        let damage = Box::pin(survey.damage(is_deep)).await?;
        if !damage.files.is_empty() {
            self.read_writers(&survey.history).await?;
        }
        let plan = Box::pin(Plan::of(&survey, &damage, &self.clients())).await?;
        Ok((survey, damage, plan))
    }

    pub(crate) async fn try_repair(
        &mut self,
        options: &RepairOptions,
        provenance: &Provenance,
    ) -> AttemptResult<Repair> {
        let (survey, damage, mut plan) = self.diagnose(options.deep).await?;
        if let Some(why) = damage.unreachable.first() {
            return Err(self.refusal(format!(
                "{why}. Mount it, or give lake access to it. If it is gone for good, put any file there and repair again"
            )));
        }
        let Some(head) = survey.head.clone() else {
            return Err(
                self.refusal("none of its manifests can be read or rebuilt; put one back from a backup".to_owned())
            );
        };
        let rows = plan.report.rows_lost + plan.report.rows_incomplete;
        if (rows > 0 || plan.report.may_bring_rows_back) && (options.is_held || plan.is_held()) {
            let lost = if rows > 0 { format!("{rows} unreadable rows") } else { "the rows of a commit".to_owned() };
            return Err(self.refusal(format!(
                "a repair would lose {lost}, which a hold may cover. Put their files back, or release the hold"
            )));
        }
        if plan.report.actions.is_empty() {
            plan.report.unmended = self.branch_faults(&survey).await?;
            return Ok(plan.report);
        }
        head.ensure_writable(&self.store)?;
        let changes_the_list =
            !survey.lost.is_empty() || survey.rebuilt.keys().any(|number| survey.history.find(*number).is_none());
        if changes_the_list && self.store.listed.as_ref().is_some_and(|listed| listed.is_managed) {
            return Err(self.refusal("a version is lost, and only its namespace may take one out or put one back. Restore the manifest from a backup".to_owned()));
        }
        if options.dry_run {
            return Ok(plan.report);
        }
        if plan.report.loses && options.max_rows_lost < Some(rows) {
            return Err(
                self.refusal(format!("a repair would now lose more than was agreed to ({rows} rows); run it again"))
            );
        }
        self.wait_until_settled(&survey, &damage).await?;
        self.prepare_to_change(&survey.history).await?;
        let announcement = self.announce_reuse(head.manifest.version + 1).await?;
        let repaired = Box::pin(self.carry_out(&survey, &damage, &mut plan, head, provenance)).await;
        if repaired.is_err() || !plan.mends.data.values().any(|mend| matches!(mend, DataMend::Copy(_))) {
            self.store.discard(vec![announcement]).await;
        }
        repaired?;
        if self.store.records.is_some() {
            Box::pin(self.try_reconcile()).await?;
        }
        plan.report.unmended = self.branch_faults(&survey).await?;
        Ok(plan.report)
    }

    /// Fails if the damage may only be a copy or a commit that is still under way.
    async fn wait_until_settled(&self, survey: &Survey, damage: &Damage) -> AttemptResult<()> {
        let (listed, now) = (&survey.listings[&None].files, wall_clock());
        let torn: Vec<_> = survey.rebuilt.keys().copied().chain(survey.lost.iter().map(|lost| lost.number)).collect();
        if torn.iter().any(|number| *number >= survey.history.newest().number) {
            let staged = listed
                .iter()
                .filter(|(path, _)| path.contains(".manifest-"))
                .map(|(path, file)| (path.clone(), file.last_modified));
            let debris = self.store.list_debris().await?.into_iter().map(|debris| (debris.path, debris.modified));
            if let Some((path, _)) =
                staged.chain(debris).find(|(path, at)| path.starts_with("_versions/") && now - *at < COMMIT_TAKES)
            {
                return Err(
                    self.refusal(format!("{path} shows a writer in the middle of a commit; try again in a minute"))
                );
            }
        }
        let mut paths: Vec<_> =
            damage.files.keys().filter(|(place, _)| place.is_none()).map(|(_, path)| path.clone()).collect();
        for number in torn {
            paths.push(self.store.relative(&manifest_path(&self.store, &survey.history, number)?).to_owned());
        }
        let newest = paths.iter().filter_map(|path| listed.get(path)).map(|file| file.last_modified).max();
        let age = newest.map_or(SETTLES_IN, |at| (now - at).to_std().unwrap_or_default());
        tokio::time::sleep(SETTLES_IN.saturating_sub(age)).await;
        let again = Listing::of(&self.store, &None).await?.files;
        match paths.iter().find(|path| again.get(*path) != listed.get(*path)) {
            Some(path) => Err(self.refusal(format!(
                "{path} is still changing; repair the table once its copy or its writer has finished"
            ))),
            None => Ok(()),
        }
    }

    async fn carry_out(
        &mut self,
        survey: &Survey,
        damage: &Damage,
        plan: &mut Plan,
        head: State,
        provenance: &Provenance,
    ) -> AttemptResult<()> {
        let (store, mut aside) = (&survey.store, SetAside::new(&survey.store));
        for (_, path) in damage.files.keys().filter(|(place, _)| place.is_none()) {
            aside.keep(path).await?;
        }
        for (fragment, offsets) in plan.mends.deletions.values() {
            if let Some(offsets) = offsets {
                deletions::put_back(store, fragment, offsets).await?;
            }
        }
        let made = self.make_files(plan).await?;
        let mut next = Box::pin(self.next_state(plan, &made, &head)).await?;

        for (number, state) in &survey.rebuilt {
            aside.keep(store.relative(&manifest_path(store, &survey.history, *number)?)).await?;
            state.write_transaction_file(store).await?;
            state.write_in_place(store, &survey.history).await?;
        }
        let history = store.history().await?;
        if history.newest().number > head.manifest.version {
            return Err(stale(history.newest().number, "another writer has committed").into());
        }
        let mut newest = head.manifest.version;
        if survey.is_head_pieced || next.manifest.fragments != head.manifest.fragments || next.indices != head.indices {
            // A writer may take the number of a manifest that is missing, so the commit must not leave that one out.
            newest = history.newest().number + 1;
            next.stamp(newest, update_between(&head, &next), provenance);
            next.set_property(REPAIR_KEY, "true".to_owned());
            next.commit(store, &history, &survey.ref_files).await?;
        }
        point_hint_at(store, store.history().await?.newest().number).await?;

        let mut in_use = named_by(&next.manifest, &next.indices);
        for number in
            (&plan.mended | &plan.transactions).iter().filter(|number| *number != newest || !survey.is_head_pieced)
        {
            let Some(version) = history.find(number) else { continue };
            // A cleanup may have removed it since.
            let (true, Some(mut state)) = (store.still_has(version).await?, State::read(store, version).await?) else {
                continue;
            };
            state.write_transaction_file(store).await?;
            if plan.mended.contains(number) || state.transaction.is_none() {
                state.ensure_writable(store)?;
                state.set_fragments(state.manifest.fragments.iter().map(|fragment| made.mended(fragment)).collect());
                let broken: HashSet<_> = state
                    .indices
                    .iter()
                    .filter(|it| plan.broken_segments.contains(&it.uuid))
                    .map(|it| it.name.clone())
                    .collect();
                state
                    .indices
                    .retain(|segment| !broken.contains(&segment.name) && !broken.contains(FRAG_REUSE_INDEX_NAME));
                state.manifest.transaction_file =
                    state.manifest.transaction_file.filter(|_| state.transaction.is_some());
                aside.keep(store.relative(&version.file.location)).await?;
                state.write_in_place(store, &history).await?;
                in_use.extend(named_by(&state.manifest, &[]));
            }
        }
        self.retire(survey, plan, (newest, &in_use), &mut aside).await?;
        let remade = plan.mends.order.iter().filter(|path| matches!(plan.mends.data[*path], DataMend::Remake(_)));
        let unused = remade.filter_map(|path| data_entry(&made.0.get(path)?.0)).filter(|entry| !in_use.contains(entry));
        store.discard(unused.filter_map(|entry| store.path_of(&entry).ok()).collect()).await;
        Ok(())
    }

    async fn make_files(&self, plan: &Plan) -> AttemptResult<Made> {
        let mut made = Made::default();
        for path in &plan.mends.order {
            let (new, original) = match &plan.mends.data[path] {
                DataMend::None => continue,
                DataMend::Copy(copy) => (copy.clone(), copy.fields.to_vec()),
                DataMend::Remake(remake) => {
                    let bytes = remake.lost.file_size_bytes.get().map_or(0, u64::from);
                    let _room = self.store.reserve(bytes).ok_or_else(|| self.lacks_room(bytes))?;
                    let mut new = Box::pin(remake.run(&self.store, &made)).await?;
                    self.make_durable(data_entry(&new).into_iter().collect()).await?;
                    // Under its old name, it also mends the branches and the clones that share it.
                    if let Some([from, to]) = remake.renaming(&new).filter(|_| self.store.directory.is_some()) {
                        self.store.objects.rename(&self.store.path_of(&from)?, &self.store.path_of(&to)?).await?;
                        self.make_durable(vec![to]).await?;
                        new = remake.lost.clone();
                    }
                    (new, remake.lost.fields.to_vec())
                }
            };
            made.0.insert(path.clone(), (new, original));
        }
        Ok(made)
    }

    async fn make_durable(&self, entries: Vec<String>) -> lance::Result<()> {
        let Some(directory) = &self.store.directory else { return Ok(()) };
        let own = entries.iter().flat_map(|entry| [Some(entry.as_str()), entry.strip_suffix(".lance")]).flatten();
        self.store.set_permissions(own.map(str::to_owned).collect()).await;
        fsync::sync(directory.clone(), entries).await.map(drop)
    }

    /// The newest state with its fragments mended and its indices built again. No kill can thereby lose an index.
    async fn next_state(&self, plan: &mut Plan, made: &Made, head: &State) -> AttemptResult<State> {
        let (mut next, mut fragments) = (head.clone(), Vec::new());
        for fragment in head.manifest.fragments.iter() {
            let mut mended = made.mended(fragment);
            match plan.outcomes.get(&fragment.id) {
                None => fragments.push(mended),
                Some(outcome) if outcome.is_dropped => {}
                Some(outcome) => {
                    mended.files.retain(|file| outcome.files.iter().all(|lost| lost.path != file.path));
                    match &outcome.deleted {
                        Some(offsets) => fragments.extend(
                            deletions::with_deleted(&self.store, mended, head.manifest.version, offsets).await?,
                        ),
                        None => fragments.push(mended),
                    }
                }
            }
        }
        next.set_fragments(fragments);
        next.indices.retain(|it| {
            !plan.broken_segments.contains(&it.uuid) && plan.indices.iter().all(|index| index.model.name != it.name)
        });
        for index in &plan.indices {
            let (dataset, name) =
                (view(&self.store, &next.manifest, &next.manifest.fragments).await?, &index.model.name);
            match index.build(&dataset, &self.clients(), &mut Vec::new()).await? {
                Ok(built) => {
                    self.make_durable(vec![format!("_indices/{}", built.uuid)]).await?;
                    next.indices.push(built);
                }
                Err(why) => {
                    let planned = plan
                        .report
                        .actions
                        .iter_mut()
                        .find(|it| it.kind == "rebuild_index" && it.message.contains(&format!("`{name}`")));
                    planned.into_iter().for_each(|action| *action = dropped_index(name, &why));
                }
            }
        }
        Ok(next)
    }

    /// Sets aside the versions that cannot be mended, with their tags and the files that only they name.
    async fn retire(
        &self,
        survey: &Survey,
        plan: &Plan,
        (newest, in_use): (u64, &HashSet<String>),
        aside: &mut SetAside<'_>,
    ) -> AttemptResult<()> {
        let (store, inventory) = (&self.store, &survey.inventory);
        let is_left_behind = |path: &String| {
            let named = inventory.files.get(&None).and_then(|files| files.get(path).or(files.get(&entry_of(path))));
            match named {
                Some(file) => {
                    !in_use.contains(&entry_of(path))
                        && inventory.versions_of(file).flatten().all(|number| plan.retired.contains(number))
                }
                // It may be all that is left of a lost commit.
                None => !survey.lost.is_empty() && path.starts_with("data/") && !in_use.contains(&entry_of(path)),
            }
        };
        let is_managed_blob = |path: &String| path.starts_with("_blobs/");
        for path in survey.listings[&None]
            .files
            .keys()
            .filter(|path| !plan.retired.is_empty() && !is_managed_blob(path) && is_left_behind(path))
            .collect::<Vec<_>>()
        {
            aside.keep(path).await?;
        }
        for tag in &plan.dead_tags {
            aside.keep(&tag.path()).await?;
            if tag.is_hold() {
                let size = store.objects.head(&manifest_path(store, &survey.history, newest)?).await?.size;
                store
                    .put(
                        &tag.path(),
                        json!({ "branch": null, "version": newest, "manifestSize": size }).to_string().into(),
                    )
                    .await?;
            } else {
                store.delete_all(vec![store.path_of(&tag.path())?]).await?;
            }
        }
        let versions = survey.history.versions().iter().chain(survey.history.detached());
        let paths: Vec<_> =
            versions.filter(|it| plan.retired.contains(it.number)).map(|it| it.file.location.clone()).collect();
        for path in &paths {
            aside.keep(store.relative(path)).await?;
        }
        store.check_gate().await?;
        Ok(store.delete_all(paths).await?)
    }
}

/// What a writer with an older handle is told of a repair. An append goes on, and a change to these fragments conflicts.
fn update_between(old: &State, new: &State) -> Operation {
    let (before, ids): (HashSet<_>, HashSet<_>) = (
        old.manifest.fragments.iter().map(|fragment| pb::DataFragment::from(fragment).encode_to_vec()).collect(),
        new.manifest.fragments.iter().map(|fragment| fragment.id).collect(),
    );
    let updated =
        new.manifest.fragments.iter().map(pb::DataFragment::from).filter(|it| !before.contains(&it.encode_to_vec()));
    Operation::Update(Update {
        removed_fragment_ids: old
            .manifest
            .fragments
            .iter()
            .map(|fragment| fragment.id)
            .filter(|id| !ids.contains(id))
            .collect(),
        updated_fragments: updated.collect(),
        ..Update::default()
    })
}
