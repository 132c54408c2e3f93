//! Decides what a repair does, and says so. It writes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use lake_engine::{Repair, RepairAction};
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::is_system_index;
use lance_table::format::{DataFile, Fragment, IndexMetadata, Manifest, is_detached_version};
use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use super::indices::{BrokenIndex, Settings};
use super::mends::{DataMend, Mends};
use crate::failure::AttemptResult;
use crate::operations::survey::Survey;
use crate::operations::survey::damage::Damage;
use crate::operations::survey::inventory::{Kind, key_of};
use crate::operations::survey::replay::Effect;
use crate::releases::Clients;
use crate::versions::deletions;
use crate::versions::marks::Mark;
use crate::versions::refs::{Ref, RefKind, refs};
use crate::versions::state::{State, is_legacy, live_rows, view};
use crate::versions::tags::{self, Tag};

/// What a damaged fragment of the newest state becomes, once its files are mended.
pub(super) struct Outcome {
    /// The live rows that it loses.
    pub(super) rows_lost: u64,
    pub(super) is_dropped: bool,
    /// All its deleted rows, if they are more than before.
    pub(super) deleted: Option<RoaringBitmap>,
    /// The files that it does without.
    pub(super) files: Vec<DataFile>,
}

#[derive(Default)]
pub(in crate::operations) struct Plan {
    pub(super) mends: Mends,
    /// By the fragment's id.
    pub(super) outcomes: HashMap<u64, Outcome>,
    pub(super) broken_segments: HashSet<Uuid>,
    pub(super) indices: Vec<BrokenIndex>,
    /// The versions whose manifests get the mended files, and lose their broken indices.
    pub(super) mended: RoaringTreemap,
    /// Those that need only their transaction's file back.
    pub(super) transactions: RoaringTreemap,
    pub(super) retired: RoaringTreemap,
    /// Those that cannot be mended, and that a hold, a branch or a clone keeps.
    pub(in crate::operations) kept: RoaringTreemap,
    pub(in crate::operations) tags: Vec<Tag>,
    /// The branches and the clones.
    pub(in crate::operations) pins: Vec<Ref>,
    /// The tags that are torn, or whose versions go.
    pub(super) dead_tags: Vec<Tag>,
    pub(in crate::operations) report: Repair,
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `versions 1 to 4, 7`. A long list is cut short.
fn listed(versions: &RoaringTreemap) -> String {
    const SHOWN: usize = 8;
    let numbers: Vec<_> = versions.iter().collect();
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).collect();
    let describe =
        |run: &&[u64]| if let [first, .., last] = run { format!("{first} to {last}") } else { run[0].to_string() };
    let shown: Vec<_> =
        runs.iter().take(SHOWN).map(describe).chain((runs.len() > SHOWN).then(|| "and more".to_owned())).collect();
    format!("version{} {}", if numbers.len() == 1 { "" } else { "s" }, shown.join(", "))
}

/// The top-level columns that have values in these files. `None` if they cannot be null.
fn columns_in(manifest: &Manifest, files: &[DataFile]) -> Option<Vec<String>> {
    let ids: Vec<_> = files.iter().flat_map(|file| file.fields.iter().copied()).collect();
    let fields = manifest.schema.project_by_ids(&ids, true).fields;
    let may_be_null = fields.iter().all(|field| field.nullable) && !is_legacy(manifest);
    (may_be_null || fields.is_empty()).then(|| fields.into_iter().map(|field| field.name).collect())
}

impl Plan {
    /// `clients` is needed only if an index is broken.
    pub(in crate::operations) async fn of(survey: &Survey, damage: &Damage, clients: &Clients) -> AttemptResult<Self> {
        let (mends, tags) =
            (Box::pin(Mends::of(survey, damage)).await?, tags::read(&survey.store, &survey.ref_files).await?);
        let mut plan = Self { mends, tags, ..Self::default() };
        plan.describe_manifests(survey);
        plan.describe_mends(survey, damage);
        if let Some(head) = &survey.head {
            if !survey.ref_files.is_empty() && plan.tags.iter().all(|tag| tag.version.is_some()) {
                plan.pins =
                    refs(&survey.store, &*view(&survey.store, &head.manifest, &[]).await?, &survey.ref_files).await?;
                plan.pins.retain(|pin| pin.kind != RefKind::Tag);
            }
            plan.decide_fragments(survey, head).await?;
            Box::pin(plan.decide_indices(survey, head, clients)).await?;
        }
        plan.decide_versions(survey);
        Ok(plan)
    }

