//! Creating, migrating and copying a catalog.

use lake_catalog::{
    Catalog, DatasetOutcome, ErasureDetails, ErasureKind, ErasureState, ErasureStep, Error, Filter, NewErasure,
    RetentionWindow, Role, Root, Secret,
};
use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

use crate::leases::finished;
use crate::setup::{Database, NOW, Setup, id, target};

pub(crate) async fn programs_that_create_the_catalog_at_once_all_open_it(setup: Setup) {
    let empty = setup.database.sibling().await;
    for catalog in futures::future::join_all([(); 6].map(|()| Catalog::open(&empty.url))).await {
        assert_eq!(catalog.unwrap().view().await.unwrap().environments().await.unwrap(), []);
    }
}

pub(crate) async fn a_catalog_from_a_later_release_is_refused(setup: Setup) {
    let later = "INSERT INTO _sqlx_migrations SELECT 9999, 'later', installed_on, success, checksum, 0
                 FROM _sqlx_migrations WHERE version = 1";
    setup.database.execute(later).await;
    assert!(matches!(Catalog::open(&setup.database.url).await, Err(Error::TooNew { format: 9999 })));
}

/// The released migrations, each with the start of the checksum that catalogs hold.
const RELEASED: [(&str, u32); 13] = [
    (include_str!("../../migrations/0001_initial.sql"), 0x1a5e_d57f),
    (include_str!("../../migrations/0002_passes.sql"), 0xfdae_77fb),
    (include_str!("../../migrations/0003_cold_tier.sql"), 0x1ab5_b352),
    (include_str!("../../migrations/0004_serving.sql"), 0xc537_06e7),
    (include_str!("../../migrations/0005_safety.sql"), 0x1200_d68d),
    (include_str!("../../migrations/0006_braked.sql"), 0xea05_4f89),
    (include_str!("../../migrations/0007_dataset_settings.sql"), 0x24fb_6801),
    (include_str!("../../migrations/0008_copies.sql"), 0xe6ba_d0bc),
    (include_str!("../../migrations/0009_erasures.sql"), 0x0877_9a0d),
    (include_str!("../../migrations/0010_maintenance.sql"), 0x0228_74e2),
    (include_str!("../../migrations/0011_rules.sql"), 0xf504_32a7),
    (include_str!("../../migrations/0012_policy_files.sql"), 0x891f_d4af),
    (include_str!("../../migrations/0013_lists.sql"), 0x37a8_af69),
];

