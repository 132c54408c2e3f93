//! How the runs of a pass share its datasets.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{DatasetOutcome, Maintainer, Release, RetentionWindow, Run, RunStatus};

use crate::setup::{NOW, Setup, id, target};

pub(crate) fn finished(cache: Option<&[u8]>) -> Release {
    let mut release = Release::default();
    (release.finished_at, release.cache) = (Some(NOW), cache.map(Vec::from));
    release
}

async fn claimed(run: &Run) -> Option<String> {
    run.claim().await.unwrap().map(|claim| claim.dataset.id.to_string())
}

pub(crate) async fn the_runs_of_a_pass_skip_what_another_holds_or_has_finished(setup: Setup) {
    let (first, second) = (setup.run().await, setup.run().await);
    assert_eq!((claimed(&first).await.unwrap(), claimed(&second).await), ("prod/a".to_owned(), None));
    first.release(&id("prod/a"), &finished(Some(b"\0cache"))).await.unwrap();
    first.finish(1, 0, false, NOW).await.unwrap();
    let late = setup.run().await;
    for run in [&second, &late] {
        assert_eq!((run.pass(), run.take_over().await.unwrap().is_some()), (first.id(), false));
    }

    for run in [second, late] {
        run.finish(0, 1, false, NOW).await.unwrap();
    }
    let claim = setup.run().await.claim().await.unwrap().unwrap();
    assert_eq!((claim.cache.unwrap(), claim.dataset.last_swept_at), (b"\0cache".to_vec(), Some(NOW)));
}

pub(crate) async fn a_pass_is_joined_only_for_its_own_scope_and_time(setup: Setup) {
    setup.register(["dev/b", "prod/c"]).await;
    let (_all, later, earlier) = (setup.run().await, NOW + TimeDelta::hours(2), NOW - TimeDelta::days(1));
    for (scope, as_of, now, first) in [
        (Some("prod/c"), NOW, NOW, "prod/c"),
        (Some("prod"), NOW, NOW, "prod/a"),
        (None, NOW, later, "dev/b"),
        (None, earlier, NOW, "dev/b"),
    ] {
        let run = setup.catalog.start_run("operator", scope.map(target).as_ref(), as_of, now).await.unwrap();
        assert_eq!((run.pass(), claimed(&run).await.unwrap().as_str()), (run.id(), first));
        run.finish(0, 0, false, NOW).await.unwrap();
    }
}

pub(crate) async fn runs_that_claim_at_once_never_get_the_same_dataset(setup: Setup) {
    let mut expected: Vec<_> = (0..150).map(|number| format!("prod/t{number}")).chain(["prod/a".into()]).collect();
    setup.register(&expected).await;
    let work = |run: Run| {
        tokio::spawn(async move {
            let mut names = Vec::new();
            while let Some(name) = claimed(&run).await {
                run.release(&id(&name), &finished(None)).await.unwrap();
                run.heartbeat().await.unwrap();
                names.push(name);
            }
            (names, run)
        })
    };
    let runs = futures::future::join_all([(); 4].map(|()| setup.run())).await;
    let done = futures::future::try_join_all(runs.into_iter().map(work)).await.unwrap();
    let mut names: Vec<_> = done.into_iter().flat_map(|(names, _)| names).collect();
    names.sort();
    expected.sort();
    assert_eq!(names, expected);
}

pub(crate) async fn a_claim_has_the_policy_of_its_own_moment(setup: Setup) {
    let (run, mut change) = (setup.run().await, setup.change().await);
    change.set_policy(&target("prod"), RetentionWindow::new(1, 365).ok()).await.unwrap();
    change.commit().await.unwrap();
    assert_eq!(run.claim().await.unwrap().unwrap().dataset.policy.window.cold_days(), 365);
}

