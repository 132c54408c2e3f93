//! Takes the steps, and holds each to the model.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use lake_catalog::{
    Catalog, CatalogUrl, DatasetId, ErasureDataset, ErasureKind, ErasureRecord, ErasureState, Filter, RetentionWindow,
    RunStatus, Target,
};
use lake_engine::{TimeColumn, Timestamp};
use lake_engine_lance::{LanceEngine, LanceMaintenancePolicy};
use lake_retention::maintenance::{Event, PausedMaintainer};
use lake_retention::{
    Consent, DatasetSettings, Edit, ForgetRequest, NoticeKind, ReleaseFilteredHold, ReleaseHold, RemoveRule, Retention,
    SetPolicy, SweepOptions,
};
use tempfile::TempDir;

use crate::ledger::{Ledger, check_catalog, owner_in, reference_of};
use crate::model::{Licence, Model, owner_of};
use crate::steps::{Calls, Command, Every, Fault, Setup, Step, Strike, Write};
use crate::store::{Access, Disk};
use crate::writer::{TABLE, Writer, read};

/// It outlasts a seed, so it keeps every version.
const GRACE: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct World {
    setup: Setup,
    disk: Arc<Disk>,
    catalog: Catalog,
    writer: Writer,
    model: Model,
    ledger: Ledger,
    now: Timestamp,
    window: RetentionWindow,
    erases: bool,
    /// Whether any command has had the right to go below the version count.
    has_erased: bool,
    /// Whether the versions that the last expiry needs are sure to be there.
    can_undo: bool,
    deletes_seen: usize,
    /// What has happened, to show that the seeds are worth running.
    events: Vec<&'static str>,
    home: TempDir,
}

fn id() -> DatasetId {
    "prod/t".parse().unwrap()
}

/// How a command ended.
#[derive(Debug, Default)]
struct Outcome {
    error: Option<String>,
    erased: bool,
    /// Whether a purge went on with an earlier one.
    continued: bool,
    moved: bool,
    watcher_compacted: bool,
    watcher_cleaned_up: bool,
}

async fn run(
    lake: &Retention,
    (command, owner): (Command, &str),
    now: Timestamp,
    grace: Duration,
) -> lake_retention::Result<Outcome> {
    let (target, mut outcome) = (Target::Dataset(id()), Outcome::default());
    match command {
        Command::Sweep { .. } => {
            let mut options = SweepOptions::new(now);
            (options.grace, options.now_is_confirmed, options.is_simulated) = (Some(grace), true, true);
            let report = lake.sweep(options, |_, _| ()).await?.datasets.remove(0);
            // Tags and young orphans are meant to block erasure.
            outcome.error = report.error.filter(|error| !error.starts_with("erasure is blocked"));
            outcome.moved = report.work.bytes_moved > 0;
        }
        Command::Purge { .. } => {
            let purge = lake.plan_purge(&id(), now, Some(grace)).await?;
            outcome.continued = purge.continues.is_some();
            outcome.erased = lake.purge(purge).await?.erased;
        }
        Command::Watch { .. } => {
            let (mut options, (sender, events)) = (SweepOptions::new(now), mpsc::channel());
            (options.grace, options.is_simulated) = (Some(grace), true);
            let looks = async {
                let log = Box::new(move |_: &str, event| drop(sender.send(event)));
                let mut maintainer = PausedMaintainer::new(lake, &id(), &options, log).await?;
                // By the second look the table counts as idle, and by the third a cleanup is due again.
                for days in [0, 1, 1] {
                    maintainer.look_after(Duration::from_secs(days * 86_400)).await?;
                }
                Ok::<_, lake_retention::Error>(())
            };
            outcome.error = looks.await.err().map(|error| error.to_string());
            for event in events.try_iter() {
                let Event::Worked(work) = event else { continue };
                outcome.watcher_compacted |= work.parts_compacted > 0;
                outcome.watcher_cleaned_up |= work.versions_removed > 0;
            }
        }
        Command::Forget(_) => {
            let mut request = ForgetRequest::new(target, ["owner"], vec![owner.to_owned()]);
            request.reference = Some(reference_of(owner));
            let report = lake.forget(lake.plan_forget(request, None).await?).await?;
            let failure = report.datasets[0].notices.iter().find(|notice| notice.kind == NoticeKind::StepFailed);
            outcome.error = failure.map(ToString::to_string);
        }
        Command::Undo => drop(lake.undo(lake.plan_undo(&id(), None, now).await?, now).await?),
        Command::Recall => drop(lake.recall(&id()).await?),
        Command::Hold => {
            outcome.error = lake.add_hold(&target, "a case").await?.errors.pop().map(|failed| failed.error)
        }
        Command::Release => {
            let released = lake.apply(&ReleaseHold(target.clone()), &Consent::Anything, now).await?;
            outcome.error = lake.remove_hold_tags(&target, released).await?.errors.pop().map(|failed| failed.error);
        }
    }
    Ok(outcome)
}

