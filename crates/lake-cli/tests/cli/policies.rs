use serde_json::{Value, json};

use crate::world::{World, assert_screen, files};

fn pick(document: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| document[key].clone()).collect()
}

#[test]
fn retention_commands_print_the_keys_of_the_contract() {
    let (world, _) = World::with_events();
    let get = |target: &str| {
        pick(&world.json(&format!("retention get {target}")), &["hot_days", "cold_days", "is_default", "bounds"])
    };
    assert_eq!(get("prod/events"), json!([7, 30, false, {"min": 1, "max": 3650}]));

    let set = world.json("retention set prod --hot-days 10 --cold-days 40");
    assert_eq!(pick(&set, &["policy", "attached"]), json!(["__env:prod", 1]));
    assert_eq!(pick(&world.json("retention clear prod"), &["cleared", "detached"]), json!([true, 1]));
    assert_eq!(pick(&world.json("retention clear prod"), &["cleared", "detached"]), json!([false, 0]));
    assert_eq!(get("prod"), json!([7, 90, true, {"min": 1, "max": 3650}]));

    let audit = world.json("audit --limit 2");
    let records: Vec<_> = audit["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(|record| json!([record["action"], record["before"]["cold_days"], record["after"]["cold_days"]]))
        .collect();
    assert_eq!(
        records,
        [json!(["environment.lake_retention_cleared", 40, 90]), json!(["environment.lake_retention_set", 30, 40])]
    );
}

#[test]
fn with_no_terminal_and_no_yes_a_shortening_change_is_not_made() {
    let (world, _) = World::with_events();
    world.append(&world.table("young"), 0..3);
    let before = world.json("audit");
    assert_screen!(world.transcript(&[
        "retention set prod --hot-days 7 --cold-days 20",
        "dataset register prod/young db/young.lance --time-column ts",
        "dataset discover prod db --time-column ts",
    ]));
    assert_eq!(world.json("audit"), before);
}

#[test]
fn registering_again_in_any_spelling_changes_nothing() {
    let (world, table) = World::with_events();
    let before = world.json("audit");
    for line in [format!("file://{table}/ --time-column ts"), "./db/../db/events.lance".to_owned()] {
        let report = world.json(&format!("dataset register prod/events {line}"));
        assert_eq!(pick(&report, &["changed", "time_column"]), json!([false, "ts"]));
    }
    assert_eq!(world.run("dataset register prod/again db/events.lance/").code, 2);
    assert_eq!(world.json("audit"), before);
}

#[test]
fn an_operator_sets_up_and_takes_down_an_environment() {
    let world = World::new();
    for name in ["events", "team/logs"] {
        world.append(&world.table(name), 0..40);
    }
    let tables = files(world.directory.join("db"));
    assert_screen!(world.transcript(&[
        "env list",
        "env create prod",
        "dataset discover prod db",
        "dataset discover prod db --time-column ts --yes",
        "retention set prod/events --hot-days 7 --cold-days 365",
        "retention set prod --hot-days 7 --cold-days 30 --yes",
        "env show prod",
        "dataset set prod/events --no-time-column --refresh-indices false",
        "dataset discover prod db --forget",
        "dataset unregister prod/events",
        "env delete prod",
    ]));
    let mut left = files(world.directory.join("db"));
    left.retain(|path, _| !path.to_str().unwrap().contains("_refs/lake/id-"));
    assert_eq!(left, tables);
}
