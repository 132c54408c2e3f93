//! What a sweep reads, counted in the engine's log.

use std::fs;
use std::path::Path;

use chrono::TimeDelta;
use lake_engine::testing::Fixture;
use lake_engine_lance::LanceFixture;

use crate::world::{World, files, ids, versions, wait};

/// A sweep's listings, manifest loads and time column scans.
fn reads(world: &World, flags: &str) -> [usize; 3] {
    let output = world.run(&format!("LAKE_LOG=lake_engine_lance=debug sweep {flags}"));
    assert_eq!(output.code, 0, "{output:?}");
    [": listing", ": loading the manifest", ": reading the time column"]
        .map(|event| output.stderr.matches(event).count())
}

#[test]
fn an_idle_table_costs_two_listings() {
    let (world, _) = World::with_events();
    assert!(reads(&world, "--grace 0s").iter().all(|count| *count > 0));
    assert_eq!(reads(&world, "--grace 0s"), [2, 0, 0]);
}

#[test]
fn a_wholly_expired_fragment_is_dropped_unread_and_only_a_straddler_is_scanned() {
    let (world, table) = World::with_events();
    let as_of = |days_ago: i64| format!("--now {}", (world.now - TimeDelta::days(days_ago)).to_rfc3339());
    assert_eq!(reads(&world, &as_of(40))[2], 3, "each fragment is read once");

    assert_eq!((reads(&world, &as_of(15))[2], ids(&table).len()), (0, 45));
    assert_eq!((reads(&world, &as_of(13))[2], ids(&table).len()), (2, 43), "once to expire, once to learn the rest");
}

#[test]
fn an_idle_table_is_still_visited_when_versions_come_due_or_a_tag_goes() {
    let (world, table) = World::with_events();
    wait(LanceFixture.tag(&table, "keep"));
    let removed = |grace: &str| {
        world.json(&format!("LAKE_LANCE_RETAIN_VERSIONS=1 sweep --grace {grace}"))["datasets"][0]["versions_removed"]
            .clone()
    };
    assert_eq!([removed("1h"), removed("0s"), removed("0s")], [0, 4, 0]);
    for tag in files(Path::new(table.as_str()).join("_refs")).keys() {
        fs::remove_file(tag).unwrap();
    }
    assert_eq!(removed("0s"), 1);
}

#[test]
fn cleanup_and_status_read_only_the_manifests_that_are_new() {
    let (world, table) = World::with_events();
    let manifests_read = |command: &str| {
        let output = world.run(&format!("LAKE_LANCE_RETAIN_VERSIONS=60 LAKE_LOG=lake_engine_lance=trace {command}"));
        assert_eq!(output.code, 0, "{output:?}");
        output.stderr.matches(": reading a manifest").count()
    };
    (0..60).for_each(|_| world.append(&table, 0..1));
    assert!(manifests_read("sweep --grace 0s") >= 60);
    (0..5).for_each(|_| world.append(&table, 0..1));
    assert_eq!(manifests_read("status"), 5 + 1, "the new ones, and the one of the last write");
    assert!((5..10).contains(&manifests_read("sweep --grace 0s")));
    assert_eq!(versions(&table), 60);
}
