//! Environments, datasets, policies and the audit log.

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{DatasetOutcome, Error, Filter, IDLE_RUN_DAYS, PolicySource, Registration, RetentionWindow};
use serde_json::json;

use crate::leases::finished;
use crate::setup::{NOW, Setup, id, target};

pub(crate) async fn the_effective_policy_is_the_override_then_the_environment_then_the_defaults(setup: Setup) {
    let mut change = setup.change().await;
    let steps = [
        ("prod", Some(30), PolicySource::Environment, 30),
        ("prod/a", Some(10), PolicySource::Dataset, 10),
        ("prod", Some(60), PolicySource::Dataset, 10),
        ("prod/a", None, PolicySource::Environment, 60),
        ("prod", None, PolicySource::Default, 90),
    ];
    for (changed, days, source, effective) in steps {
        let window = days.map(|days| RetentionWindow::new(1, days).unwrap());
        assert!(change.set_policy(&target(changed), window).await.unwrap());
        let policy = change.policy(&target("prod/a")).await.unwrap();
        assert_eq!((policy.source, policy.window.cold_days()), (source, effective));
    }
    assert!(!change.set_policy(&target("prod"), None).await.unwrap());
}

pub(crate) async fn a_change_and_its_audit_record_commit_together_or_not_at_all(setup: Setup) {
    for commit in [false, true] {
        let mut change = setup.change().await;
        change.set_policy(&target("prod"), RetentionWindow::new(3, 30).ok()).await.unwrap();
        if commit {
            change.commit().await.unwrap();
        }
    }
    let log = setup.catalog.view().await.unwrap().audit_records(&Filter::default(), None).await.unwrap();
    let actions: Vec<_> = log.iter().map(|record| record.action.as_str()).collect();
    assert_eq!(actions, ["environment.lake_retention_set", "dataset.registered", "environment.created"]);
    assert_eq!((log[0].actor.as_str(), log[0].at, &log[0].before["cold_days"]), ("operator", NOW, &json!(90)));
    assert_eq!(
        log[0].after,
        json!({"erase_after_days": null, "policy": "__env:prod", "source": "environment", "hot_days": 3, "cold_days": 30})
    );
}

pub(crate) async fn a_system_environment_refuses_every_policy_change(setup: Setup) {
    let (mut change, name) = (setup.change().await, "system".parse().unwrap());
    change.create_environment(&name, true).await.unwrap();
    change.register(&id("system/b"), &Registration::new("/b")).await.unwrap();
    for (changed, window) in [("system", Some(RetentionWindow::default())), ("system", None), ("system/b", None)] {
        assert!(matches!(change.set_policy(&target(changed), window).await, Err(Error::SystemEnvironment { .. })));
    }
    assert!(matches!(change.set_grace(&name, Duration::ZERO).await, Err(Error::SystemEnvironment { .. })));
}

pub(crate) async fn a_table_has_one_name_and_a_name_one_table(setup: Setup) {
    let mut change = setup.change().await;
    assert!(!change.register(&id("prod/a"), &Registration::new("/a")).await.unwrap());
    for (name, uri) in [("prod/b", "/a"), ("prod/a", "/b")] {
        assert!(matches!(change.register(&id(name), &Registration::new(uri)).await, Err(Error::Taken { .. })));
    }
    let odd = id("prod/'); DROP TABLE datasets; --");
    change.register(&odd, &Registration::new("/$1")).await.unwrap();
    assert_eq!(change.dataset_at("/$1").await.unwrap().unwrap().id, odd);
}

pub(crate) async fn changes_run_one_at_a_time(setup: Setup) {
    let create = async |name: &str| {
        let catalog = setup.reopen().await;
        let mut change = catalog.change("operator", NOW).await.unwrap();
        let created = change.create_environment(&name.parse().unwrap(), false).await.unwrap();
        change.commit().await.unwrap();
        created
    };
    let created = futures::future::join_all(["b", "b", "Z", "b", "_"].iter().copied().map(&create)).await;
    assert_eq!(created.iter().filter(|created| **created).count(), 3);
    let environments = setup.catalog.view().await.unwrap().environments().await.unwrap();
    assert_eq!(environments.iter().map(|found| found.name.as_str()).collect::<Vec<_>>(), ["Z", "_", "b", "prod"]);
}

pub(crate) async fn a_view_stays_as_it_was(setup: Setup) {
    let other = setup.reopen().await;
    let mut view = other.view().await.unwrap();
    let before = view.datasets(None).await.unwrap();
    setup.register(["prod/b"]).await;
    assert_eq!(view.datasets(None).await.unwrap(), before);
}

pub(crate) async fn only_idle_runs_are_pruned_and_no_total_changes(setup: Setup) {
    let sweep = async |days: u32, rows_expired: u64| {
        let now = NOW + TimeDelta::days(days.into());
        let run = setup.catalog.start_run("operator", None, now, now).await.unwrap();
        run.claim().await.unwrap().unwrap();
        let (mut release, mut outcome) = (finished(None), DatasetOutcome::default());
        (outcome.dataset, outcome.rows_expired) = ("prod/a".to_owned(), rows_expired);
        release.outcome = Some(outcome).filter(|_| rows_expired > 0);
        run.release(&id("prod/a"), &release).await.unwrap();
        run.finish(u64::from(rows_expired == 0), 0, false, now).await.unwrap();
        setup.catalog.runs(9).await.unwrap().iter().map(|run| run.id).collect::<Vec<_>>()
    };
    sweep(0, 5).await;
    sweep(1, 0).await;
    assert_eq!(sweep(1 + IDLE_RUN_DAYS, 0).await, [3, 2, 1]);
    assert_eq!(sweep(2 + IDLE_RUN_DAYS, 0).await, [4, 3, 1]);
    let mut view = setup.catalog.view().await.unwrap();
    assert_eq!(view.totals(None).await.unwrap()[0].rows_expired, 5);
    assert_eq!(view.audit_records(&Filter::default(), None).await.unwrap().len(), 2);
}
