use lake_retention::{Consent, DiscoveryOptions};

use crate::setup::{NOW, Setup, keep, time_column};

async fn follow(setup: &Setup, environment: &str, root: &str) {
    let mut options = lake_retention::DiscoveryOptions::default();
    options.time_column = time_column();
    setup.force(&setup.retention.discovery(environment.parse().unwrap(), root, options).await.unwrap()).await;
}

async fn names(setup: &Setup) -> Vec<String> {
    let datasets = setup.retention.catalog().view().await.unwrap().datasets(None).await.unwrap();
    datasets.iter().map(|dataset| dataset.id.to_string()).collect()
}

#[tokio::test]
async fn a_sweep_registers_the_tables_that_have_appeared_and_a_dry_run_only_shows_them() {
    let setup = Setup::new().await;
    follow(&setup, "prod", "db").await;
    let table = setup.table("later", 0..100).await;

    let planned = &setup.sweep(true).await.datasets[0];
    assert_eq!((planned.discovered, planned.work.rows_expired, names(&setup).await.len()), (true, 9, 0));
    setup.sweep(false).await;
    assert_eq!((setup.rows(&table).await, names(&setup).await), (91, vec!["prod/later".to_owned()]));
}

#[tokio::test]
async fn a_question_counts_the_tables_that_the_next_sweep_would_register() {
    let setup = Setup::new().await;
    follow(&setup, "prod", "db").await;
    setup.table("later", 0..50).await;
    assert_eq!(setup.question(&keep("prod", 30), Consent::None).await.unwrap().datasets[0].rows_due, 19);
}

#[tokio::test]
async fn a_table_that_was_unregistered_stays_so() {
    let setup = Setup::new().await;
    let table = setup.table("a", 0..100).await;
    follow(&setup, "prod", "db").await;
    setup.retention.unregister(&"prod/a".parse().unwrap(), false).await.unwrap();
    assert_eq!((setup.sweep(false).await.swept, setup.rows(&table).await), (0, 100));
}

#[tokio::test]
async fn a_table_belongs_to_the_innermost_root_and_gets_a_free_name() {
    let setup = Setup::new().await;
    setup.retention.create_environment(&"vault".parse().unwrap(), false).await.unwrap();
    for (environment, root) in [("prod", "db"), ("vault", "db/archive"), ("prod", "db/more")] {
        follow(&setup, environment, root).await;
    }
    for name in ["events", "archive/events", "more/events"] {
        setup.table(name, 0..1).await;
    }
    setup.sweep(false).await;
    assert_eq!(names(&setup).await, ["prod/events", "prod/events-2", "vault/events"]);
}

#[tokio::test]
async fn a_discovery_can_be_previewed_made_once_or_made_to_leave_tables_out() {
    let setup = Setup::new().await;
    for name in ["a", "tmp/b"] {
        setup.table(name, 0..100).await;
    }
    let discovery = async |exclude: &[&str], once| {
        let mut options = DiscoveryOptions::default();
        (options.time_column, options.once) = (time_column(), once);
        options.exclude = exclude.iter().map(ToString::to_string).collect();
        setup.retention.discovery("prod".parse().unwrap(), "db", options).await
    };
    assert!(discovery(&["[a"], false).await.unwrap_err().to_string().contains("`[a` is not a glob"));

    let preview = setup.retention.preview_discovery(&discovery(&[], false).await.unwrap(), NOW).await.unwrap();
    let due: Vec<_> = preview.due.unwrap().iter().map(|impact| impact.rows_due).collect();
    assert_eq!((preview.registered, due, setup.sweep(false).await.swept), (2, vec![9, 9], 0));

    assert!(!setup.force(&discovery(&["tmp/*"], true).await.unwrap()).await.followed);
    setup.table("c", 0..1).await;
    setup.sweep(false).await;
    assert_eq!(names(&setup).await, ["prod/a"]);

    setup.force(&discovery(&["tmp/*"], false).await.unwrap()).await;
    follow(&setup, "prod", "db").await;
    setup.table("tmp/d", 0..1).await;
    setup.sweep(false).await;
    assert_eq!(names(&setup).await, ["prod/a", "prod/c"]);
}
