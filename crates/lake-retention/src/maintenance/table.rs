//! Watches one table: looks whether it has changed, and if so makes a pass.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use lake_engine::internal::executor::Outcome;
use lake_engine::internal::maintenance::{Occasion, Pass, Situation, Subject, facts_in_groups};
use lake_engine::internal::notices::disk_nearly_full;
use lake_engine::{
    Cache, Error, Facts, Fate, Merger, OpenOptions, Part, PartId, Table, Timestamp, Timing, Work, wall_clock,
};

use super::Watcher;
use super::backlog::Backlog;
use super::event::Event;
use super::index_builds::IndexBuilds;
use super::pace::{Activity, Allowance, CleanupTimer, Intervals};
use super::source::Watched;
use super::timing::{Current, TimedGate};
use super::turns::Turn;
use super::window::{Window, Writers};
use crate::Result;
use crate::gate::{Lease, StepGate};
use crate::plan::compaction;
use crate::plan::table_policy::TablePolicy;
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
}

/// What a watcher remembers of a table. It only saves work and paces it: no safety rests on it.
pub(super) struct TableWatch {
    /// The table stays open while it is busy. Otherwise only its cache is kept.
    open: Option<Box<dyn Table>>,
    gate: Arc<TimedGate>,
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
    index_builds: IndexBuilds,
    early_rewrites: Allowance,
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
    backlog: Backlog,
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
    pub(super) fn new(now: Instant) -> Self {
        Self {
            open: None,
            gate: Arc::default(),
            cache: None,
            settings: None,
            change_mark: None,
            snapshot: None,
            deleted_rows: HashMap::new(),
            own_commits: 0,
            activity: Activity::new(now),
            writers: None,
            index_builds: IndexBuilds::default(),
            early_rewrites: Allowance::new(now),
            refreshing: Allowance::new(now),
            unindexed_since: None,
            refresh_rests_until: now,
            revisit_at: None,
            cleanup: CleanupTimer::new(now),
            may_clean_up: true,
            said: HashSet::new(),
            awaits_room: false,
            backlog: Backlog::default(),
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
            self.cleanup = CleanupTimer::new(watcher.now());
        }
        self.backlog.news(watcher.now()).into_iter().for_each(|event| (watcher.log)(&watched.name, event));
        let mark = watcher.engine.change_mark(&watched.location).await?;
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= watcher.now());
        let is_cleanup_due = is_due(self.cleanup.next());
        let has_changed = self.change_mark.take().is_none_or(|old| Some(old) != mark);
        if (has_changed || is_due(self.revisit_at) || is_cleanup_due)
            && !self.visit(Visit { watcher, watched, turn, is_cleanup_due }).await?
        {
            return Ok(watcher.now() + intervals.shortest.max(OTHERS_TURN));
        }
        self.change_mark = mark;

