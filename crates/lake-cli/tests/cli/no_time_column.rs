use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::world::{World, ids};

fn dry_run_after(world: &World, days: i64) -> Value {
    let now = (lake_engine::wall_clock() + TimeDelta::days(days)).format("%FT%TZ");
    world.json(&format!("sweep --dry-run --now {now}"))["datasets"][0].clone()
}

fn with_a_table_and_no_time_column() -> World {
    let world = World::new();
    world.append(&world.table("docs"), 100..110);
    world.json("env create prod");
    world.json("dataset register prod/docs db/docs.lance");
    world
}

#[test]
fn rows_age_from_their_commit_once_that_is_agreed_to() {
    let world = with_a_table_and_no_time_column();
    assert_eq!(world.json("retention set prod --keep 6w")["notices"][0]["kind"], "nothing_expires");
    assert_eq!(world.run("dataset set prod/docs --age-by written").code, 2);
    assert_eq!(dry_run_after(&world, 43)["rows_expired"], 0);

    world.json("dataset set prod/docs --age-by written --yes");
    assert_eq!(world.json("sweep")["datasets"][0]["rows_expired"], 0);
    assert_eq!([41, 43].map(|days| dry_run_after(&world, days)["rows_expired"].clone()), [0, 10]);
}

#[test]
fn an_idle_table_loses_its_rows_unless_it_is_held() {
    let world = World::new();
    let table = world.table("session");
    world.append(&table, 0..10);
    world.json("env create prod");
    world.json("dataset register prod/session db/session.lance");
    assert_eq!(world.run("retention set prod/session --drop-when-idle 10d").code, 2);
    world.json("retention set prod/session --drop-when-idle 10d --yes");

    assert_eq!(dry_run_after(&world, 9)["rows_expired"], 0);
    assert_eq!(dry_run_after(&world, 11)["rows_expired_by"], json!([{"kind": "idle", "idle_days": 10, "rows": 10}]));
    world.json("hold add prod/session --reason audit");
    assert_eq!(dry_run_after(&world, 11)["rows_expired"], 0);
    assert_eq!(ids(&table).len(), 10);
}
