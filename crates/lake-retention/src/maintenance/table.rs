//! Watches one table: looks whether it has changed, and if so reads its facts, makes a plan and runs the steps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use lake_engine::executor::{Cleanup, Executor, OnFailure, Outcome, Steps};
use lake_engine::{
    Batch, Cache, Error, Facts, Fate, Notice, Part, PartId, Table, Timestamp, Timing, Work, facts_in_groups, wall_clock,
};

use super::Watcher;
use super::event::Event;
use super::gate::WatchGate;
use super::pace::{Activity, Allowance, CleanupTimer, Intervals};
use super::source::Watched;
use super::turns::Turn;
use super::window::{Window, Writers};
use crate::Result;
use crate::datasets::row_rules::configure;
use crate::plan::rules::Rules;
use crate::plan::upkeep::{Situation, Upkeep, upkeep};
use crate::retention::provenance_of;
use crate::sweep::report::WorkReport;

/// When an idle table whose work had to wait is read again.
const WORK_WAITS: Duration = Duration::from_secs(10 * 60);
/// How long a table is left to the sweep or the server that has its lease.
const OTHERS_TURN: Duration = Duration::from_secs(5);
/// How long an index that gained no row is left alone. It has too few rows to be trained.
const UNTRAINED_WAITS: Duration = Duration::from_secs(60);
/// After a refresh has lost to the writers, the next waits this many times as long as it took.
const LOST_REFRESH_FACTOR: u32 = 4;
/// An engine may repeat a rewrite that loses a race, so a lost one counts this many times.
const LOST_RACE_FACTOR: u64 = 4;

/// An uncommitted file that has not been written to for this long was left by a writer that has died.
const LONGEST_WRITE: TimeDelta = TimeDelta::days(1);

/// One reading of a table, and the work that follows from it.
#[derive(Clone, Copy)]
struct Visit<'a> {
    watcher: &'a Arc<Watcher>,
    watched: &'a Arc<Watched>,
    turn: &'a Arc<Turn>,
    is_cleanup_due: bool,
    takes_it_as_idle: bool,
}

