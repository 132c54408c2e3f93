//! Words what a survey finds as faults, each with what a repair would do about it. It writes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use lake_engine::{Fault, Inspection};
use lance::Dataset;
use roaring::RoaringTreemap;

use super::repair::plan::Plan;
use super::survey::Survey;
use super::survey::damage::Damage;
use super::survey::inventory::{Inventory, Kind, Named};
use super::survey::replay::Effect;
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::versions::loaded::stored_indices;
use crate::versions::state::{live_rows, view};

/// How many missing or damaged files are reported by name. The rest are only counted.
const MAX_NAMED_FILES: usize = 20;

fn repairable(what: String, rows: u64, mend: String) -> Fault {
    let mut fault = Fault::new(what, mend);
    (fault.rows, fault.is_repairable) = (rows, true);
    fault
}

struct Findings<'a> {
    survey: &'a Survey,
    plan: &'a Plan,
    /// The words with which a mend starts.
    repair: String,
}

impl Findings<'_> {
    fn manifests(&self) -> Vec<Fault> {
        let Self { survey, repair, .. } = self;
        let rebuilt = survey.rebuilt.keys().map(|number| (*number, "rebuilds it"));
        let lost = survey.lost.iter().map(|lost| match lost.effect {
            _ if !survey.gaps.is_empty() => (lost.number, "loses all that was written since a much older version"),
            Effect::Kept => (lost.number, "sets it aside and loses no row"),
            _ => (lost.number, "goes on without that commit"),
        });
        let fault = |(number, outcome): (u64, &str)| {
            let stored =
                survey.history.find(number).or(survey.history.detached().iter().find(|it| it.number == number));
            let wrong = stored.map_or("is missing".to_owned(), |version| {
                format!("{} is empty, cut short or corrupt", survey.store.relative(&version.file.location))
            });
            let what = format!("a version cannot be read: the manifest {wrong} (version {number})");
            match &survey.head {
                None => Fault::new(what, "put a manifest back from a backup"),
                // With its newest manifest torn, a table does not open at all.
                Some(head) => {
                    let rows = if number == survey.history.newest().number { head.rows() } else { 0 };
                    repairable(what, rows, format!("{repair}, which {outcome}"))
                }
            }
        };
        rebuilt.chain(lost).collect::<BTreeMap<_, _>>().into_iter().rev().map(fault).collect()
    }

    /// The fault of a damaged file, after the newest version that needs it.
    fn file(&self, what: &str, file: &Named) -> (u64, Fault) {
        let Self { survey, plan, repair } = self;
        let mut versions = RoaringTreemap::new();
        survey.inventory.versions_of(file).for_each(|run| _ = versions.insert_range(run));
        let newest = versions.max().unwrap_or_default();
        let Some(head) = survey.head.as_ref().filter(|head| versions.contains(head.manifest.version)) else {
            let tags = plan.tags.iter().filter_map(|tag| Some((&tag.name, tag.version?)));
            let pin =
                tags.chain(plan.pins.iter().map(|pin| (&pin.name, pin.version))).find(|(_, at)| versions.contains(*at));
            let user = pin.map_or(format!("the old version {newest}"), |(name, _)| format!("`{name}`"));
            let what = format!("{what}, and {user} needs it");
            return (
                newest,
                match plan.kept.is_disjoint(&versions) {
                    true => repairable(
                        what,
                        0,
                        format!(
                            "{repair}, which mends or retires the old versions; after an interrupted sweep or purge, run that again instead"
                        ),
                    ),
                    false => Fault::new(
                        what,
                        "put the file back from a backup, or end the hold, the branch or the clone and then repair",
                    ),
                },
            );
        };
        let stored = file.fragments.iter().map(|at| &survey.inventory.fragments[*at]);
        let current: Vec<_> = stored
            .filter(|it| it.versions.runs().any(|run| run.contains(&head.manifest.version)))
            .map(|it| &it.fragment)
            .collect();
        let harmed: u64 = current.iter().map(|fragment| plan.rows_harmed_in(fragment)).sum();
        let rows = match file.kind {
            Kind::Index(id) | Kind::Segment { id, .. } => {
                let covered = survey.inventory.segments[&id].0.fragment_bitmap.as_ref();
                let is_covered = |id: u64| covered.is_none_or(|covered| covered.contains(id as u32));
                head.manifest.fragments.iter().filter(|fragment| is_covered(fragment.id)).map(live_rows).sum()
            }
            Kind::Blob if harmed > 0 => harmed,
            _ => current.into_iter().map(live_rows).sum(),
        };
        let mend = match harmed {
            0 => format!("{repair}, which loses no row"),
            _ => format!(
                "put the file back from a backup, or {repair}, which cannot make {harmed} of those rows whole again"
            ),
        };
        (newest, repairable(format!("{what}, and the current version needs it"), rows, mend))
    }

    fn refs(&self) -> Vec<Fault> {
        let Self { survey, plan, repair } = self;
        let is_gone = |number| survey.history.find(number).is_none() && number < survey.history.newest().number;
        let gone = |name: &str, number| format!("`{name}` points at version {number}, which is gone");
        let tags = plan.tags.iter().filter_map(|tag| match tag.version {
            None => Some(format!("the file of the tag `{}` is empty, cut short or corrupt", tag.name)),
            Some(number) => is_gone(number).then(|| gone(&tag.name, number)),
        });
        let pins = plan.pins.iter().filter(|pin| is_gone(pin.version));
        let pins = pins.map(|pin| Fault::new(gone(&pin.name, pin.version), "delete that branch or clone"));
        tags.map(|what| repairable(what, 0, format!("{repair}, which removes a tag or renews a hold")))
            .chain(pins)
            .collect()
    }
}

