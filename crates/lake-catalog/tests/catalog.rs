//! The catalog, on real SQLite files.

#![cfg(test)]

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{
    Catalog, CatalogUrl, Change, DatasetId, DatasetOutcome, Error, LEASE_TIME, PolicySource, Registration,
    RetentionWindow, Run, RunStatus, Target, Timestamp,
};
use serde_json::json;
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;

const NOW: Timestamp = Timestamp::from_timestamp_nanos(1_800_000_000_000_000_000);

struct Setup {
    catalog: Catalog,
    url: CatalogUrl,
    _home: TempDir,
}

impl Setup {
    /// A catalog with the dataset `prod/a`.
    async fn new() -> Self {
        let home = TempDir::new().unwrap();
        let url = CatalogUrl::sqlite(home.path().join("odd ?#% name/catalog.db"));
        let setup = Self { catalog: Catalog::open(&url).await.unwrap(), url, _home: home };
        let mut change = setup.change().await;
        change.create_environment(&"prod".parse().unwrap(), false).await.unwrap();
        change.register(&id("prod/a"), &Registration::new("/a")).await.unwrap();
        change.commit().await.unwrap();
        setup
    }

    async fn change(&self) -> Change {
        self.catalog.change("operator", NOW).await.unwrap()
    }

    async fn run(&self) -> Run {
        self.catalog.start_run("operator", None, NOW, NOW).await.unwrap()
    }

    async fn other_program(&self, sql: &'static str) -> SqliteConnection {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.url.path());
        let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        connection
    }
}

fn id(text: &str) -> DatasetId {
    text.parse().unwrap()
}

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

#[test]
fn a_window_is_whole_days_within_bounds_and_cold_is_at_least_hot() {
    for (hot, cold) in [(1, 1), (7, 90), (3650, 3650)] {
        assert_eq!(RetentionWindow::new(hot, cold).unwrap().cold_days(), cold as u32);
    }
    for (hot, cold, rule) in [(0, 5, "1 to 3650"), (-1, 5, "not -1"), (1, 3651, "not 3651"), (8, 7, "at least")] {
        assert!(RetentionWindow::new(hot, cold).unwrap_err().to_string().contains(rule));
    }
}

#[test]
fn a_refused_url_is_not_repeated() {
    let error = "mysql://user:hunter2@host/db".parse::<CatalogUrl>().unwrap_err();
    assert!(!error.to_string().contains("hunter2"));
    assert_eq!("sqlite:///a%20b/c.db".parse::<CatalogUrl>().unwrap(), CatalogUrl::sqlite("/a b/c.db"));
}