    pub(in crate::operations) fn is_held(&self) -> bool {
        self.tags.iter().any(Tag::is_hold)
    }

    /// The live rows of a fragment of the newest state that a repair drops, or leaves without some values.
    pub(in crate::operations) fn rows_harmed_in(&self, fragment: &Fragment) -> u64 {
        self.outcomes
            .get(&fragment.id)
            .map_or(0, |it| if it.files.is_empty() { it.rows_lost } else { live_rows(fragment) })
    }

    fn say(&mut self, kind: &'static str, message: String) {
        self.report.actions.push(RepairAction::new(kind, message));
    }

    fn describe_manifests(&mut self, survey: &Survey) {
        if !survey.rebuilt.is_empty() {
            let versions = listed(&survey.rebuilt.keys().collect());
            self.say("rebuild_manifest", format!("rebuild the manifest of {versions} from its transaction"));
        }
        let with = |is_it: fn(Effect) -> bool| -> RoaringTreemap {
            survey.lost.iter().filter(|lost| is_it(lost.effect)).map(|lost| lost.number).collect()
        };
        let rows = survey.lost.iter().map(|lost| if let Effect::Lost(rows) = lost.effect { rows } else { 0 }).sum();
        let unknown = with(|effect| effect == Effect::MayHaveDeleted) | &survey.gaps;
        let has_forgotten = survey.ref_files.iter().any(|file| matches!(Mark::of(file), Some(Mark::Forgot(..))));
        (self.report.rows_lost, self.report.may_bring_rows_back) = (rows, !unknown.is_empty());
        self.report.loses = rows > 0 || !unknown.is_empty();
        for (versions, kind, consequence) in [
            (with(|effect| effect == Effect::Kept), "set_aside_manifest", "No row depends on it".to_owned()),
            (
                with(|effect| matches!(effect, Effect::Lost(_))),
                "lose_commit",
                format!("That loses the {} that it appended", count(rows, "row")),
            ),
            (
                unknown,
                "lose_commit",
                format!(
                    "The rows that it wrote are lost, and cannot be counted. It may have been a delete or an update, whose \
                     old rows are then live again{}",
                    if has_forgotten { ", and so may the rows of a forget be" } else { "" }
                ),
            ),
        ] {
            if !versions.is_empty() {
                self.say(
                    kind,
                    format!("give up {}, whose manifest cannot be rebuilt. {consequence}", listed(&versions)),
                );
            }
        }
    }

    fn describe_mends(&mut self, survey: &Survey, damage: &Damage) {
        for path in self.mends.order.clone() {
            match &self.mends.data[&path] {
                DataMend::Copy(copy) => {
                    self.say("use_copy", format!("use {} in place of {path}, of which it is a copy", copy.path))
                }
                DataMend::Remake(remake) => {
                    self.say(
                        "remake_file",
                        format!("make {path} again from the sources of the compaction in version {}", remake.version()),
                    );
                }
                DataMend::None => {}
            }
        }
        let known = self
            .mends
            .deletions
            .iter()
            .filter_map(|(path, (_, offsets))| Some((path.clone(), offsets.as_ref()?.len())));
        for (path, rows) in known.collect::<BTreeSet<_>>() {
            self.say(
                "restore_deletes",
                format!("write {path} again, with the {} that its commit shows", count(rows, "deleted row")),
            );
        }
        for (place, path) in damage.files.keys() {
            let file = &survey.inventory.files[place][path];
            match file.kind {
                Kind::Index(id) | Kind::Segment { id, .. } => drop(self.broken_segments.insert(id)),
                Kind::Transaction => self.transactions.extend(survey.inventory.versions_of(file).flatten()),
                _ => {}
            }
        }
    }

