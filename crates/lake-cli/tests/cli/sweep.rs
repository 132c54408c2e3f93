use lake_engine::testing::{Fixture, Row};
use lake_engine_lance::LanceFixture;

use crate::world::{World, assert_screen, files, ids, versions, wait};

/// Gives every step of a sweep something to do, and cleanup something to keep.
fn busy_world() -> (World, lake_engine::Location) {
    let (world, table) = World::with_events();
    wait(LanceFixture.tag(&table, "launch"));
    wait(LanceFixture.index(&table));
    for id in 100..112 {
        wait(LanceFixture.append(&table, &[Row { id, time: (id > 100).then_some(world.now) }]));
    }
    (world, table)
}

#[test]
fn a_sweep_deletes_exactly_the_expired_rows_and_a_second_makes_no_version() {
    let (world, table) = busy_world();
    let report = world.json("sweep --grace 0s");
    assert_eq!([&report["swept"], &report["errors"], &report["datasets"][0]["rows_expired"]], [1, 0, 30]);
    assert_eq!(ids(&table), Vec::from_iter((0..30).chain(100..112)));
    assert_eq!(versions(&table), 11);

    let before = files(table.as_str());
    let again = world.json("sweep --grace 0s");
    assert_eq!((&again["swept"], &again["datasets"][0]["status"]), (&1.into(), &"idle".into()));
    assert_eq!(files(table.as_str()), before);
}

#[test]
fn a_dry_run_writes_nothing_and_counts_what_the_sweep_then_does() {
    let (world, table) = busy_world();
    let before = files(table.as_str());
    let planned = world.json("sweep --grace 0s --dry-run");
    assert_eq!((files(table.as_str()), &world.json("runs")["runs"]), (before, &serde_json::json!([])));

    let done = world.json("sweep --grace 0s");
    for key in ["rows_expired", "rows_indexed", "fragments_compacted", "versions_removed", "bytes_freed"] {
        assert_eq!(planned["datasets"][0][key], done["datasets"][0][key], "{key}");
        assert!(done["datasets"][0][key].as_u64() > Some(0), "{key}");
    }
}

#[test]
fn a_missing_table_fails_the_sweep_but_not_the_other_datasets() {
    let (world, table) = World::with_events();
    let gone = world.table("a");
    world.json("dataset register prod/a db/a.lance");
    std::fs::remove_dir_all(gone.as_str()).unwrap();
    assert_screen!(world.transcript(&["sweep", "status", "runs"]));
    assert_eq!(ids(&table).len(), 30);

    let output = world.run("sweep --json");
    let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, &report["swept"], &report["errors"]), (1, &1.into(), &1.into()));
}

#[test]
fn status_and_explain_say_what_is_due_and_why_the_rest_is_kept() {
    let (world, _) = busy_world();
    assert_screen!(world.transcript(&["status", "explain prod/events", "sweep", "status", "explain prod/events"]));
}

#[test]
fn expired_bytes_stay_on_disk_until_their_versions_go() {
    let (world, _) = World::with_events();
    let expired_bytes = || world.json("status")["datasets"][0]["expired_bytes"].as_u64().unwrap();
    let due = expired_bytes();
    world.json("sweep");
    assert_eq!(expired_bytes(), due);
    world.json("LAKE_LANCE_RETAIN_VERSIONS=1 sweep --grace 0s");
    assert_eq!((due > 0, expired_bytes()), (true, 0));
}

#[test]
fn the_demo_halves_its_tables() {
    let world = World::new();
    let report = world.json("demo --dir demo");
    let (before, after) = (&report["before"][0], &report["after"][0]);
    assert_eq!([&before["rows"], &after["rows"], &after["unindexed_rows"]], [144_000, 72_000, 0]);
    assert!(after["bytes"].as_u64().unwrap() * 3 < before["bytes"].as_u64().unwrap() * 2);
    assert_eq!(world.json("LAKE_HOME=demo status")["datasets"].as_array().unwrap().len(), 2);
    assert!(!world.directory.join("home").exists());
}