impl LanceTable {
    pub(crate) async fn try_inspect(&mut self, is_deep: bool) -> AttemptResult<Inspection> {
        let (survey, damage, plan) = self.diagnose(is_deep).await?;
        let repair = format!("run `lake repair {}{}`", self.store.name(), if is_deep { " --deep" } else { "" });
        let (findings, mut inspection) = (Findings { survey: &survey, plan: &plan, repair }, Inspection::default());
        let mut files: Vec<_> = damage
            .files
            .iter()
            .map(|((place, path), what)| findings.file(what, &survey.inventory.files[place][path]))
            .collect();
        files.sort_by_key(|(newest, fault)| std::cmp::Reverse((*newest, fault.rows)));
        let mut faults: Vec<_> =
            findings.manifests().into_iter().chain(files.into_iter().map(|(_, fault)| fault)).collect();
        if faults.len() > MAX_NAMED_FILES {
            let rest = faults.split_off(MAX_NAMED_FILES);
            let what = format!("{} more files are missing or damaged", rest.len());
            let mut more = Fault::new(what, format!("{} with --dry-run to see what becomes of them", findings.repair));
            (more.rows, more.is_repairable) =
                (rest.iter().map(|fault| fault.rows).sum(), rest.iter().all(|fault| fault.is_repairable));
            faults.push(more);
        }
        inspection
            .faults
            .extend(damage.unreachable.iter().map(|what| Fault::new(what, "give lake access to it, or mount it")));
        inspection.faults.extend(faults.into_iter().chain(findings.refs()));

        inspection.faults.extend(self.branch_faults(&survey).await?);
        if let Some(records) =
            self.store.records.as_ref().filter(|_| survey.rebuilt.is_empty() && survey.lost.is_empty())
        {
            inspection.faults.extend(records.faults(&self.store).await?);
        }
        let named = survey.inventory.files.values().flat_map(BTreeMap::values);
        inspection.files =
            named.filter(|file| !matches!(file.kind, Kind::Segment { .. } | Kind::Transaction)).count() as u64;
        (inspection.snapshots, inspection.orphans) = (survey.history.versions().len() as u64, survey.orphans);
        Ok(inspection)
    }

    pub(super) async fn branch_faults(&self, survey: &Survey) -> AttemptResult<Vec<Fault>> {
        let mut faults = Vec::new();
        let has_branches =
            survey.ref_files.iter().any(|file| self.store.relative(&file.location).starts_with("_refs/branches/"));
        if let Some(head) = survey.head.as_ref().filter(|_| has_branches) {
            let dataset = view(&self.store, &head.manifest, &[]).await?;
            for branch in dataset.branches().list().await?.into_keys() {
                let wrong = Box::pin(self.check_branch(&dataset, &branch)).await;
                let wrong = wrong.unwrap_or_else(|failure| vec![failure.into_error(self.store.name()).to_string()]);
                let fault = |what| {
                    Fault::new(
                        format!("on the branch `{branch}`, {what}"),
                        "put the file back from a backup, or delete the branch",
                    )
                };
                faults.extend(wrong.iter().take(MAX_NAMED_FILES).map(fault));
            }
        }
        Ok(faults)
    }

    /// Describes what is wrong with the files of a branch's newest version. The branch's older versions are not checked.
    async fn check_branch(&self, main: &Dataset, branch: &str) -> AttemptResult<Vec<String>> {
        let (dataset, mut inventory) =
            (Arc::new(main.checkout_version((Some(branch), None)).await?), Inventory::default());
        let (store, indices) = (
            self.store.open_other(&format!("{}/tree/{branch}", self.store.uri)).await?,
            stored_indices(&dataset).await?,
        );
        let mut manifest = dataset.manifest().clone();
        // A repair cannot mend a branch, and the branch opens without this file.
        manifest.transaction_file = None;
        inventory.add_decoded(&store, Some(dataset), (&manifest, &indices)).await?;
        let damage = Damage::of(&store, &inventory, &BTreeMap::new()).await?;
        Ok(damage.files.into_values().chain(damage.unreachable).collect())
    }
}
