use std::fs;

use lake_engine::Location;

use crate::world::{World, assert_screen, files, ids};

const SWEEP: &str = "LAKE_LANCE_RETAIN_VERSIONS=1 sweep --grace 0s";

/// The table `events`, with two fragments for each of the ages 2 and 10, and the tier `cold`.
fn tiered() -> (World, Location) {
    let world = World::new();
    let table = world.table("events");
    for age in [10, 10, 2, 2] {
        world.append(&table, age..age + 1);
    }
    world.json("env create prod");
    world.json("dataset register prod/events db/events.lance --time-column ts --yes");
    world.json("env cold-tier set prod cold --yes");
    (world, table)
}

fn data_files(world: &World) -> [usize; 2] {
    let count = |directory| {
        files(world.directory.join(directory))
            .keys()
            .filter(|path| path.extension().is_some_and(|end| end == "lance"))
            .count()
    };
    ["db", "cold"].map(count)
}

#[test]
fn old_rows_are_compacted_moved_once_and_collected_when_they_expire() {
    let (world, table) = tiered();
    let [planned, done, again] =
        [" --dry-run", "", ""].map(|flag| world.json(&format!("{SWEEP}{flag}"))["datasets"][0].clone());
    for (key, count) in [("fragments_compacted", 4), ("fragments_moved", 1), ("versions_removed", 8)] {
        assert_eq!([&planned[key], &done[key], &again[key]], [count, count, 0], "{key}");
    }
    assert_eq!((ids(&table), data_files(&world)), (vec![2, 2, 10, 10], [1, 1]));

    world.json("retention set prod --hot-days 7 --cold-days 9 --yes");
    world.json(SWEEP);
    assert_eq!((ids(&table), files(world.directory.join("cold")).len()), (vec![2, 2], 0));
}

#[test]
fn a_fragment_whose_compaction_is_put_off_stays_hot() {
    let (world, _) = tiered();
    assert_eq!(world.json(&format!("{SWEEP} --max-rewrite-bytes 0"))["datasets"][0]["fragments_moved"], 0);
    assert_eq!(data_files(&world), [4, 0]);
}

#[test]
fn a_missing_cold_file_is_an_error_and_keeps_the_hot_copy() {
    let (world, _) = tiered();
    world.json("sweep");
    files(world.directory.join("cold")).into_keys().for_each(|path| fs::remove_file(path).unwrap());
    let output = world.run(SWEEP);
    assert!(output.code == 1 && output.stdout.contains("missing or incomplete"), "{output:?}");
    assert_eq!(data_files(&world), [6, 0]);
}

#[test]
fn a_renamed_table_deletes_no_cold_file_until_it_is_adopted() {
    let (world, table) = tiered();
    world.json(SWEEP);
    world.json("dataset unregister prod/events --force");
    fs::rename(table.as_str(), world.directory.join("db/renamed.lance")).unwrap();
    world.json("retention set prod --hot-days 7 --cold-days 9");
    world.json("dataset register prod/events db/renamed.lance --time-column ts --yes");
    assert!(world.run(SWEEP).stdout.contains("renamed or copied"));
    assert_eq!(data_files(&world), [1, 1]);
    world.json("dataset adopt prod/events");
    world.json(SWEEP);
    assert_eq!(data_files(&world), [1, 0]);
}

#[test]
fn an_operator_sets_a_tier_and_finds_the_way_back() {
    let (world, table) = tiered();
    assert_screen!(world.transcript(&[
        "env cold-tier set prod db/events.lance/data/cold",
        "env cold-tier set prod colder",
        "status",
        "sweep",
        "dataset unregister prod/events",
        "dataset recall prod/events",
        "env cold-tier clear prod",
        "dataset unregister prod/events",
    ]));
    fs::remove_dir_all(world.directory.join("cold")).unwrap();
    assert_eq!(ids(&table), [2, 2, 10, 10]);
}
