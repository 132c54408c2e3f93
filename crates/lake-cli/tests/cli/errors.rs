use std::fs;

use crate::world::{World, assert_screen, files};

#[test]
fn each_mistake_gets_one_clear_error_and_changes_nothing() {
    let (world, _) = World::with_events();
    world.append(&world.table("other"), 0..3);
    world.json("env create platform --system");
    fs::create_dir(world.directory.join("broken")).unwrap();
    fs::write(world.directory.join("broken/catalog.db"), "this is not a database, whatever its name may say").unwrap();
    let before = (world.json("audit"), files(world.directory.join("db")));

    assert_screen!(world.transcript(&[
        "dataset register prod/other db/missing.lance",
        "dataset register prod/other db",
        "maintain ftp://host/table",
        "dataset register prod/other db/other.lance --time-column when",
        "dataset register prod/other db/other.lance --time-column vector",
        "dataset register prod/other db/other.lance --time-column id",
        "dataset register prod/other db/other.lance --time-column id --time-unit s",
        "dataset register prod/other db/other.lance --time-column ts --time-unit s",
        "dataset register prod/events db/other.lance",
        "dataset register staging/other db/other.lance",
        "dataset discover prod db --time-column when --yes",
        "explain prod/other",
        "sweep --env staging",
        "retention set platform --hot-days 1 --cold-days 1 --yes",
        "LAKE_CATALOG_URL=sqlite://home/catalog.db?mode=ro retention set prod --hot-days 7 --cold-days 60",
        "LAKE_CATALOG_URL=sqlite://home/catalog.db?mode=ro sweep",
        "LAKE_HOME=broken status",
    ]));
    assert_eq!((world.json("audit"), files(world.directory.join("db"))), before);
}

#[test]
fn a_read_only_catalog_still_answers_questions() {
    let (world, _) = World::with_events();
    let report = world.json("LAKE_CATALOG_URL=sqlite://home/catalog.db?mode=ro sweep --dry-run");
    assert_eq!(report["datasets"][0]["rows_expired"], 30);
}
