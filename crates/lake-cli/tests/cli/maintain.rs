use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::world::{World, assert_screen, files, ids, versions};

#[test]
fn maintain_keeps_a_week_of_versions_unless_it_gets_a_yes() {
    let world = World::new();
    let table = world.table("t");
    (0..12).for_each(|age| world.append(&table, age..age + 1));
    let before = files(table.as_str());
    let unchanged = world.transcript(&["maintain db/t.lance --dry-run", "maintain db/t.lance --dry-run --yes"]);
    assert_eq!(files(table.as_str()), before);

    let kept = world.transcript(&["maintain db/t.lance", "maintain db/t.lance --grace 1h --yes"]);
    assert_eq!(versions(&table), 14);
    let removed = world.transcript(&["maintain db/t.lance --yes", "maintain db/t.lance"]);
    assert_screen!(format!("{unchanged}\n{kept}\n{removed}"));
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

#[test]
fn a_directory_keeps_a_week_of_versions_and_one_broken_table_stops_no_other() {
    let world = World::new();
    let tables = ["a", "broken", "team/c"].map(|name| world.table(name));
    tables.iter().for_each(|table| (0..12).for_each(|age| world.append(table, age..age + 1)));
    let manifests = files(Path::new(tables[1].as_str()).join("_versions"));
    fs::write(manifests.keys().next().unwrap(), "").unwrap();

    let output = world.run("maintain db --json");
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let of_each =
        |key: &str| Vec::from_iter(report["tables"].as_array().unwrap().iter().map(|table| table[key].clone()));
    assert_eq!((output.code, &report["errors"], &report["fragments_compacted"]), (1, &json!(1), &json!(24)));
    assert_eq!(
        (of_each("table"), of_each("versions_removed")),
        (vec![json!("a"), json!("broken"), json!("team/c")], vec![json!(0); 3])
    );
    assert!(of_each("error")[1].as_str().unwrap().contains("is empty, cut short or corrupt"), "{report}");

    assert_eq!(world.run("maintain db --grace 0s").code, 1);
    assert_eq!((versions(&tables[2]), ids(&tables[2])), (10, Vec::from_iter(0..12)));
    assert!(!world.directory.join("home").exists(), "it needs no catalog");
}

#[test]
fn maintain_leaves_the_cleanup_of_a_swept_table_to_its_sweeps_unless_a_grace_period_is_given() {
    let (world, table) = World::with_events();
    world.json("sweep");
    assert!(world.json("maintain db")["tables"][0]["notices"].to_string().contains("cleanup_left_to_sweeps"));
    let report = world.json(&format!("LAKE_LANCE_RETAIN_VERSIONS=1 maintain {table} --yes"));
    assert_eq!(
        (&report["versions_removed"], &report["notices"][0]["kind"]),
        (&json!(0), &json!("cleanup_left_to_sweeps"))
    );
    world.json("LAKE_LANCE_RETAIN_VERSIONS=1 maintain db --grace 0s");
    assert_eq!(versions(&table), 1);
}
