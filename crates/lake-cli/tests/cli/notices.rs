//! Scripts tell warnings apart by the `kind` of their notices, and so does lake itself.

use lake_engine::testing::Fixture;
use lake_engine_lance::LanceFixture;
use serde_json::Value;

use crate::world::{World, wait};

/// The kinds of a report's notices, whose messages must be the strings under `key`.
fn kinds(report: &Value, key: &str) -> Vec<String> {
    let notices = report["notices"].as_array().unwrap_or_else(|| panic!("no notices in {report}"));
    assert_eq!(notices.iter().map(|notice| notice["message"].clone()).collect::<Value>(), report[key]);
    notices.iter().map(|notice| notice["kind"].as_str().unwrap().to_owned()).collect()
}

/// The report of a command that must exit 1.
fn failed(world: &World, line: &str) -> Value {
    let output = world.run(&format!("{line} --json"));
    assert_eq!(output.code, 1, "{line}: {output:?}");
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn every_report_of_a_held_dataset_has_a_notice_beside_its_warning_or_blocker() {
    let (world, _) = World::with_events();
    world.json("hold add prod/events --reason Case-7");
    for (line, report, key) in [
        ("sweep", "/datasets/0", "warnings"),
        ("sweep --dry-run", "/datasets/0", "warnings"),
        ("status", "/datasets/0", "warnings"),
        ("explain prod/events", "", "warnings"),
        ("maintain db/events.lance", "", "warnings"),
        ("purge prod/events --dry-run", "", "blockers"),
    ] {
        assert_eq!(kinds(world.json(line).pointer(report).unwrap(), key), ["held"], "{line}");
    }
    assert_eq!(kinds(&failed(&world, "purge prod/events"), "blockers"), ["held"]);
}

#[test]
fn a_recall_has_a_notice_of_the_tag_that_still_needs_the_tier() {
    let (world, table) = World::with_events();
    world.json("retention set prod --hot-days 7 --cold-days 90");
    world.json("env cold-tier set prod cold --yes");
    world.json("sweep");
    wait(LanceFixture.tag(&table, "launch"));
    let report = world.json("dataset recall prod/events");
    assert_eq!(kinds(&report, "warnings").len(), 1, "{report}");
    assert!(report["notices"][0]["message"].as_str().unwrap().contains("launch"), "{report}");
}

#[test]
fn a_purge_suggests_a_shorter_grace_period_only_if_that_is_a_blocker() {
    let (world, table) = World::with_events();
    assert_eq!(kinds(&failed(&world, "purge prod/events --yes"), "blockers"), ["grace_period"]);
    assert!(world.run("purge prod/events --yes").stderr.contains("--grace 0s"));

    wait(LanceFixture.tag(&table, "launch"));
    world.append(&table, 40..41);
    wait(LanceFixture.tag(&table, "late"));
    let line = "purge prod/events --grace 0s --yes";
    assert!(kinds(&failed(&world, line), "blockers").contains(&"pinned".to_owned()));
    assert!(world.run(line).stderr.contains("hint: resolve the blockers"));
}

#[test]
fn status_reports_the_brake_once_and_any_other_failure_as_the_last_sweeps() {
    let (world, table) = World::with_events();
    world.json("sweep");
    world.append(&table, 100..1200);
    assert_eq!(failed(&world, "sweep")["datasets"][0]["braked"], true);
    assert_eq!(kinds(&world.json("status")["datasets"][0], "warnings"), ["braked"]);
    assert!(!world.run("status").stdout.contains("last sweep failed"));

    let away = world.directory.join("away");
    std::fs::rename(table.as_str(), &away).unwrap();
    failed(&world, "sweep");
    std::fs::rename(&away, table.as_str()).unwrap();
    assert!(world.run("status").stdout.contains("last sweep failed: nothing exists"));
}

#[test]
fn status_shows_a_hold_that_only_the_table_or_only_the_catalog_can_report() {
    let (world, table) = World::with_events();
    let is_shown_as_held = |catalog: &str| {
        let screen = world.run(&format!("LAKE_HOME={catalog} status")).stdout;
        screen.lines().nth(1).unwrap().ends_with("on hold")
    };
    assert!(!is_shown_as_held("home"));
    world.json("LAKE_HOME=other env create prod");
    world.json("LAKE_HOME=other dataset register prod/events db/events.lance");
    world.json("LAKE_HOME=other hold add prod/events --reason Case-7");
    assert!(is_shown_as_held("home"));

    std::fs::remove_dir_all(table.as_str()).unwrap();
    assert_eq!([is_shown_as_held("home"), is_shown_as_held("other")], [false, true]);
}