/// What a watcher remembers of a table. It only saves work and paces it: no safety rests on it.
pub(super) struct TableWatch {
    /// The table stays open while it is busy. Otherwise only its cache is kept.
    open: Option<Box<dyn Table>>,
    cache: Option<Cache>,
    settings: Option<Arc<Watched>>,
    change_mark: Option<String>,
    /// The id, serial number and time of the current snapshot, and each part's deleted rows, at the last visit.
    snapshot: Option<(String, Option<u64>, Option<Timestamp>)>,
    deleted_rows: HashMap<PartId, u64>,
    /// The commits of that visit.
    own_commits: u64,
    activity: Activity,
    writers: Option<Writers>,
    tidying: Allowance,
    refreshing: Allowance,
    unindexed_since: Option<Instant>,
    refresh_rests_until: Instant,
    /// When to read the table again even if it has not changed.
    revisit_at: Option<Instant>,
    cleanup: CleanupTimer,
    may_clean_up: bool,
    /// The notices that have been logged, by their messages.
    said: HashSet<String>,
    awaits_room: bool,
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
            own_commits: 0,
            activity: Activity::new(now),
            writers: None,
            tidying: Allowance::new(now),
            refreshing: Allowance::new(now),
            unindexed_since: None,
            refresh_rests_until: now,
            revisit_at: None,
            cleanup: CleanupTimer::new(now),
            may_clean_up: true,
            said: HashSet::new(),
            awaits_room: false,
        }
    }

    /// Does what the table calls for, and returns when to look again. An idle table costs one request.
    pub(super) async fn look(
        &mut self,
        watcher: &Arc<Watcher>,
        watched: &Arc<Watched>,
        turn: &Arc<Turn>,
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
            && !self.visit(Visit { watcher, watched, turn, is_cleanup_due, takes_it_as_idle: false }).await?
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

    /// Visits the table as if it were idle, and then cleans up.
    pub(super) async fn catch_up(&mut self, watcher: &Arc<Watcher>, watched: &Arc<Watched>) -> Result<()> {
        let turn = &watcher.turns.next().await;
        for is_cleanup_due in [false, false, true] {
            self.visit(Visit { watcher, watched, turn, is_cleanup_due, takes_it_as_idle: true }).await?;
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
    async fn visit(&mut self, visit: Visit<'_>) -> Result<bool> {
        let mut table = self.open(visit.watcher, visit.watched).await?;
        let visited = self.work_on(table.as_mut(), visit).await;
        self.open = Some(table);
        // After a cleanup, the open table holds a listing of all its files.
        if visited.is_err() || visit.is_cleanup_due {
            self.close();
        }
        visited
    }

    async fn work_on(&mut self, table: &mut dyn Table, visit: Visit<'_>) -> Result<bool> {
        let (Visit { watcher, watched, turn, is_cleanup_due, .. }, started) = (visit, Instant::now());
        let rules = watched.rules(watcher.now.unwrap_or_else(wall_clock))?;
        let has_history = is_cleanup_due && self.may_clean_up;
        let facts = facts_in_groups(table, &rules.facts_options(), has_history).await?;
        self.may_clean_up = watched.may_clean_up(&facts, &rules);
        self.say_notices(visit, &facts);

        let (window, situation) = self.observe(&facts, &rules, visit.takes_it_as_idle);
        let is_left_alone = watched.dataset.is_none() && facts.is_held() || facts.change_blocker.is_some();
        let mut plan = if is_left_alone { Upkeep::default() } else { upkeep(&facts, &rules, &situation) };
        // Reading the history takes a while, so a plan from those facts would lose to a busy writer. The next look makes one.
        let is_put_off = has_history && !plan.is_empty() && window != Window::Closed;
        let timing = match window {
            _ if plan.is_empty() || is_put_off => None,
            Window::Busy(timing) => Some(timing),
            Window::Idle if visit.takes_it_as_idle || !is_being_written(table, &rules).await? => {
                Some(facts.serial().map_or(Timing::AtOnce, |serial| Timing::AsSnapshot(serial + 1)))
            }
            Window::Idle | Window::Closed => None,
        };
        if timing.is_none() {
            plan = plan.put_off();
        }
        let due_in = if has_history && self.may_clean_up { cleanup_due_in(&facts, rules.grace) } else { None };
        let steps = Steps {
            compact: &plan.compact,
            refresh_indices: plan.refresh_indices,
            clean_up: (due_in == Some(Duration::ZERO)).then_some(Cleanup { grace: rules.grace, erase: false }),
            ..Steps::default()
        };
        let gate = Arc::new(WatchGate {
            watcher: watcher.clone(),
            watched: watched.clone(),
            turn: Arc::downgrade(turn),
            timing: timing.unwrap_or(Timing::AtOnce),
            commits: 0.into(),
        });
        let Outcome { work, failure, stopped, .. } = run(table, &steps, &gate).await;
        self.own_commits = gate.commits.load(Ordering::Relaxed);
        if !WorkReport::from(work).is_idle() {
            (watcher.log)(&watched.name, Event::Worked(work));
        }
        self.say_what_waits(visit, plan.bytes_awaiting_room.max(work.bytes_awaiting_room));
        let has_conflicted = matches!(failure, Some(Error::Conflict { .. }));
        match (failure, stopped) {
            // The writer comes first. What lost to it is planned again from the next facts.
            (Some(Error::Conflict { .. }) | None, None) => {}
            (Some(failure), _) => return Err(failure.into()),
            (None, Some(_)) => return Ok(false),
        }

        let now = Instant::now();
        if let Some(writers) = self.writers.as_mut().filter(|_| !plan.is_empty()) {
            let steps = plan.compact.len() as u64 + u64::from(plan.refresh_indices);
            writers.note_work(window, steps, has_conflicted && work.parts_compacted + work.rows_indexed == 0);
        }
        self.spend(&plan, &facts, work, has_conflicted.then(|| now - started));
        let has_fallen_short = work.parts_compacted < plan.compact.iter().map(Batch::parts).sum();
        let again_at = match &self.writers {
            _ if is_put_off => now,
            Some(writers) if window != Window::Idle => writers.idle_at(),
            _ => now + WORK_WAITS,
        };
        let has_more = plan.has_more || has_conflicted || has_fallen_short || work.bytes_awaiting_room > 0;
        self.revisit_at = has_more.then_some(again_at);
        if has_fallen_short && !has_conflicted {
            // The compaction may have found why some parts must stay as they are.
            self.say_notices(visit, &facts_in_groups(table, &rules.facts_options(), false).await?);
        }
        if is_cleanup_due && (has_history || !self.may_clean_up) {
            // A hold can end without a commit, so a table that may not be cleaned up is asked again.
            let due_in = if self.may_clean_up { due_in } else { Some(OTHERS_TURN) };
            self.cleanup.note_attempt(due_in, rules.grace, started, now);
        }
        Ok(true)
    }

    /// Takes the work from the allowances. `lost_after` is how long the steps took, if one of them lost to a writer.
    fn spend(&mut self, plan: &Upkeep, facts: &Facts, work: Work, lost_after: Option<Duration>) {
        let (now, rewritten) = (Instant::now(), plan.compact.iter().map(Batch::bytes).sum::<u64>());
        if plan.is_tidying {
            let has_lost = work.parts_compacted < plan.compact.iter().map(Batch::parts).sum();
            self.tidying.spend(work.bytes_written.max(if has_lost { LOST_RACE_FACTOR * rewritten } else { 0 }), 0);
        }
        if plan.refresh_indices {
            self.refreshing.spend(work.bytes_written.saturating_sub(rewritten), unindexed_bytes(facts));
            match (work.rows_indexed, lost_after) {
                (0, Some(took)) => self.refresh_rests_until = now + (LOST_REFRESH_FACTOR * took).min(WORK_WAITS),
                (0, None) => (self.refresh_rests_until, self.unindexed_since) = (now + UNTRAINED_WAITS, None),
                _ => self.unindexed_since = None,
            }
        }
    }

    /// Compares the facts with those of the last visit.
    fn observe(&mut self, facts: &Facts, rules: &Rules, takes_it_as_idle: bool) -> (Window, Situation) {
        // A table that was dropped and made again may have just the number of versions that it had, but not their times.
        let (now, current) =
            (Instant::now(), facts.snapshots.last().map(|last| (last.id.clone(), last.serial, facts.changed_at)));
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
        let age = facts.changed_at.and_then(|at| (wall_clock() - at).to_std().ok()).unwrap_or_default();
        let writers = self.writers.get_or_insert_with(|| Writers::new(age, now));
        let own = std::mem::take(&mut self.own_commits);
        let window = writers.look(commits.saturating_sub(own), facts, now);
        let window = if takes_it_as_idle { Window::Idle } else { window };
        let is_unindexed = facts.parts.iter().any(|part| part.unindexed_rows > 0);
        self.unindexed_since = is_unindexed.then(|| self.unindexed_since.unwrap_or(now));

        let is_changing = |part: &&Part| self.deleted_rows.get(&part.id).is_some_and(|old| *old != part.deleted_rows);
        let changing = facts.parts.iter().filter(is_changing).map(|part| part.id).collect();
        self.deleted_rows = facts.parts.iter().map(|part| (part.id, part.deleted_rows)).collect();
        let situation = Situation {
            is_idle: window == Window::Idle,
            changing,
            may_tidy: self.tidying.allows(0),
            may_refresh: now >= self.refresh_rests_until && self.refreshing.allows(unindexed_bytes(facts)),
            unindexed_for: self.unindexed_since.map_or(Duration::ZERO, |since| now - since),
        };
        (window, situation)
    }

    /// A dataset's other notices are in the reports of its sweeps.
    fn say_notices(&mut self, Visit { watcher, watched, .. }: Visit<'_>, facts: &Facts) {
        let mut notices = Vec::from_iter(facts.change_blocker.clone().or(facts.unattended_blocker.clone()));
        if watched.dataset.is_none() {
            notices.extend(facts.notices());
            notices.extend(facts.is_held().then(Notice::held_and_left_alone));
            notices.extend(facts.is_swept.then(Notice::cleanup_left_to_sweeps));
        }
        for notice in notices.into_iter().filter(|notice| self.said.insert(notice.message.clone())) {
            (watcher.log)(&watched.name, Event::Notice(notice.into()));
        }
    }

    /// The bytes differ at each visit, so this is said only when work begins to wait.
    fn say_what_waits(&mut self, Visit { watcher, watched, .. }: Visit<'_>, bytes: u64) {
        if !std::mem::replace(&mut self.awaits_room, bytes > 0) && bytes > 0 {
            (watcher.log)(&watched.name, Event::Notice(Notice::disk_nearly_full(bytes).into()));
        }
    }
}

/// Whether a write that has not been committed yet may still be going on.
async fn is_being_written(table: &mut dyn Table, rules: &Rules) -> Result<bool> {
    let mut options = rules.facts_options();
    options.unfinished_writes = true;
    let written_at = facts_in_groups(table, &options, false).await?.unfinished_write_at;
    Ok(written_at.is_some_and(|at| wall_clock() - at < LONGEST_WRITE))
}

async fn run(table: &mut dyn Table, steps: &Steps<'_>, gate: &Arc<WatchGate>) -> Outcome {
    let (provenance, on_failure) = (provenance_of("maintain"), OnFailure::Continue);
    let executor = Executor { provenance, on_failure, gate: Some(gate.clone()), observer: Some(&**gate) };
    tokio::select! {
        outcome = executor.run(table, steps) => outcome,
        never = gate.keep_renewing() => match never {},
    }
}