#[tokio::test]
async fn the_effective_policy_is_the_override_then_the_environment_then_the_defaults() {
    let setup = Setup::new().await;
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

#[tokio::test]
async fn a_change_and_its_audit_record_commit_together_or_not_at_all() {
    let setup = Setup::new().await;
    for commit in [false, true] {
        let mut change = setup.change().await;
        change.set_policy(&target("prod"), RetentionWindow::new(3, 30).ok()).await.unwrap();
        if commit {
            change.commit().await.unwrap();
        }
    }
    let log = setup.catalog.view().await.unwrap().audit_log(None, 10).await.unwrap();
    let actions: Vec<_> = log.iter().map(|record| record.action.as_str()).collect();
    assert_eq!(actions, ["environment.lake_retention_set", "dataset.registered", "environment.created"]);
    assert_eq!((log[0].actor.as_str(), log[0].at, &log[0].before["cold_days"]), ("operator", NOW, &json!(90)));
    assert_eq!(log[0].after, json!({"policy": "__env:prod", "source": "environment", "hot_days": 3, "cold_days": 30}));
}

#[tokio::test]
async fn a_system_environment_refuses_every_policy_change() {
    let setup = Setup::new().await;
    let (mut change, name) = (setup.change().await, "system".parse().unwrap());
    change.create_environment(&name, true).await.unwrap();
    change.register(&id("system/b"), &Registration::new("/b")).await.unwrap();
    for (changed, window) in [("system", Some(RetentionWindow::default())), ("system", None), ("system/b", None)] {
        assert!(matches!(change.set_policy(&target(changed), window).await, Err(Error::SystemEnvironment { .. })));
    }
    assert!(matches!(change.set_grace(&name, Duration::ZERO).await, Err(Error::SystemEnvironment { .. })));
}

#[tokio::test]
async fn a_table_has_one_name_and_a_name_one_table() {
    let setup = Setup::new().await;
    let mut change = setup.change().await;
    assert!(!change.register(&id("prod/a"), &Registration::new("/a")).await.unwrap());
    for (name, uri) in [("prod/b", "/a"), ("prod/a", "/b")] {
        assert!(matches!(change.register(&id(name), &Registration::new(uri)).await, Err(Error::Taken { .. })));
    }
    let odd = id("prod/'); DROP TABLE datasets; --");
    change.register(&odd, &Registration::new("/$1")).await.unwrap();
    assert_eq!(change.dataset_at("/$1").await.unwrap().unwrap().id, odd);
}

#[tokio::test(flavor = "multi_thread")]
async fn programs_that_create_the_catalog_at_once_all_open_it() {
    let home = TempDir::new().unwrap();
    let url = CatalogUrl::sqlite(home.path().join("catalog.db"));
    let (a, b, c) = tokio::join!(Catalog::open(&url), Catalog::open(&url), Catalog::open(&url));
    for catalog in [a, b, c] {
        assert_eq!(catalog.unwrap().view().await.unwrap().environments().await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_catalog_from_a_later_release_is_refused() {
    let setup = Setup::new().await;
    setup.other_program("INSERT INTO _sqlx_migrations VALUES (9999, 'later', 0, true, x'00', 0)").await;
    assert!(matches!(Catalog::open(&setup.url).await, Err(Error::TooNew { format: 9999 })));
}

#[tokio::test]
async fn a_locked_catalog_can_be_read_and_says_why_it_cannot_be_changed() {
    let setup = Setup::new().await;
    let _lock = setup.other_program("BEGIN IMMEDIATE").await;
    let catalog = Catalog::open(&setup.url).await.unwrap();
    assert_eq!(catalog.view().await.unwrap().datasets(None).await.unwrap().len(), 1);
    assert!(matches!(catalog.change("operator", NOW).await, Err(Error::Locked)));
}

#[tokio::test]
async fn overlapping_runs_skip_what_another_holds_or_has_finished() {
    let setup = Setup::new().await;
    let (first, second, a) = (setup.run().await, setup.run().await, id("prod/a"));
    assert!(first.claim(&a, NOW).await.unwrap().is_some());
    assert!(second.claim(&a, NOW).await.unwrap().is_none());
    first.release(&a, None, Some(b"\0cache"), NOW).await.unwrap();
    assert!(second.claim(&a, NOW).await.unwrap().is_none());

    let claim = setup.run().await.claim(&a, NOW).await.unwrap().unwrap();
    assert_eq!((claim.cache.unwrap(), claim.dataset.last_swept_at), (b"\0cache".to_vec(), Some(NOW)));
}

#[tokio::test]
async fn a_dead_runs_lease_is_free_at_once() {
    let setup = Setup::new().await;
    let (dead, next, a) = (setup.run().await, setup.run().await, id("prod/a"));
    dead.claim(&a, NOW).await.unwrap().unwrap();
    drop(dead);
    let statuses: Vec<_> = setup.catalog.runs(9, NOW).await.unwrap().iter().map(|run| run.status).collect();
    assert_eq!(statuses, [RunStatus::Running, RunStatus::Interrupted]);
    assert!(next.claim(&a, NOW).await.unwrap().is_some());
}

#[tokio::test]
async fn a_stalled_run_loses_its_lease_and_cannot_free_its_successors() {
    let setup = Setup::new().await;
    let (stalled, next, a) = (setup.run().await, setup.run().await, id("prod/a"));
    stalled.claim(&a, NOW).await.unwrap().unwrap();
    stalled.heartbeat(NOW + TimeDelta::seconds(10)).await.unwrap();
    assert!(next.claim(&a, NOW + LEASE_TIME).await.unwrap().is_none());
    assert!(next.claim(&a, NOW + LEASE_TIME * 2).await.unwrap().is_some());
    assert!(stalled.held(&a).await.unwrap().is_none());

    let mut outcome = DatasetOutcome::default();
    (outcome.dataset, outcome.rows_expired) = (a.to_string(), 5);
    stalled.release(&a, Some(&outcome), Some(b"stale"), NOW).await.unwrap();
    stalled.finish(2, 0, NOW).await.unwrap();
    assert_eq!(next.held(&a).await.unwrap().unwrap().cache, None);
    let record = setup.catalog.runs(9, NOW).await.unwrap().remove(1);
    assert_eq!((record.status, record.swept, record.datasets), (RunStatus::Succeeded, 3, vec![outcome]));
}