async fn of_format(format: usize, setup: &Setup) -> Database {
    let migration = |(version, &(sql, checksum)): (i64, &(&'static str, u32))| {
        let migration = Migration::new(version, "released".into(), MigrationType::Simple, sql.into_sql_str(), false);
        assert_eq!(migration.checksum[..4], checksum.to_be_bytes(), "migration {version} was edited");
        migration
    };
    // Every checksum is checked, also those of the migrations that this catalog does not get.
    let mut migrations: Vec<_> = (1..).zip(&RELEASED).map(migration).collect();
    migrations.truncate(format);
    let migrator = Migrator::with_migrations(migrations);
    let database = setup.database.sibling().await;
    migrator.run(&mut database.execute("SELECT 1").await).await.unwrap();
    database
}

pub(crate) async fn a_catalog_of_the_first_format_opens_whole(setup: Setup) {
    let old = of_format(1, &setup).await;
    old.execute(
        "INSERT INTO environments VALUES ('prod', 0, 60);
         INSERT INTO datasets VALUES ('prod', 'a', '/a', 'ts', NULL, 1, NULL, 2, 20);
         INSERT INTO leases (environment, name) VALUES ('prod', 'a');
         INSERT INTO runs VALUES (7, 'operator', NULL, 1, 1, 2, 0, 1, 0);",
    )
    .await;

    let catalog = Catalog::open(&old.url).await.unwrap();
    let dataset = catalog.view().await.unwrap().dataset(&id("prod/a")).await.unwrap();
    assert_eq!((dataset.policy.window.cold_days(), dataset.grace_seconds), (20, 60));
    assert_eq!(catalog.view().await.unwrap().totals(None).await.unwrap()[0].datasets, 1);
    let run = catalog.runs(1).await.unwrap().remove(0);
    assert_eq!((run.id, run.pass, run.swept), (7, 7, 1));
}

pub(crate) async fn a_catalog_of_format_1_opens_whole(setup: Setup) {
    let old = of_format(5, &setup).await;
    old.execute(include_str!("format_1.sql")).await;

    let catalog = Catalog::open(&old.url).await.unwrap();
    let token = catalog.token(&Secret::new("a made-up secret")).await.unwrap().unwrap();
    assert_eq!((token.role, token.environment), (Role::Admin, "prod".parse().ok()));
    let run = catalog.runs(1).await.unwrap().remove(0);
    assert_eq!((run.datasets[0].rows_expired, run.datasets[0].bytes_moved), (20, 3514));
    assert_eq!(catalog.start_run("operator", None, NOW, NOW).await.unwrap().id(), run.id + 1);

    let mut view = catalog.view().await.unwrap();
    let [events, logs] = &view.datasets(None).await.unwrap()[..] else { panic!("it had two datasets") };
    assert_eq!((events.policy.window.cold_days(), events.grace_seconds), (2, 3 * 86_400));
    assert_eq!((events.cold_tier.as_deref(), events.sweep_state.baseline.as_ref().unwrap().rows), (Some("/cold"), 20));
    assert_eq!((logs.policy.window.cold_days(), logs.policy.erase_after_days), (90, Some(30)));
    assert_eq!((events.holds.len(), logs.holds[0].reason.as_str()), (0, "the auditor's request"));
    assert_eq!(view.roots().await.unwrap()[0].time_column.as_ref().unwrap().name, "ts");
    assert!(view.known_uris().await.unwrap().contains(&"/data/old.lance".to_owned()));
    assert_eq!(view.audit_records(&Filter::default(), None).await.unwrap().len(), 13);
    assert_eq!(view.spans(events.id.environment()).await.unwrap()[0].1.as_ref().unwrap()[0].len(), 2);
    let [meta, prod] = &view.totals(None).await.unwrap()[..] else { panic!("it had two environments") };
    assert_eq!((meta.environment.system, prod.rows, prod.cold_bytes, prod.datasets_held), (true, 60, 3541, 1));
}

pub(crate) async fn a_brake_that_format_1_stored_as_text_is_still_known(setup: Setup) {
    let old = of_format(5, &setup).await;
    old.execute(
        "INSERT INTO environments (name, is_system, grace_seconds) VALUES ('prod', 0, 60);
         INSERT INTO datasets (environment, name, uri, refresh_indices)
         VALUES ('prod', 'a', '/a', 1), ('prod', 'b', '/b', 1), ('prod', 'c', '/c', 1), ('prod', 'd', '/d', 1);
         INSERT INTO leases (environment, name, last_error)
         VALUES ('prod', 'a', 'the brake skipped it: 9 of its 10 rows would expire'), ('prod', 'b', NULL),
                ('prod', 'c', '/data/the brake.lance: not found'), ('prod', 'd', 'The Brakes: not found');",
    )
    .await;

    let datasets = Catalog::open(&old.url).await.unwrap().view().await.unwrap().datasets(None).await.unwrap();
    let braked: Vec<_> = datasets.iter().map(|dataset| dataset.sweep_state.braked).collect();
    assert_eq!(braked, [true, false, false, false]);
    assert_eq!(datasets[0].last_error.as_deref(), Some("the brake skipped it: 9 of its 10 rows would expire"));
}

pub(crate) async fn an_override_of_format_1_still_covers_erasure(setup: Setup) {
    let old = of_format(5, &setup).await;
    old.execute(
        "INSERT INTO environments (name, is_system) VALUES ('prod', 0);
         INSERT INTO environment_policies (environment, hot_days, cold_days, erase_after_days) VALUES ('prod', 7, 30, 20);
         INSERT INTO datasets (environment, name, uri, refresh_indices, hot_days, cold_days, erase_after_days)
         VALUES ('prod', 'a', '/a', 1, 7, 99, NULL), ('prod', 'b', '/b', 1, 7, 99, 5), ('prod', 'c', '/c', 1, NULL, NULL, NULL);
         INSERT INTO leases (environment, name) VALUES ('prod', 'a'), ('prod', 'b'), ('prod', 'c');",
    )
    .await;

    let datasets = Catalog::open(&old.url).await.unwrap().view().await.unwrap().datasets(None).await.unwrap();
    let erasure: Vec<_> = datasets.iter().map(|dataset| dataset.policy.erase_after_days).collect();
    assert_eq!(erasure, [None, Some(5), Some(20)]);
}

pub(crate) async fn the_erasures_in_progress_in_format_1_become_requests(setup: Setup) {
    let old = of_format(5, &setup).await;
    old.execute(
        "INSERT INTO environments (name, is_system) VALUES ('prod', 0);
         INSERT INTO environment_policies (environment, hot_days, cold_days, erase_after_days) VALUES ('prod', 7, 30, 20);
         INSERT INTO datasets (environment, name, uri, refresh_indices)
         VALUES ('prod', 'owed', '/a', 1), ('prod', 'scrubbed', '/b', 1), ('prod', 'settled', '/c', 1);
         INSERT INTO leases (environment, name, swept_at, unerased_since, erasing)
         VALUES ('prod', 'owed', 9000000, 5000000, 0), ('prod', 'scrubbed', 9000000, NULL, 1), ('prod', 'settled', 9000000, NULL, 0);",
    )
    .await;

    let catalog = Catalog::open(&old.url).await.unwrap();
    assert_eq!(catalog.runs(1).await.unwrap(), []);
    let mut view = catalog.view().await.unwrap();
    let requests = view.erasures(&Filter::default(), None, Some(ErasureState::Open)).await.unwrap();
    let deadlines: Vec<_> =
        requests.iter().map(|one| (one.datasets[0].dataset.as_str(), one.deadline.timestamp())).collect();
    assert_eq!(deadlines, [("prod/scrubbed", 9 + 20 * 86_400), ("prod/owed", 5 + 20 * 86_400)]);
    assert_eq!(view.audit_records(&Filter::default(), None).await.unwrap(), []);
}

/// All that can be read from a catalog.
async fn contents(catalog: &Catalog) -> String {
    let (runs, mut view) = (catalog.runs(999).await.unwrap(), catalog.view().await.unwrap());
    let mut known = view.known_uris().await.unwrap();
    known.sort();
    let settings = (view.environments().await, view.datasets(None).await, view.roots().await, known);
    let settings = (settings, view.tokens().await, view.totals(None).await);
    let settings =
        (settings, view.erasures(&Filter::default(), None, None).await, view.unfinished_erasures("/a").await);
    format!(
        "{settings:?} {:?} {:?} {runs:?}",
        view.audit_records(&Filter::default(), None).await,
        view.cache(&id("prod/a")).await
    )
}

pub(crate) async fn a_copy_is_whole_and_needs_an_empty_target(setup: Setup) {
    let source = Setup::sqlite().await;
    source.register((0..250).map(|number| format!("prod/{number}' é"))).await;
    let mut change = source.change().await;
    change.set_policy(&target("prod"), RetentionWindow::new(3, 30).ok()).await.unwrap();
    change.set_policy(&target("prod/a"), RetentionWindow::new(1, 9).ok()).await.unwrap();
    change.set_cold_tier(&"prod".parse().unwrap(), Some("s3://cold")).await.unwrap();
    change.follow(&Root::new("/", "prod".parse().unwrap(), None)).await.unwrap();
    change.create_token("ada", lake_catalog::Role::Admin, None).await.unwrap();
    change.unregister(&id("prod/7' é")).await.unwrap();
    let details = ErasureDetails { column: Some("user".to_owned()), ..ErasureDetails::default() };
    let forget = NewErasure {
        kind: ErasureKind::Forget,
        scope: target("prod"),
        requested_at: NOW,
        deadline: NOW,
        details,
        selector: Some(vec![0, 255]),
    };
    let dataset = change.dataset(&id("prod/a")).await.unwrap();
    change.open_erasure(&forget, &[(&dataset, ErasureStep::Scrub)]).await.unwrap();
    change.commit().await.unwrap();
    let run = source.catalog.start_run("operator", Some(&target("prod/a")), NOW, NOW).await.unwrap();
    run.claim().await.unwrap().unwrap();
    let (mut release, mut outcome) = (finished(Some(b"\0\xff")), DatasetOutcome::default());
    (outcome.dataset, outcome.error) = ("prod/a".to_owned(), Some("a \0 in it".to_owned()));
    release.outcome = Some(outcome);
    run.release(&id("prod/a"), &release).await.unwrap();

    let empty = setup.database.sibling().await;
    let copy = Catalog::open(&empty.url).await.unwrap();
    assert!(source.catalog.copy_to(&copy).await.unwrap_err().to_string().contains("still sweeping"));
    run.finish(0, 0, false, NOW).await.unwrap();
    let before = contents(&setup.catalog).await;
    assert!(source.catalog.copy_to(&setup.catalog).await.unwrap_err().to_string().contains("not empty"));
    assert_eq!(contents(&setup.catalog).await, before);

    assert_eq!(source.catalog.copy_to(&copy).await.unwrap()["datasets"], 250);
    assert_eq!(contents(&copy).await, contents(&source.catalog).await);
    assert_eq!(copy.start_run("operator", None, NOW, NOW).await.unwrap().id(), run.id() + 1);
}

#[tokio::test]
async fn a_locked_file_can_be_read_and_says_why_it_cannot_be_changed() {
    let setup = Setup::sqlite().await;
    let _lock = setup.database.execute("BEGIN IMMEDIATE").await;
    let catalog = setup.reopen().await;
    assert_eq!(catalog.view().await.unwrap().datasets(None).await.unwrap().len(), 1);
    assert!(matches!(catalog.change("operator", NOW).await, Err(Error::Locked)));
}
