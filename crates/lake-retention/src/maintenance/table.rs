//! Watches one table: looks whether it has changed, and if so reads its facts, makes a plan and runs the steps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lake_engine::executor::{Cleanup, Executor, OnFailure, Outcome, Steps};
use lake_engine::{Batch, Cache, Error, Facts, Fate, Part, PartId, Table, Timestamp, wall_clock};

use super::Watcher;
use super::event::Event;
use super::gate::WatchGate;
use super::pace::{Activity, Allowance, CleanupTimer, Intervals};
use super::source::Watched;
use crate::Result;
use crate::datasets::row_rules::configure;
use crate::notices::Notice;
use crate::plan::rules::Rules;
use crate::plan::upkeep::{Situation, Upkeep, upkeep};
use crate::retention::provenance_of;
use crate::sweep::report::WorkReport;

/// When a quiet table whose work lacked an allowance is read again.
const WORK_WAITS: Duration = Duration::from_secs(10 * 60);
/// How long a table is left to the sweep or the server that has its lease.
const OTHERS_TURN: Duration = Duration::from_secs(5);
/// How long an index that gained no row is left alone. It has too few rows to be trained.
const UNTRAINED_WAITS: Duration = Duration::from_secs(60);
/// After a refresh has lost to the writers, the next waits this many times as long as it took, or until they pause.
const LOST_REFRESH_FACTOR: u32 = 4;
/// An engine may repeat a rewrite that loses a race, so a lost one counts this many times.
const LOST_RACE_FACTOR: u64 = 4;

/// What a watcher remembers of a table. It only saves work and paces it: no safety rests on it.
pub(super) struct TableWatch {
    /// The table stays open while it is busy. Otherwise only its cache is kept.
    open: Option<Box<dyn Table>>,
    cache: Option<Cache>,
    settings: Option<Arc<Watched>>,
    change_mark: Option<String>,
    /// The id and the serial number of the current snapshot, and each part's deleted rows, at the last visit.
    snapshot: Option<(String, Option<u64>)>,
    deleted_rows: HashMap<PartId, u64>,
    activity: Activity,
    tidying: Allowance,
    refreshing: Allowance,
    unindexed_since: Option<Instant>,
    refresh_rests_until: Instant,
    refresh_yields_until: Instant,
    /// When to read the table again even if it has not changed.
    revisit_at: Option<Instant>,
    cleanup: CleanupTimer,
    may_clean_up: bool,
    /// The notices that have been logged, by their messages.
    said: HashSet<String>,
}

fn unindexed_bytes(facts: &Facts) -> u64 {
    facts.total(|part| part.bytes_of(part.unindexed_rows))
}

/// How long until a cleanup has work, if it will have any without another commit.
fn cleanup_due_in(facts: &Facts, grace: Duration) -> Option<Duration> {
    let now = wall_clock();
    let removed_at = |fate| match fate {
        Fate::Removed => Some(now),
        Fate::Grace(until) => Some(until),
        _ => None,
    };
    let times = Fate::of(&facts.snapshots, grace, now).into_iter().filter_map(removed_at);
    let first = times.chain(facts.leftovers_due).chain(facts.unreconciled.then_some(now)).min()?;
    Some((first - now).to_std().unwrap_or_default())
}