        let now = watcher.now();
        if self.activity.quiet_at() <= now {
            self.close();
        }
        let times = [self.revisit_at, self.cleanup.next()].into_iter().flatten();
        Ok(times.fold(self.activity.next_look(now, intervals), Instant::min).max(now + intervals.shortest))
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
            self.cache = retention.cache_of(dataset).await?;
        }
        let mut options = OpenOptions::default();
        (options.cache, options.engine_options) = (self.cache.take(), watched.engine_options.clone());
        options.gate = Some(self.gate.clone());
        Ok(watcher.engine.open_with(&watched.location, options).await?)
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
        let (Visit { watcher, watched, turn, is_cleanup_due, .. }, started) = (visit, visit.watcher.now());
        let policy = watched.policy((watcher.clock)().1)?;
        let has_history = is_cleanup_due && self.may_clean_up;
        let facts = facts_in_groups(table, &policy.facts_options(), has_history).await?;
        let subject = watched.subject(&policy);
        self.may_clean_up = subject.may_clean_up(&facts);
        self.say_notices(visit, subject, &facts);

        let (window, situation) = self.observe(&facts, &policy, watcher.now());
        let by_expiry = |merger: &mut Merger, parts: Vec<&Part>| compaction::merge(merger, parts, &policy);
        let mut pass = Pass::plan(&facts, subject, &situation, &by_expiry);
        // Reading the history takes a while, so a plan from those facts would lose to a busy writer. The next look makes one.
        let is_put_off = has_history && !pass.is_empty() && window != Window::Closed;
        let timing = match window {
            _ if pass.is_empty() || is_put_off => None,
            Window::Busy(timing) => {
                (!self.index_builds.must_wait(index_builds_of(table).await?, watcher.now())).then_some(timing)
            }
            Window::Idle if !is_being_written(table, &policy).await? => {
                Some(facts.serial().map_or(Timing::AtOnce, |serial| Timing::AsSnapshot(serial + 1)))
            }
            Window::Idle | Window::Closed => None,
        };
        if timing.is_none() {
            pass = pass.put_off();
        }
        let due_in = if has_history && self.may_clean_up { cleanup_due_in(&facts, policy.grace) } else { None };
        let steps = pass.steps((due_in == Some(Duration::ZERO)).then_some(policy.grace));
        let planned_for = watcher.catalog.as_ref().zip(watched.dataset.clone());
        let planned_for = planned_for.map(|((retention, maintainer), dataset)| {
            (retention.catalog.clone(), dataset, Lease::Maintainer(maintainer.clone()))
        });
        let current = Current {
            gate: StepGate::new(watcher.stop.0.clone(), planned_for),
            pause: watcher.turns.pause.clone(),
            turn: Arc::downgrade(turn),
            timing: timing.unwrap_or(Timing::AtOnce),
            commits: 0,
        };
        let (Outcome { work, failure, stopped, .. }, commits) = self.gate.run(current, table, &steps).await;
        self.own_commits = commits;
        if commits > 0 && !facts.indices.is_empty() {
            self.index_builds.note_own(index_builds_of(table).await?);
        }
        if !WorkReport::from(work).is_idle() {
            (watcher.log)(&watched.name, Event::Worked(work));
            if let Some(((retention, _), dataset)) = watcher.catalog.as_ref().zip(watched.dataset.as_ref()) {
                retention.add_to_totals(&dataset.id, work.into()).await;
            }
        }
        self.say_what_waits(visit, pass.bytes_awaiting_room.max(work.bytes_awaiting_room));
        let is_short_of_room = pass.bytes_awaiting_room.max(work.bytes_awaiting_room) > 0;
        let excess_parts = pass.excess_parts.saturating_sub(work.parts_compacted);
        self.backlog.note(excess_parts, is_short_of_room, watcher.now());
        let has_conflicted = matches!(failure, Some(Error::Conflict { .. }));
        match (failure, stopped) {
            // The writer comes first. What lost to it is planned again from the next facts.
            (Some(Error::Conflict { .. }) | None, None) => {}
            (Some(failure), _) => return Err(failure.into()),
            (None, Some(_)) => return Ok(false),
        }

        let now = watcher.now();
        if let Some(writers) = self.writers.as_mut().filter(|_| !pass.is_empty()) {
            let steps = pass.compact.len() as u64 + u64::from(pass.refresh_indices);
            writers.note_work(window, steps, has_conflicted && work.parts_compacted + work.rows_indexed == 0);
        }
        self.spend(&pass, &facts, work, has_conflicted.then(|| now - started), now);
        let has_fallen_short = work.parts_compacted < pass.parts();
        let again_at = match &self.writers {
            _ if is_put_off => now,
            Some(writers) if window != Window::Idle => writers.idle_at(),
            _ => now + WORK_WAITS,
        };
        let has_more = pass.has_more || has_conflicted || has_fallen_short || work.bytes_awaiting_room > 0;
        self.revisit_at = has_more.then_some(again_at);
        if has_fallen_short && !has_conflicted {
            // The compaction may have found why some parts must stay as they are.
            self.say_notices(visit, subject, &facts_in_groups(table, &policy.facts_options(), false).await?);
        }
        if is_cleanup_due && (has_history || !self.may_clean_up) {
            // A hold can end without a commit, so a table that may not be cleaned up is asked again.
            let due_in = if self.may_clean_up { due_in } else { Some(OTHERS_TURN) };
            self.cleanup.note_attempt(due_in, policy.grace, started, now);
        }
        Ok(true)
    }

    /// Takes the work from the allowances. `lost_after` is how long the steps took, if one of them lost to a writer.
    fn spend(&mut self, pass: &Pass, facts: &Facts, work: Work, lost_after: Option<Duration>, now: Instant) {
        let rewritten = pass.bytes();
        if pass.rewrites_early {
            let has_lost = work.parts_compacted < pass.parts();
            self.early_rewrites
                .spend(work.bytes_written.max(if has_lost { LOST_RACE_FACTOR * rewritten } else { 0 }), 0);
        }
        if pass.refresh_indices {
            self.refreshing.spend(work.bytes_written.saturating_sub(rewritten), unindexed_bytes(facts));
            match (work.rows_indexed, lost_after) {
                (0, Some(took)) => self.refresh_rests_until = now + (LOST_REFRESH_FACTOR * took).min(WORK_WAITS),
                (0, None) => (self.refresh_rests_until, self.unindexed_since) = (now + UNTRAINED_WAITS, None),
                _ => self.unindexed_since = None,
            }
        }
    }

    /// Compares the facts with those of the last visit.
    fn observe(&mut self, facts: &Facts, policy: &TablePolicy, now: Instant) -> (Window, Situation) {
        // A table that was dropped and made again may have just the number of versions that it had, but not their times.
        let current = facts.snapshots.last().map(|last| (last.id.clone(), last.serial, facts.changed_at));
        let commits = match (std::mem::replace(&mut self.snapshot, current), &self.snapshot) {
            (Some(old), Some(new)) if old != *new => {
                new.1.zip(old.1).map_or(1, |(new, old)| new.saturating_sub(old).max(1))
            }
            _ => 0,
        };
        if commits > 0 {
            self.activity.note(commits, now);
            self.cleanup.note_commit(policy.grace, now);
        }
        for allowance in [&mut self.early_rewrites, &mut self.refreshing] {
            allowance.top_up(commits, facts.total(|part| part.bytes), now);
        }
        let age = facts.changed_at.and_then(|at| (wall_clock() - at).to_std().ok()).unwrap_or_default();
        let writers = self.writers.get_or_insert_with(|| Writers::new(age, now));
        let own = std::mem::take(&mut self.own_commits);
        let window = writers.look(commits.saturating_sub(own), facts, now);
        let is_unindexed = facts.parts.iter().any(|part| part.unindexed_rows > 0);
        self.unindexed_since = is_unindexed.then(|| self.unindexed_since.unwrap_or(now));

        let is_changing = |part: &&Part| self.deleted_rows.get(&part.id).is_some_and(|old| *old != part.deleted_rows);
        let changing = facts.parts.iter().filter(is_changing).map(|part| part.id).collect();
        self.deleted_rows = facts.parts.iter().map(|part| (part.id, part.deleted_rows)).collect();
        let situation = Situation {
            occasion: if window == Window::Idle { Occasion::Idle } else { Occasion::Busy },
            refreshes_indices: policy.refresh_indices,
            changing,
            may_rewrite_early: self.early_rewrites.allows(0),
            may_refresh: now >= self.refresh_rests_until && self.refreshing.allows(unindexed_bytes(facts)),
            unindexed_for: self.unindexed_since.map_or(Duration::ZERO, |since| now - since),
        };
        (window, situation)
    }

    fn say_notices(&mut self, Visit { watcher, watched, .. }: Visit<'_>, subject: Subject, facts: &Facts) {
        let obstacle = subject.is_left_alone(facts).or(facts.unattended_blocker.clone());
        for notice in
            obstacle.into_iter().chain(subject.notices(facts)).filter(|one| self.said.insert(one.message.clone()))
        {
            (watcher.log)(&watched.name, Event::Notice(notice.into()));
        }
    }

    /// The bytes differ at each visit, so this is said only when work begins to wait.
    fn say_what_waits(&mut self, Visit { watcher, watched, .. }: Visit<'_>, bytes: u64) {
        if !std::mem::replace(&mut self.awaits_room, bytes > 0) && bytes > 0 {
            (watcher.log)(&watched.name, Event::Notice(disk_nearly_full(bytes).into()));
        }
    }
}

/// Whether a write that has not been committed yet may still be going on.
async fn is_being_written(table: &mut dyn Table, policy: &TablePolicy) -> Result<bool> {
    let mut options = policy.facts_options();
    options.unfinished_writes = true;
    let written_at = facts_in_groups(table, &options, false).await?.unfinished_write_at;
    Ok(written_at.is_some_and(|at| wall_clock() - at < LONGEST_WRITE))
}

async fn index_builds_of(table: &mut dyn Table) -> Result<BTreeMap<String, bool>> {
    let Some(inspection) = table.inspection() else { return Ok(BTreeMap::new()) };
    Ok(inspection.index_builds().await?)
}