impl World {
    pub(crate) async fn new(setup: Setup, ages_by_written: bool) -> Self {
        let (disk, home) = (Arc::<Disk>::default(), TempDir::new().unwrap());
        let mut world = Self {
            catalog: Catalog::open(&CatalogUrl::sqlite(home.path().join("catalog.db"))).await.unwrap(),
            writer: Writer::create(Access::new(&disk, None), setup.stable_row_ids).await,
            now: "2024-03-01T02:00:00Z".parse().unwrap(),
            model: Model::default(),
            window: RetentionWindow::default(),
            erases: false,
            has_erased: false,
            can_undo: false,
            deletes_seen: 0,
            events: Vec::new(),
            home,
            ledger: Ledger::default(),
            setup,
            disk,
        };
        let (lake, mut settings) = (world.sound_lake(), DatasetSettings::default());
        world.model.written = ages_by_written.then(Default::default);
        settings.time_column =
            Some(Some(if ages_by_written { TimeColumn::written() } else { TimeColumn::new("ts", None) }));
        lake.create_environment(id().environment(), false).await.unwrap();
        world.edit(&lake.registration(id(), TABLE, settings).await.unwrap()).await;
        let days = |start: i64| Step::Write(Write::Append((0..4).map(|row| Some(start + 12 * row)).collect()));
        for step in
            [Step::Policy { hot_days: 2, more_days: 4, erase: false }, Step::Tier(true), days(120), days(70), days(0)]
        {
            Box::pin(world.take(&step)).await;
        }
        world
    }

    /// As a new process: all that it knows comes from the catalog and the store.
    fn lake(&self, access: &Access) -> Retention {
        let policy = LanceMaintenancePolicy::try_new(self.setup.retained_versions).unwrap();
        let engine = LanceEngine::on_store(Arc::new(access.clone())).with_maintenance_policy(policy);
        Retention::new(Arc::new(engine.comparing_cleanups_with_lance(Arc::default())), self.catalog.clone(), "operator")
    }

    fn sound_lake(&self) -> Retention {
        self.lake(&Access::new(&self.disk, None))
    }

    async fn edit(&self, edit: &impl Edit) {
        self.sound_lake().apply(edit, &Consent::Anything, self.now).await.unwrap();
    }

    pub(crate) async fn take(&mut self, step: &Step) {
        match step {
            Step::Write(write) => self.write(write).await,
            Step::Lake(command, fault) => Box::pin(self.command(*command, fault.clone())).await,
            Step::Burst { grace, fault } => {
                for _ in 0..9 {
                    self.write(&Write::Append(vec![Some(0)])).await;
                }
                Box::pin(self.command(Command::Watch { grace: *grace }, fault.clone())).await;
            }
            Step::Wait { hours } => self.now += TimeDelta::hours(*hours),
            Step::Policy { hot_days, more_days, erase } => {
                (self.window, self.erases) = (RetentionWindow::new(*hot_days, hot_days + more_days).unwrap(), *erase);
                let mut edit = SetPolicy::new(Target::Dataset(id()), self.window);
                edit.erase_after = Some(if *erase { "1" } else { "off" }.parse().unwrap());
                self.edit(&edit).await;
                self.model.keep_days = hot_days + more_days;
            }
            Step::Tier(is_set) => {
                let uri = is_set.then_some(if self.setup.near_tier { "s3://tables/cold" } else { "s3://far/cold" });
                self.edit(&self.sound_lake().cold_tier(id().environment().clone(), uri).await.unwrap()).await;
            }
            Step::Rule(number, rule) => self.set_rule(*number, *rule).await,
            Step::HoldRows(rows) => self.hold_rows(*rows).await,
        }
    }

    async fn set_rule(&mut self, number: u8, rule: Option<(Every, i64)>) {
        let target = if number == 0 { Target::Environment(id().environment().clone()) } else { Target::Dataset(id()) };
        let name = number.to_string();
        if let Some((rows, days)) = rule {
            self.edit(&self.sound_lake().rule(target, &name, &rows.filter(), days).await.unwrap()).await;
            self.model.rules.insert(number, (rows, days));
        } else if self.model.rules.remove(&number).is_some() {
            self.edit(&RemoveRule(target, name)).await;
        }
    }