impl TableWatch {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            open: None,
            cache: None,
            settings: None,
            change_mark: None,
            snapshot: None,
            deleted_rows: HashMap::new(),
            activity: Activity::new(now),
            tidying: Allowance::new(now),
            refreshing: Allowance::new(now),
            unindexed_since: None,
            refresh_rests_until: now,
            refresh_yields_until: now,
            revisit_at: None,
            cleanup: CleanupTimer::new(now),
            may_clean_up: true,
            said: HashSet::new(),
        }
    }

    /// Does what the table calls for, and returns when to look again. An idle table costs one request.
    pub(super) async fn look(
        &mut self,
        watcher: &Arc<Watcher>,
        watched: &Arc<Watched>,
        intervals: Intervals,
    ) -> Result<Instant> {
        if self.settings.replace(watched.clone()).is_some_and(|old| !old.has_the_settings_of(watched)) {
            self.close();
            self.cleanup = CleanupTimer::new(Instant::now());
        }
        let mark = watcher.engine.change_mark(&watched.location).await?;
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        let is_cleanup_due = is_due(self.cleanup.next());
        let has_changed = self.change_mark.take().is_none_or(|old| Some(old) != mark);
        if (has_changed || is_due(self.revisit_at) || is_cleanup_due)
            && !self.visit(watcher, watched, is_cleanup_due, false).await?
        {
            return Ok(Instant::now() + intervals.shortest.max(OTHERS_TURN));
        }
        self.change_mark = mark;

        let now = Instant::now();
        if self.activity.quiet_at() <= now {
            self.close();
        }
        let times = [self.revisit_at, self.cleanup.next()].into_iter().flatten();
        Ok(times.fold(self.activity.next_look(now, intervals), Instant::min).max(now + intervals.shortest))
    }

    /// Visits the table as if its writers had paused, and then cleans up.
    pub(super) async fn catch_up(&mut self, watcher: &Arc<Watcher>, watched: &Arc<Watched>) -> Result<()> {
        for is_cleanup_due in [false, false, true] {
            self.visit(watcher, watched, is_cleanup_due, true).await?;
        }
        Ok(())
    }

    fn close(&mut self) {
        if let Some(table) = self.open.take() {
            (self.cache, self.deleted_rows) = (table.cache(), HashMap::new());
        }
    }

    async fn open(&mut self, watcher: &Watcher, watched: &Watched) -> Result<Box<dyn Table>> {
        if let Some(table) = self.open.take() {
            return Ok(table);
        }
        if let (None, Some((retention, _)), Some(dataset)) = (&self.cache, &watcher.catalog, &watched.dataset) {
            self.cache = retention.catalog.view().await?.cache(&dataset.id).await?.map(Cache::new);
        }
        let mut table = watcher.engine.open(&watched.location, self.cache.take()).await?;
        match &watched.dataset {
            Some(dataset) => configure(table.as_mut(), dataset)?,
            None => watched.engine_options.iter().try_for_each(|(name, value)| table.set_option(name, value))?,
        }
        Ok(table)
    }

    /// Returns false if the gate or a hold stopped the steps.
    async fn visit(
        &mut self,
        watcher: &Arc<Watcher>,
        watched: &Arc<Watched>,
        is_cleanup_due: bool,
        is_quiet: bool,
    ) -> Result<bool> {
        let gate = Arc::new(WatchGate { watcher: watcher.clone(), watched: watched.clone() });
        let mut table = self.open(watcher, watched).await?;
        let visited = self.work_on(table.as_mut(), gate, is_cleanup_due, is_quiet).await;
        self.open = Some(table);
        // After a cleanup, the open table holds a listing of all its files.
        if visited.is_err() || is_cleanup_due {
            self.close();
        }
        visited
    }

    async fn work_on(
        &mut self,
        table: &mut dyn Table,
        gate: Arc<WatchGate>,
        is_cleanup_due: bool,
        is_quiet: bool,
    ) -> Result<bool> {
        let (WatchGate { watcher, watched }, started) = (&*gate, Instant::now());
        let rules = watched.rules(watcher.now.unwrap_or_else(wall_clock))?;
        let mut options = rules.facts_options();
        // Only the parts' ranges of time are needed. A real cutoff would make each visit read the parts that straddle it.
        options.expiry.iter_mut().for_each(|expiry| expiry.cutoff = Timestamp::UNIX_EPOCH);
        let has_history = is_cleanup_due && self.may_clean_up;
        let facts = if has_history { table.facts(&options).await? } else { table.current_facts(&options).await? };

        self.may_clean_up = watched.may_clean_up(&facts, &rules);
        self.say_notices(watcher, watched, &facts);
        let mut situation = self.observe(&facts, &rules);
        situation.is_quiet |= is_quiet;
        let is_left_alone = watched.dataset.is_none() && facts.is_held();
        let mut plan = if is_left_alone { Upkeep::default() } else { upkeep(&facts, &rules, &situation) };
        // Reading the history takes a while, so a plan from those facts would lose to a busy writer. The next look makes one.
        let is_put_off = has_history && (plan.refresh_indices || !plan.compact.is_empty());
        if is_put_off {
            plan = Upkeep::default();
        }
        let due_in = if has_history && self.may_clean_up { cleanup_due_in(&facts, rules.grace) } else { None };
        let steps = Steps {
            compact: &plan.compact,
            refresh_indices: plan.refresh_indices,
            clean_up: (due_in == Some(Duration::ZERO)).then_some(Cleanup { grace: rules.grace, erase: false }),
            ..Steps::default()
        };
        let Outcome { work, failure, stopped, .. } = run(table, &steps, &gate).await;
        if !WorkReport::from(work).is_idle() {
            (watcher.log)(&watched.name, Event::Worked(work));
        }
        let has_conflicted = matches!(failure, Some(Error::Conflict { .. }));
        match (failure, stopped) {
            // The writer comes first. What lost to it is planned again from the next facts.
            (Some(Error::Conflict { .. }) | None, None) => {}
            (Some(failure), _) => return Err(failure.into()),
            (None, Some(_)) => return Ok(false),
        }

        let now = Instant::now();
        let rewritten: u64 = plan.compact.iter().map(Batch::bytes).sum();
        if plan.is_tidying {
            let has_lost = work.parts_compacted < plan.compact.iter().map(Batch::parts).sum();
            self.tidying.spend(work.bytes_written.max(if has_lost { LOST_RACE_FACTOR * rewritten } else { 0 }), 0);
        }
        if plan.refresh_indices {
            self.refreshing.spend(work.bytes_written.saturating_sub(rewritten), unindexed_bytes(&facts));
            match (work.rows_indexed, has_conflicted) {
                (0, true) => self.refresh_yields_until = now + LOST_REFRESH_FACTOR * (now - started),
                (0, false) => (self.refresh_rests_until, self.unindexed_since) = (now + UNTRAINED_WAITS, None),
                _ => self.unindexed_since = None,
            }
        }
        let again_at = if situation.is_quiet { now + WORK_WAITS } else { self.activity.quiet_at() };
        self.revisit_at = if is_put_off { Some(now) } else { plan.has_more.then_some(again_at) };
        if is_cleanup_due && (has_history || !self.may_clean_up) {
            // A hold can end without a commit, so a table that may not be cleaned up is asked again.
            let due_in = if self.may_clean_up { due_in } else { Some(OTHERS_TURN) };
            self.cleanup.note_attempt(due_in, rules.grace, started, now);
        }
        Ok(true)
    }

    /// Compares the facts with those of the last visit.
    fn observe(&mut self, facts: &Facts, rules: &Rules) -> Situation {
        let (now, current) = (Instant::now(), facts.snapshots.last().map(|last| (last.id.clone(), last.serial)));
        let commits = match (std::mem::replace(&mut self.snapshot, current), &self.snapshot) {
            (Some(old), Some(new)) if old != *new => {
                new.1.zip(old.1).map_or(1, |(new, old)| new.saturating_sub(old).max(1))
            }
            _ => 0,
        };
        if commits > 0 {
            self.activity.note(commits, now);
            self.cleanup.note_commit(rules.grace, now);
        }
        for allowance in [&mut self.tidying, &mut self.refreshing] {
            allowance.top_up(commits, facts.total(|part| part.bytes), now);
        }
        let is_unindexed = facts.parts.iter().any(|part| part.unindexed_rows > 0);
        self.unindexed_since = is_unindexed.then(|| self.unindexed_since.unwrap_or(now));

        let is_changing = |part: &&Part| self.deleted_rows.get(&part.id).is_some_and(|old| *old != part.deleted_rows);
        let changing = facts.parts.iter().filter(is_changing).map(|part| part.id).collect();
        self.deleted_rows = facts.parts.iter().map(|part| (part.id, part.deleted_rows)).collect();
        let is_quiet = self.activity.quiet_at() <= now;
        let is_resting = now < self.refresh_rests_until || now < self.refresh_yields_until && !is_quiet;
        Situation {
            is_quiet,
            changing,
            may_tidy: self.tidying.allows(0),
            may_refresh: !is_resting && self.refreshing.allows(unindexed_bytes(facts)),
            unindexed_for: self.unindexed_since.map_or(Duration::ZERO, |since| now - since),
        }
    }

    /// A dataset's other notices are in the reports of its sweeps.
    fn say_notices(&mut self, watcher: &Watcher, watched: &Watched, facts: &Facts) {
        let mut notices = Vec::from_iter(facts.unattended_blocker.clone().map(Notice::from));
        if watched.dataset.is_none() {
            notices.extend(facts.notices().into_iter().map(Notice::from));
            notices.extend(facts.is_held().then(lake_engine::Notice::held_and_left_alone).map(Notice::from));
            notices.extend(facts.is_swept.then(lake_engine::Notice::cleanup_left_to_sweeps).map(Notice::from));
        }
        for notice in notices.into_iter().filter(|notice| self.said.insert(notice.message.clone())) {
            (watcher.log)(&watched.name, Event::Notice(notice));
        }
    }
}

async fn run(table: &mut dyn Table, steps: &Steps<'_>, gate: &Arc<WatchGate>) -> Outcome {
    let (provenance, on_failure) = (provenance_of("maintain"), OnFailure::Continue);
    let executor = Executor { provenance, on_failure, gate: Some(gate.clone()), observer: None };
    tokio::select! {
        outcome = executor.run(table, steps) => outcome,
        never = gate.keep_renewing() => match never {},
    }
}
