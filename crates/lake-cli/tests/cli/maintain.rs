use crate::world::{World, assert_screen, files, ids, versions};

#[test]
fn maintain_asks_before_it_removes_a_version_that_may_be_in_use() {
    let world = World::new();
    let table = world.table("t");
    (0..12).for_each(|age| world.append(&table, age..age + 1));
    let before = files(table.as_str());
    let unchanged = world.transcript(&["maintain db/t.lance", "maintain db/t.lance --dry-run"]);
    assert_eq!(files(table.as_str()), before);

    let changed =
        world.transcript(&["maintain db/t.lance --grace 1h", "maintain db/t.lance --yes", "maintain db/t.lance"]);
    assert_screen!(format!("{unchanged}\n{changed}"));
    assert_eq!((versions(&table), ids(&table)), (10, Vec::from_iter(0..12)));
    assert!(!world.directory.join("home").exists(), "it needs no catalog");
}

#[test]
fn maintain_reports_the_bytes_that_came_and_went() {
    let world = World::new();
    let table = world.table("t");
    (0..5).for_each(|age| world.append(&table, age..age + 1));
    let before = files(table.as_str());
    let report = world.json("LAKE_LANCE_RETAIN_VERSIONS=1 maintain db/t.lance --grace 0s");
    let after = files(table.as_str());

    let freed: u64 = before.iter().filter(|(path, _)| !after.contains_key(*path)).map(|(_, size)| size).sum();
    let written: u64 = after.iter().filter(|(path, _)| !before.contains_key(*path)).map(|(_, size)| size).sum();
    let reported = ["versions_removed", "bytes_freed", "bytes_written"].map(|key| report[key].as_u64().unwrap());
    assert_eq!(reported, [6, freed, written]);
}