    async fn hold_rows(&mut self, rows: Option<Every>) {
        let (lake, target) = (self.sound_lake(), Target::Dataset(id()));
        if let Some(rows) = rows {
            let hold = lake.add_filtered_hold(&target, &rows.filter(), "a case").await.unwrap();
            self.model.holds.insert(hold.id, rows);
        } else if let Some((hold, _)) = self.model.holds.pop_first() {
            lake.apply(&ReleaseFilteredHold(target.clone(), hold), &Consent::Anything, lake_engine::wall_clock())
                .await
                .unwrap();
        }
    }

    async fn write(&mut self, write: &Write) {
        let started = lake_engine::wall_clock();
        Box::pin(self.writer.write(write, &mut self.model, self.now)).await;
        self.model.note_write(started);
        if matches!(write, Write::Restore(_)) {
            self.can_undo = false;
            self.events.push("restore");
        }
        self.check(Licence::default()).await;
    }

    /// The versions that the table's tags pin, a hold's among them. The writers' own must all be there.
    async fn pinned(&self) -> (BTreeSet<u64>, bool) {
        let tags = self.writer.open().await.tags().list().await.unwrap();
        let pinned: BTreeSet<_> = tags.values().map(|tag| tag.version).collect();
        assert!(self.writer.tags.is_subset(&pinned), "a tag is lost");
        (pinned, tags.contains_key("lake-hold-dataset"))
    }

    async fn check(&mut self, licence: Licence) {
        let (table, deletes) = (self.writer.open().await, self.disk.deletes.load(SeqCst));
        Box::pin(self.model.check_rows(&table, licence)).await;
        self.ledger.note_live_rows(&self.model);
        let (was_deleted, (pinned, _)) =
            (std::mem::replace(&mut self.deletes_seen, deletes) != deletes, self.pinned().await);
        Box::pin(self.model.check_versions(&table, licence, &pinned, was_deleted)).await;
    }

    async fn is_held(&self) -> bool {
        self.pinned().await.1 || self.catalog.view().await.unwrap().dataset(&id()).await.unwrap().is_held()
    }

    async fn requests(&self) -> Vec<ErasureRecord> {
        self.catalog.view().await.unwrap().erasures(&Filter::default(), None, None).await.unwrap()
    }

    /// The owner that a forget is for. Until the ledger shows whether it was requested, its rows may go.
    fn begin_forget(&mut self, command: Command) -> String {
        let Command::Forget(number) = command else { return String::new() };
        let owner = self.model.markers.values().nth(number % self.model.markers.len()).unwrap().clone();
        self.model.forgotten.insert(owner.clone());
        owner
    }

