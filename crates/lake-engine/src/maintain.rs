use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;

use crate::executor::{Cleanup, Executor, Steps};
use crate::{
    FactsOptions, Fate, Merger, Notice, Provenance, Result, Table, Timestamp, Work, facts_in_groups, wall_clock,
};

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
    /// The engine's own [options](Table::set_option), by name.
    pub engine_options: BTreeMap<String, String>,
    /// Removes no snapshot if [sweeps visit the table](crate::Facts::is_swept), since their grace period may be longer.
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
    /// The table's [warnings](crate::Facts::warnings).
    pub warnings: Vec<String>,
    /// The same warnings, each with its kind.
    pub notices: Vec<Notice>,
}

impl Notice {
    /// Says that maintenance leaves a held table alone.
    #[doc(hidden)]
    pub fn held_and_left_alone() -> Self {
        Self::new(Self::HELD, "the table is on hold, so it was left alone; `lake hold release` ends that")
    }

    /// Says that work which would write this many bytes was not started.
    #[doc(hidden)]
    pub fn disk_nearly_full(bytes: u64) -> Self {
        let message = format!(
            "{} of rewriting or moving waits, because it would leave the disk nearly full. It goes on once there is room",
            ByteSize::b(bytes).display().si()
        );
        Self::new(Self::DISK_NEARLY_FULL, message)
    }

    /// Says that maintenance removes no snapshot of a table that sweeps visit.
    #[doc(hidden)]
    pub fn cleanup_left_to_sweeps() -> Self {
        let message = "sweeps visit this table, so its cleanup is left to them and to their grace period. If they no \
                       longer do, delete the table's file _refs/lake/swept";
        Self::new(Self::CLEANUP_LEFT_TO_SWEEPS, message)
    }
}

pub(crate) async fn run(table: &mut dyn Table, options: &MaintainOptions) -> Result<MaintainReport> {
    options.engine_options.iter().try_for_each(|(name, value)| table.set_option(name, value))?;
    let mut facts =
        facts_in_groups(table, &FactsOptions { usage: options.dry_run, room: true, ..FactsOptions::default() }, true)
            .await?;
    if let Some(reason) = facts.is_held().then(Notice::held_and_left_alone).or(facts.change_blocker.take()) {
        let (warnings, notices) = (vec![reason.message.clone()], vec![reason]);
        return Ok(MaintainReport { warnings, notices, ..MaintainReport::default() });
    }
    let now = wall_clock();
    let mut merger = Merger::new(facts.room);
    merger.merge(&facts.parts);
    let (deferred_bytes, batches) = (merger.deferred_bytes(), merger.into_batches());
    let commits = batches.iter().map(|batch| batch.snapshots).sum();
    let rewritten = batches.iter().map(|batch| batch.bytes()).sum();
    let parts = batches.iter().map(|batch| batch.parts()).sum();
    let cleans_up = !(options.leaves_cleanup_to_sweeps && facts.is_swept);
    let (fates, mut work) =
        if cleans_up { facts.forecast_cleanup(commits, rewritten, options.grace, now) } else { Default::default() };
    let removed = fates.iter().filter(|(_, fate)| *fate == Fate::Removed);
    let last_removed_superseded_at = removed.filter_map(|(snapshot, _)| snapshot.superseded_at).max();

    if options.dry_run {
        (work.parts_compacted, work.bytes_written) = (parts, rewritten);
    } else {
        let provenance = Provenance::new(format!("maintain-{}", now.format("%Y%m%dT%H%M%SZ")), None);
        let clean_up = cleans_up.then_some(Cleanup { grace: options.grace, erase: false });
        let steps = Steps { compact: &batches, clean_up, ..Steps::default() };
        work = Executor { provenance, ..Executor::default() }.run(table, &steps).await.into_result()?;
        if work.parts_compacted < parts {
            // The compaction may have found why some parts must stay as they are.
            facts = table.facts(&FactsOptions::default()).await?;
        }
    }
    work.bytes_awaiting_room += deferred_bytes;
    if work.bytes_awaiting_room > 0 {
        facts.add_notice(Notice::disk_nearly_full(work.bytes_awaiting_room));
    }
    if !cleans_up {
        facts.add_notice(Notice::cleanup_left_to_sweeps());
    }
    Ok(MaintainReport { work, last_removed_superseded_at, notices: facts.notices(), warnings: facts.warnings })
}
