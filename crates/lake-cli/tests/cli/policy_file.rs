use serde_json::json;

use crate::world::{World, assert_screen, files, ids};

const FILE: &str = "[env.prod]\nkeep = '20d'\n\n[[env.prod.tables]]\npath = 'db'\ntime_column = ['created_at', 'ts']\n";

fn save(world: &World, name: &str, text: &str) {
    std::fs::write(world.directory.join(name), text).unwrap();
}

#[test]
fn a_policy_file_is_planned_and_changes_nothing_until_it_is_agreed_to() {
    let (world, table) = World::with_events();
    save(&world, "lake.toml", FILE);
    save(&world, "typo.toml", &FILE.replace("keep", "keeep"));
    assert_screen!(world.transcript(&[
        "plan typo.toml",
        "plan --check",
        "apply --yes --max-rows-due 39",
        "apply --yes",
        "plan --check",
        "export",
    ]));
    assert_eq!(ids(&table).len(), 60);
    world.json("sweep");
    assert_eq!(ids(&table), Vec::from_iter(0..20));
}

#[test]
fn an_exported_file_plans_no_change() {
    let (world, _) = World::with_events();
    world.json("rule add prod/events old --where id>50 --keep 99d");
    world.json("retention set prod/events --max-bytes 1234567 --yes");
    save(&world, "lake.toml", &world.run("export").stdout.replace("$DIR", "."));
    assert_eq!(world.json("plan --check")["changes"], json!([]));
    world.json("retention set prod --keep 40d");
    assert_eq!(world.run("plan --check").code, 1);
}

#[test]
fn an_estimate_writes_nothing_and_counts_the_rows_that_a_sweep_would_expire() {
    let world = World::new();
    world.append(&world.table("events"), 0..60);
    let before = files(&world.directory);
    let estimate = world.json("estimate db --keep 30d");
    assert_eq!((&estimate["rows_due"], &estimate["tables"][0]["time_columns"]), (&json!(30), &json!(["ts"])));
    assert_eq!(estimate["bytes_now"], before.values().sum::<u64>());
    assert_eq!(files(&world.directory), before);
}
