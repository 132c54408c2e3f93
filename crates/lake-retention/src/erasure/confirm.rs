//! Decides from the table whether scrubbed rows are gone from every file.

use lake_catalog::ErasureStep;
use lake_engine::{Facts, Selector, Table, Traces};

use super::blockers::Blockers;
use super::entries::Erasures;
use super::or_without_history;
use super::scrub::still_stands;
use crate::Result;
use crate::notices::Notice;
use crate::plan::erasure::snapshots_when_erasing;
use crate::plan::rules::Rules;

// The sentences of a receipt.
const NO_OLDER_VERSION: &str = "no version from before the scrub is left";
const NOT_RESTORED: &str = "no later version has the data or an index from before the scrub";
pub(super) const NO_OTHER_FILE: &str =
    "no other file in either tier could hold the rows, such as an orphan, a branch or a write-ahead log";

pub(super) fn searched(selector: &Selector) -> String {
    format!("no live or deleted row has one of the values in the column `{}`", selector.column())
}

/// What keeps the versions from before the scrub that made version `scrub`. Later scrubs do not delay it.
pub(crate) fn older_versions(scrub: Option<u64>, facts: &Facts, rules: &Rules) -> Blockers {
    let mut snapshots = snapshots_when_erasing(facts, false);
    snapshots.iter_mut().for_each(|snapshot| snapshot.has_remains &= scrub.is_none() || snapshot.serial < scrub);
    let mut blockers = Blockers::in_snapshots(&snapshots, rules.grace);
    let left = snapshots.iter().filter(|snapshot| snapshot.has_remains).count() as u64;
    if left > 0 && blockers.is_empty() {
        blockers.transient = Some(Notice::versions_not_removed(left));
    }
    blockers
}

/// What could hold deleted rows, apart from the table's versions.
pub(super) async fn other_places(table: &mut dyn Table, facts: &Facts) -> lake_engine::Result<Vec<Notice>> {
    let abandoned =
        facts.notices().into_iter().filter(|notice| notice.kind == lake_engine::Notice::ABANDONED_COLD_FILES);
    let places = table.remains().await?.into_iter().chain(abandoned.map(|notice| notice.message));
    Ok(places.map(Notice::remains).chain(facts.unread_parts.as_deref().map(Notice::cold_tier_unreadable)).collect())
}

impl Erasures<'_> {
    /// Reads the table, normally after an erasing cleanup, and finishes each scrubbed request that nothing blocks.
    /// Returns their ids.
    pub(crate) async fn confirm(&mut self, table: &mut dyn Table, rules: &Rules) -> Result<Vec<u64>> {
        if !self.requested().cleanup {
            return Ok(Vec::new());
        }
        let facts = table.facts(&rules.facts_options()).await?;
        let remains = other_places(table, &facts).await?;
        // Many requests share a scrub, and each check may read every version.
        let mut last_checked = None;
        for entry in self.ready_for(ErasureStep::CleanUp) {
            let scrub = entry.ledger.progress.scrub;
            entry.blockers = older_versions(scrub, &facts, rules);
            entry.blockers.lasting.extend(remains.iter().cloned());
            let has_lasted = match (scrub.filter(|_| entry.blockers.is_empty()), last_checked) {
                (None, _) => true,
                (Some(scrub), Some((checked, has_lasted))) if checked == scrub => has_lasted,
                (Some(scrub), _) => {
                    last_checked.insert((scrub, or_without_history(table.scrub_has_lasted(scrub).await, true)?)).1
                }
            };
            if !has_lasted || !still_stands(scrub, &facts) {
                entry.blockers = Blockers { transient: Some(Notice::scrub_undone()), ..Blockers::default() };
                entry.scrub_again(table).await?;
            }
        }

        self.block_by_row_holds();
        let selectors: Vec<_> =
            self.ready_for(ErasureStep::CleanUp).filter_map(|entry| entry.selector.clone()).collect();
        let mut traces = if selectors.is_empty() { Vec::new() } else { table.traces(&selectors).await? }.into_iter();
        let mut done = Vec::new();
        for entry in self.ready_for(ErasureStep::CleanUp) {
            if entry.selector.is_some() && traces.next().is_none_or(|traces| traces == Traces::Found) {
                entry.blockers.transient = Some(Notice::written_again());
                entry.scrub_again(table).await?;
                continue;
            }
            let checked = [NO_OLDER_VERSION, NOT_RESTORED, NO_OTHER_FILE].map(str::to_owned);
            entry.finish(checked.into_iter().chain(entry.selector.as_ref().map(searched)).collect());
            done.push(entry.ledger.erasure);
        }
        Ok(done)
    }
}