    async fn decide_fragments(&mut self, survey: &Survey, head: &State) -> AttemptResult<()> {
        let damaged: Vec<_> =
            head.manifest.fragments.iter().filter(|fragment| self.mends.is_damaged(fragment)).collect();
        for fragment in damaged {
            let loss = self.mends.loss(fragment);
            let (columns, mut deleted, mut rows_lost) = (columns_in(&head.manifest, &loss.files), None, 0);
            let mut is_dropped = loss.is_total || columns.is_none();
            if !is_dropped && !loss.offsets.is_empty() {
                match self.mends.deleted(&survey.store, fragment).await? {
                    Some(old) => (rows_lost, deleted) = ((&loss.offsets - &old).len(), Some(old | &loss.offsets)),
                    None => is_dropped = true,
                }
            }
            if is_dropped {
                rows_lost = live_rows(fragment);
            }
            let (place, path) =
                key_of(&head.manifest, loss.files.first().filter(|_| !is_dropped).unwrap_or(&fragment.files[0]));
            let origin = survey.inventory.origin_of(&survey.inventory.files[&place][&path]);
            let at = survey.inventory.times.get(&origin).copied().unwrap_or_default().format("%Y-%m-%d %H:%M UTC");
            let is_oldest = origin > 1 && survey.history.find(origin - 1).is_none();
            let by = if is_oldest {
                format!("version {origin} of {at} or an earlier one wrote")
            } else {
                format!("version {origin} wrote on {at}")
            };
            if rows_lost > 0 {
                let rows = count(rows_lost, "unreadable row");
                let advice = self.way_round(survey, fragment).unwrap_or_default();
                self.say("drop_rows", format!("drop {rows} of fragment {}, which {by}{advice}", fragment.id));
            }
            if let Some(columns) = columns.filter(|columns| !is_dropped && !columns.is_empty()) {
                let rows = live_rows(fragment) - rows_lost;
                self.report.rows_incomplete += rows;
                let columns = columns.join("`, `");
                self.say(
                    "null_columns",
                    format!(
                        "leave `{columns}` null in the {} of fragment {}, which {by}",
                        count(rows, "row"),
                        fragment.id
                    ),
                );
            }
            self.report.rows_lost += rows_lost;
            let (deleted, files) =
                (deleted.filter(|_| rows_lost > 0), if is_dropped { Vec::new() } else { loss.files });
            self.outcomes.insert(fragment.id, Outcome { rows_lost, is_dropped, deleted, files });
        }
        self.report.loses |= self.report.rows_lost + self.report.rows_incomplete > 0;
        Ok(())
    }

    /// If only the fragment's deletes are unknown, the version before them has its rows.
    fn way_round(&self, survey: &Survey, fragment: &Fragment) -> Option<String> {
        let path = deletions::path_of(fragment).filter(|path| self.mends.deletions.contains_key(path))?;
        let before = survey.inventory.origin_of(survey.inventory.files.get(&None)?.get(&path)?) - 1;
        let is_readable = fragment.files.iter().all(|file| !self.mends.data.contains_key(&file.path));
        let advice = format!(
            ". It is unknown which of its rows were deleted. Before a repair, `lake rollback --to {before}` on the table keeps \
             them instead, and loses the later writes"
        );
        (is_readable && survey.inventory.times.contains_key(&before)).then_some(advice)
    }

