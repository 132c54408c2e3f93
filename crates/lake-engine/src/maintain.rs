use std::collections::BTreeMap;
use std::time::Duration;

use crate::internal::executor::Executor;
use crate::internal::maintenance::{Occasion, Pass, Situation, Subject, facts_in_groups};
use crate::internal::notices::disk_nearly_full;
use crate::{FactsOptions, Fate, Notice, Provenance, Result, Table, Timestamp, Work, wall_clock};

/// How [`TableEngine::maintain`](crate::TableEngine::maintain) runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MaintainOptions {
    /// Keeps each snapshot that was superseded less than this long ago.
    ///
    /// The default is zero, which is safe only if no other program has the table open.
    pub grace: Duration,
    /// Reports what would be done, and writes nothing.
    pub dry_run: bool,
    /// The engine's own [options](crate::OpenOptions::engine_options), by name.
    pub engine_options: BTreeMap<String, String>,
    /// Removes no snapshot if [sweeps visit the table](crate::Facts::sweep_mark), since their grace period may be longer.
    pub leaves_cleanup_to_sweeps: bool,
}

/// What [`TableEngine::maintain`](crate::TableEngine::maintain) did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MaintainReport {
    /// The work of all steps. A dry run estimates the bytes.
    pub work: Work,
    /// When the newest of the removed snapshots was superseded. A recent time suggests that the table is in use.
    pub last_removed_superseded_at: Option<Timestamp>,
    /// What the table's operator should know.
    pub notices: Vec<Notice>,
}

/// One pass of maintenance, as an operator asks for it.
pub async fn run(table: &mut dyn Table, options: &MaintainOptions) -> Result<MaintainReport> {
    let subject = Subject::Table { leaves_cleanup_to_sweeps: options.leaves_cleanup_to_sweeps };
    let wanted = FactsOptions { usage: options.dry_run, room: true, ..FactsOptions::default() };
    let mut facts = facts_in_groups(table, &wanted, true).await?;
    if let Some(reason) = subject.is_left_alone(&facts) {
        return Ok(MaintainReport { notices: vec![reason], ..MaintainReport::default() });
    }
    let situation = Situation { occasion: Occasion::Request, ..Situation::default() };
    let (pass, now) = (Pass::plan(&facts, subject, &situation, &|merger, parts| merger.merge(parts)), wall_clock());
    let clean_up = subject.may_clean_up(&facts).then_some(options.grace);
    let commits = pass.compact.iter().map(|batch| batch.snapshots).sum();
    let (fates, mut work) =
        clean_up.map(|grace| facts.forecast_cleanup(commits, pass.bytes(), grace, now)).unwrap_or_default();
    let removed = fates.iter().filter(|(_, fate)| *fate == Fate::Removed);
    let last_removed_superseded_at = removed.filter_map(|(snapshot, _)| snapshot.superseded_at).max();

    if options.dry_run {
        (work.parts_compacted, work.bytes_written) = (pass.parts(), pass.bytes());
    } else {
        let provenance = Provenance::new(format!("maintain-{}", now.format("%Y%m%dT%H%M%SZ")), None);
        work = Executor { provenance, ..Executor::default() }.run(table, &pass.steps(clean_up)).await.into_result()?;
        if work.parts_compacted < pass.parts() {
            // The compaction may have found why some parts must stay as they are.
            facts = table.facts(&FactsOptions::default()).await?;
        }
    }
    work.bytes_awaiting_room += pass.bytes_awaiting_room;
    let mut notices = subject.notices(&facts);
    notices.extend((work.bytes_awaiting_room > 0).then(|| disk_nearly_full(work.bytes_awaiting_room)));
    Ok(MaintainReport { work, last_removed_superseded_at, notices })
}
