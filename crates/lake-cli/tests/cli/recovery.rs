use lake_engine::testing::Fixture;
use lake_engine_lance::LanceFixture;

use crate::world::{World, files, ids, versions, wait};

#[test]
fn a_table_that_will_not_open_is_mended_in_two_commands() {
    let world = World::new();
    let table = world.table("events");
    for days in [0..10, 10..20, 20..30] {
        world.append(&table, days);
    }
    wait(LanceFixture.lose_file(&table, 15));
    let manifests = files(format!("{table}/_versions")).into_keys();
    // The newest manifest has the lowest name.
    std::fs::write(manifests.min().unwrap(), "").unwrap();
    let damaged = files(table.as_str());

    let verified = world.run("verify db");
    assert_eq!(verified.code, 1, "{verified:?}");
    assert!(verified.stdout.contains("lake repair"), "{verified:?}");
    for line in ["repair db", "repair db --max-rows-lost 9"] {
        let refused = world.run(line);
        assert_eq!(refused.code, 2, "{refused:?}");
        assert!(refused.stderr.contains("10 unreadable rows"), "{refused:?}");
        assert_eq!(files(table.as_str()), damaged);
    }

    world.json("repair db --max-rows-lost 10");
    assert_eq!(ids(&table), (0..10).chain(20..30).collect::<Vec<_>>());
    world.json("verify db --deep");
    assert!(!world.directory.join("home").exists());
}

#[test]
fn a_bad_delete_stands_out_and_is_rolled_back() {
    let world = World::new();
    let table = world.table("events");
    for day in 0..12 {
        world.append(&table, day..day + 1);
    }
    wait(LanceFixture.delete(&table, &[2, 3, 5]));

    let history = world.run("history db/events.lance").stdout;
    let lines: Vec<_> = history.lines().skip(1).collect();
    assert_eq!(lines.len(), 3, "{history}");
    assert!(lines[0].contains("delete") && lines[0].contains(" -3"), "{history}");
    assert!(lines[1].contains("12 appends") && lines[1].contains("+12"), "{history}");

    assert_eq!(world.run("rollback db/events.lance --to 13").code, 2);
    assert_eq!(ids(&table).len(), 9);
    world.json("rollback db/events.lance --to 13 --yes");
    assert_eq!((ids(&table), versions(&table)), ((0..12).collect(), 15));
}