    async fn decide_indices(&mut self, survey: &Survey, head: &State, clients: &Clients) -> AttemptResult<()> {
        let is_broken = |id: &Uuid| self.broken_segments.contains(id);
        // Every index finds its rows through this one.
        let has_lost_remaps = head.indices.iter().any(|it| it.name == FRAG_REUSE_INDEX_NAME && is_broken(&it.uuid));
        let nulled: HashSet<_> =
            self.outcomes.values().flat_map(|it| &it.files).flat_map(|file| file.fields.iter().copied()).collect();
        let is_wrong = |segment: &&IndexMetadata| {
            !is_system_index(segment)
                && (has_lost_remaps || is_broken(&segment.uuid) || segment.fields.iter().any(|id| nulled.contains(id)))
        };
        let mut seen = HashSet::new();
        for model in
            head.indices.iter().filter(is_wrong).filter(|segment| seen.insert(&segment.name)).collect::<Vec<_>>()
        {
            let (index, name) = (BrokenIndex::plan(survey, head, model, clients).await?, &model.name);
            match &index.settings {
                Err(why) => self.report.actions.push(dropped_index(name, why)),
                Ok(Settings::Vector(partitions, true)) => {
                    let message = format!(
                        "rebuild the index `{name}`, with {partitions} partitions, since its own count was lost"
                    );
                    self.say("rebuild_index", message);
                }
                Ok(_) => self.say("rebuild_index", format!("rebuild the index `{name}`")),
            }
            self.indices.push(index);
        }
        Ok(())
    }

    fn decide_versions(&mut self, survey: &Survey) {
        let (inventory, mut unmendable) = (&survey.inventory, RoaringTreemap::new());
        for stored in inventory.fragments.iter().filter(|stored| self.mends.is_damaged(&stored.fragment)) {
            let has_new_files = stored.fragment.files.iter().any(|file| self.mends.data.contains_key(&file.path));
            for run in stored.versions.runs() {
                match self.mends.is_lossless(&stored.fragment) {
                    false => drop(unmendable.insert_range(run)),
                    true if has_new_files => drop(self.mended.insert_range(run)),
                    true => {}
                }
            }
        }
        self.broken_segments
            .iter()
            .flat_map(|id| inventory.segments[id].1.runs())
            .for_each(|run| _ = self.mended.insert_range(run));
        let lost: RoaringTreemap = survey.lost.iter().map(|lost| lost.number).collect();
        unmendable -= &lost;
        self.mended -= &unmendable | &lost;
        // lake never changes a detached version.
        let is_kept = |number: &u64| {
            self.is_held() || is_detached_version(*number) || self.pins.iter().any(|pin| pin.version == *number)
        };
        self.kept = unmendable
            .iter()
            .filter(is_kept)
            .chain(self.mended.iter().filter(|number| is_detached_version(*number)))
            .collect();
        (self.retired, self.mended) = (&unmendable - &self.kept, &self.mended - &self.kept);
        self.transactions -= &self.retired;

        if !self.transactions.is_empty() {
            self.say("restore_transaction", format!("mend the record of what {} did", listed(&self.transactions)));
        }
        if !self.mended.is_empty() {
            self.say(
                "mend_versions",
                format!("give {} the mended files, and none of the broken indices", listed(&self.mended)),
            );
        }
        if !self.retired.is_empty() {
            self.report.loses = true;
            self.say("retire_versions", format!("retire {}, which cannot be read whole", listed(&self.retired)));
        }
        self.retired |= lost;
        let newest = survey.head.as_ref().map_or(0, |head| head.manifest.version);
        let is_gone =
            |number: u64| self.retired.contains(number) || number < newest && !inventory.times.contains_key(&number);
        self.dead_tags = self.tags.iter().filter(|tag| tag.version.is_none_or(is_gone)).cloned().collect();
        for tag in self.dead_tags.clone() {
            match (tag.is_hold(), tag.version) {
                (true, _) => self.say("restore_hold", format!("put the tag `{}` on the newest version", tag.name)),
                (false, None) => self.say("remove_tag", format!("remove the tag `{}`, whose file is torn", tag.name)),
                (false, Some(number)) => {
                    self.report.loses = true;
                    self.say("remove_tag", format!("remove the tag `{}` of version {number}", tag.name))
                }
            }
        }
    }
}

pub(super) fn dropped_index(name: &str, why: &str) -> RepairAction {
    RepairAction::new(
        "drop_index",
        format!("drop the broken index `{name}`, since {why}. Create it again in the application"),
    )
}