    async fn command(&mut self, command: Command, fault: Option<Fault>) {
        // Commits have the real time. So the clock is set to when the older third of the live rows has come due.
        if let Some(written) = &self.model.written {
            let mut times: Vec<_> =
                self.model.live.values().map(|row| written[&(row.marker.clone(), row.time)]).collect();
            times.sort();
            let cutoff = times.get(times.len() / 3).copied().unwrap_or_else(lake_engine::wall_clock);
            self.now = cutoff.trunc_subsecs(6) + TimeDelta::days(self.model.keep_days);
        }
        // An operator sets a grace period that outlasts the writers, including one that will stall during the command.
        let between = fault
            .as_ref()
            .and_then(|fault| if let Strike::Between(write) = &fault.strike { Some(write.clone()) } else { None });
        let needs_grace = self.writer.is_stalled() || matches!(between, Some(Write::Stall(_) | Write::Restore(_)));
        let is_requested =
            self.requests().await.iter().flat_map(|request| &request.datasets).any(ErasureDataset::is_active);
        let (owner, is_held) = (self.begin_forget(command), self.is_held().await);
        let (deletes, grace, erasing) = match command {
            Command::Sweep { grace } => (!is_held, grace || needs_grace, self.erases || is_requested),
            Command::Purge { grace } => (!is_held, grace || needs_grace, true),
            Command::Watch { grace } => (false, grace || needs_grace, false),
            _ => (false, true, false),
        };
        let cleans_up = deletes || matches!(command, Command::Watch { .. }) && !is_held;
        let licence = Licence {
            expires_at: deletes.then_some(self.now),
            forgets: deletes || !is_held && !owner.is_empty(),
            undo: command == Command::Undo,
            leaves_versions: (cleans_up && !grace).then_some(if erasing {
                1
            } else {
                self.setup.retained_versions as usize
            }),
            cut_short: fault.is_some(),
        };
        (self.has_erased, self.model.is_expiring) = (self.has_erased || erasing, false);
        let (before, had_expiry) = (self.model.live_markers(), !self.model.last_expiry.is_empty());

        let (access, now) = (Access::new(&self.disk, fault), self.now);
        let lake = self.lake(&access);
        let mut running = Box::pin(run(&lake, (command, &owner), now, if grace { GRACE } else { Duration::ZERO }));
        let outcome = loop {
            tokio::select! {
                ended = &mut running => break ended.unwrap_or_else(|error| Outcome { error: Some(error.to_string()), ..Outcome::default() }),
                () = access.frozen() => {}
            }
            let Some(write) = &between else {
                self.events.push("crash");
                break Outcome { error: Some("crashed".to_owned()), ..Outcome::default() };
            };
            self.events.push("a write in between");
            self.check(licence).await;
            self.write(write).await;
            access.thaw();
        };
        drop(running);
        assert!(!outcome.error.iter().any(|error| error.contains("lake has a bug")), "{outcome:?}");
        while self.catalog.runs(1).await.unwrap().iter().any(|run| run.status == RunStatus::Running) {
            tokio::task::yield_now().await;
        }
        self.check(licence).await;
        let requests = self.requests().await;
        self.model.forgotten = requests.iter().filter_map(owner_in).collect();
        let Model { last_expiry, forgotten, .. } = &mut self.model;
        last_expiry.retain(|id, _| !forgotten.contains(&owner_of(*id)));

        let undone = command == Command::Undo && had_expiry && self.model.last_expiry.is_empty();
        let met_error = access.has_struck() && between.is_none() && outcome.error.as_deref() != Some("crashed");
        let events = [
            (self.model.is_expiring, "expiry"),
            (self.model.is_expiring && !self.model.rules.is_empty(), "expiry with rules"),
            (self.model.is_expiring && !self.model.holds.is_empty(), "expiry beside held rows"),
            (self.model.is_expiring && self.model.written.is_some(), "expiry by written age"),
            (outcome.moved, "move"),
            (outcome.watcher_compacted, "a watcher's compaction"),
            (outcome.watcher_cleaned_up, "a watcher's cleanup"),
            (undone, "undo"),
            (outcome.erased, "erasure"),
            (met_error, "error"),
        ];
        self.events.extend(events.into_iter().filter(|(happened, _)| *happened).map(|(_, event)| event));
        let was_restored = access.has_struck() && matches!(between, Some(Write::Restore(_)));
        let is_last_expiry_unsure = std::mem::take(&mut self.model.may_have_expired_forgotten) || was_restored;
        self.can_undo =
            (self.can_undo || self.model.is_expiring) && licence.leaves_versions.is_none() && !is_last_expiry_unsure;
        match command {
            Command::Undo if access.has_struck() => {}
            Command::Undo => {
                assert!(undone || !had_expiry || !self.can_undo, "undo failed in the grace period: {outcome:?}")
            }
            _ => {
                assert!(outcome.error.is_none() || access.has_struck(), "{command:?} failed with no fault: {outcome:?}")
            }
        }
        if outcome.error.is_none() && !(access.has_struck() && between.is_some()) {
            match command {
                // A row that ages by its commit may go late.
                Command::Sweep { .. } if deletes && self.model.written.is_none() => {
                    assert_eq!(self.model.due(self.now), 0, "a sweep left due rows")
                }
                Command::Hold | Command::Release => assert_eq!(self.pinned().await.1, command == Command::Hold),
                _ => {}
            }
        }
        if outcome.error.is_none() && !access.has_struck() && licence.forgets {
            let is_left =
                |id: &&i64| if owner.is_empty() { self.model.is_forgotten(**id) } else { owner_of(**id) == owner };
            let is_sure = !matches!(command, Command::Purge { .. }) || outcome.erased;
            assert_eq!(
                self.model.live.keys().filter(|id| !self.model.is_held(**id)).find(is_left).filter(|_| is_sure),
                None,
                "{command:?} left a forgotten row"
            );
        }
        // What another program removed while the command ran is not the command's to erase.
        let mut spared = self.model.live_markers();
        spared.extend(before.into_iter().filter(|_| access.has_struck() && between.is_some()));
        for kind in self.ledger.check(&requests, (&self.model, &spared), &self.disk, self.home.path()).await {
            self.events.push(match kind {
                ErasureKind::Forget => "a forget done",
                ErasureKind::Purge => "a purge done",
                _ => "a policy's erasure done",
            });
        }
        if outcome.erased {
            // A purge that is continued leaves the rows that have come due since its request.
            spared.extend(self.model.deleted_by_lake.iter().filter(|_| outcome.continued).cloned());
            self.check_erased(spared).await;
        }
    }