pub(crate) async fn a_stalled_run_loses_its_lease_and_cannot_free_its_successors(setup: Setup) {
    let (stalled, next, a) = (setup.run().await, setup.run().await, id("prod/a"));
    claimed(&stalled).await.unwrap();
    setup.lapse(stalled.id()).await;
    stalled.heartbeat().await.unwrap();
    next.heartbeat().await.unwrap();
    assert_eq!(claimed(&next).await, None, "the heartbeat came in time");
    setup.lapse(stalled.id()).await;
    assert_eq!(setup.catalog.runs(9).await.unwrap()[1].status, RunStatus::Interrupted);
    next.heartbeat().await.unwrap();
    claimed(&next).await.unwrap();
    assert_eq!(stalled.held(&a).await.unwrap(), None);

    let (mut release, mut outcome) = (finished(Some(b"stale")), DatasetOutcome::default());
    (outcome.dataset, outcome.rows_expired) = (a.to_string(), 5);
    release.outcome = Some(outcome.clone());
    stalled.release(&a, &release).await.unwrap();
    stalled.finish(2, 0, false, NOW).await.unwrap();
    assert!(next.held(&a).await.unwrap().is_some());
    assert_eq!(setup.catalog.view().await.unwrap().cache(&a).await.unwrap(), None);
    let record = setup.catalog.runs(9).await.unwrap().remove(1);
    assert_eq!((record.status, record.swept, record.datasets), (RunStatus::Succeeded, 3, vec![outcome]));
}

pub(crate) async fn a_dataset_that_is_freed_unfinished_is_taken_up_in_the_same_pass(setup: Setup) {
    let (stopped, other) = (setup.run().await, setup.run().await);
    claimed(&stopped).await.unwrap();
    stopped.release(&id("prod/a"), &Release::default()).await.unwrap();
    stopped.finish(0, 1, true, NOW).await.unwrap();
    assert_eq!(other.claim().await.unwrap().unwrap().dataset.last_swept_at, None);
    assert_eq!(setup.catalog.runs(9).await.unwrap()[1].status, RunStatus::Stopped);
}

pub(crate) async fn a_run_with_nothing_left_takes_over_from_the_dead_but_not_from_the_living(setup: Setup) {
    let (holder, other) = (setup.run().await, setup.run().await);
    claimed(&holder).await.unwrap();
    let heartbeats = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            holder.heartbeat().await.unwrap();
        }
    };
    tokio::select! {
        claim = other.take_over() => assert!(claim.unwrap().is_none()),
        () = heartbeats => {}
    }

    let soon = format!("UPDATE runs SET alive_until = alive_until - 29000000 WHERE id = {}", holder.id());
    drop(holder);
    setup.database.execute(&soon).await;
    assert!(other.take_over().await.unwrap().is_some());
}

#[tokio::test]
async fn on_one_machine_a_dead_runs_lease_is_free_at_once() {
    let setup = Setup::sqlite().await;
    let (dead, next) = (setup.run().await, setup.run().await);
    claimed(&dead).await.unwrap();
    drop(dead);
    let statuses: Vec<_> = setup.catalog.runs(9).await.unwrap().iter().map(|run| run.status).collect();
    assert_eq!(statuses, [RunStatus::Running, RunStatus::Interrupted]);
    next.heartbeat().await.unwrap();
    assert!(claimed(&next).await.is_some());
}

pub(crate) async fn one_server_maintains_a_dataset_and_any_live_sweep_outranks_it(setup: Setup) {
    let (first, second) = (Maintainer::new(setup.reopen().await), Maintainer::new(setup.reopen().await));
    let claims = async || [first.claim(&id("prod/a")).await.unwrap(), second.claim(&id("prod/a")).await.unwrap()];
    assert_eq!([claims().await, claims().await], [[true, false]; 2]);

    let sweep = setup.run().await;
    assert_eq!(claimed(&sweep).await.unwrap(), "prod/a");
    assert_eq!(claims().await, [false, false]);
    setup.lapse(sweep.id()).await;
    assert_eq!(claims().await, [true, false]);

    first.release_all().await.unwrap();
    assert!(second.claim(&id("prod/a")).await.unwrap());
    assert!(!first.claim(&id("prod/a")).await.unwrap());
    setup.database.execute("UPDATE leases SET maintained_until = 1").await;
    assert_eq!(claims().await, [true, false], "a dead server's lease lapses");
    assert!(!first.claim(&id("prod/unknown")).await.unwrap());
}