    async fn check_erased(&self, spared: BTreeSet<String>) {
        let (contents, live) = (self.disk.contents().await, self.model.live_markers());
        for marker in self.model.markers.keys() {
            let found = contents.iter().find(|(_, text)| text.contains(marker)).map(|(path, _)| path);
            match live.contains(marker) {
                true => assert!(found.is_some(), "the search cannot see the live row {marker}"),
                false => {
                    assert!(found.is_none() || spared.contains(marker), "{marker} was purged, and is in {found:?}")
                }
            }
        }
    }

    /// One clean sweep reaches the model's state, and one a week later leaves no orphan and no unfinished forget.
    pub(crate) async fn settle(mut self, crash_in_removal: usize) -> Vec<&'static str> {
        let sweep = Step::Lake(Command::Sweep { grace: false }, None);
        let mut steps = vec![Step::Write(Write::Resume), Step::Lake(Command::Release, None)];
        steps.extend(self.model.holds.keys().map(|_| Step::HoldRows(None)));
        if self.has_erased || self.erases || !self.model.forgotten.is_empty() {
            steps.push(Step::Write(Write::Untag));
            // Only another erasure finishes with the versions that one was cut short on.
            let (hot_days, cold_days) = (i64::from(self.window.hot_days()), i64::from(self.window.cold_days()));
            steps.push(Step::Policy { hot_days, more_days: cold_days - hot_days, erase: true });
        }
        for step in steps.iter().chain([&sweep]) {
            Box::pin(self.take(step)).await;
        }
        self.disk.age_by_a_week();
        Box::pin(self.take(&sweep)).await;
        let found = self.sound_lake().verify(None, self.now, Duration::ZERO, false).await.unwrap();
        assert!(found.problems.is_empty(), "verify finds problems: {:?}", found.problems);
        assert!(found.orphans.is_empty(), "orphans outlast a week: {:?}", found.orphans);
        let requests = self.requests().await;
        let unfinished =
            requests.iter().find(|request| request.kind == ErasureKind::Forget && request.state != ErasureState::Done);
        assert!(unfinished.is_none(), "sweeps did not finish {unfinished:?}");
        Box::pin(self.drop_as_idle(crash_in_removal)).await;
        self.catalog.close().await;
        if !requests.is_empty() {
            check_catalog(self.home.path());
        }
        self.events
    }

    /// Leaves the table idle until sweeps have removed it. Each of the first few crashes after some of its deletions.
    async fn drop_as_idle(&mut self, skip: usize) {
        let mut edit = SetPolicy::new(Target::Dataset(id()), None);
        edit.parts.idle_days = Some(Some(1));
        self.now = lake_engine::wall_clock() + TimeDelta::days(2);
        self.edit(&edit).await;
        self.write(&Write::Untag).await;
        for round in 0..6 {
            let fault = (round < 3).then_some(Fault {
                calls: Calls::Deletes,
                skip: skip % 7,
                strike: Strike::Crash { after: true },
            });
            let access = Access::new(&self.disk, fault);
            let (lake, mut options) = (self.lake(&access), SweepOptions::new(self.now));
            (options.grace, options.now_is_confirmed, options.is_simulated) = (Some(Duration::ZERO), true, true);
            tokio::select! {
                swept = Box::pin(lake.sweep(options, |_, _| ())) => drop(swept.unwrap()),
                () = access.frozen() => {}
            }
            while self.catalog.runs(1).await.unwrap().iter().any(|run| run.status == RunStatus::Running) {
                tokio::task::yield_now().await;
            }
            if self.disk.contents().await.iter().any(|(path, _)| path.to_string().contains("t.lance/")) {
                read(&self.writer.open().await, false).await.expect("a crash has left half a table");
            }
        }
        let left: Vec<_> = self.disk.contents().await.into_iter().map(|(path, _)| path).collect();
        assert!(left.is_empty(), "an idle table has left {left:?}");
        assert_eq!(self.catalog.view().await.unwrap().find_dataset(&id()).await.unwrap(), None);
    }
}
