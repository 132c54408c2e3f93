use crate::world::{World, files, versions};

#[test]
fn lance_retention_values_are_validated_before_storage_open() {
    let world = World::new();
    let table = world.table("t");
    (0..14).for_each(|age| world.append(&table, age..age + 1));
    let before = files(&world.directory);

    for value in ["0", "10001", "99999999999999999999999", "ten", "-1", "1.5", ""] {
        for command in ["env create prod", "sweep", "maintain db/t.lance --yes", "demo --dir demo"] {
            let output = world.run(&format!("LAKE_LANCE_RETAIN_VERSIONS={value} {command}"));
            assert_eq!(output.code, 2, "{output:?}");
            assert!(output.stderr.contains("LAKE_LANCE_RETAIN_VERSIONS") && output.stderr.contains("from 1 to 10000"));
        }
    }
    assert_eq!(files(&world.directory), before);
    assert_eq!(world.directory.read_dir().unwrap().count(), 1, "no directory was made either");

    for (variable, left) in [("LAKE_LANCE_RETAIN_VERSIONS=10000 ", 16), ("", 10), ("LAKE_LANCE_RETAIN_VERSIONS=3 ", 3)]
    {
        world.json(&format!("{variable}maintain db/t.lance --yes"));
        assert_eq!(versions(&table), left);
    }
}

#[test]
fn other_bad_values_exit_2_before_the_catalog_is_created() {
    let world = World::new();
    let cases = [
        ("LAKE_GRACE=soon env list", "LAKE_GRACE"),
        ("LAKE_HOME= env list", "LAKE_HOME"),
        ("LAKE_CATALOG_URL=mysql://user:hunter2@host/db env list", "LAKE_CATALOG_URL"),
        ("sweep --grace 7", "such as 0s"),
        ("sweep --now 2999-01-01", "--dry-run"),
        ("sweep --now yesterday", "RFC 3339"),
        ("sweep --jobs 0", "--jobs"),
        ("retention set prod --hot-days 9 --cold-days 8", "at least hot_days"),
        ("retention set prod --hot-days -1 --cold-days 8", "from 1 to 3650"),
        ("dataset register events db/events.lance", "ENV/NAME"),
    ];
    for (line, cause) in cases {
        let output = world.run(&format!("{line} --json"));
        assert_eq!(output.code, 2, "{output:?}");
        assert!(output.stderr.contains(cause) && !format!("{output:?}").contains("hunter2"), "{output:?}");
        assert!(serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap()["error"].is_string());
    }
    assert_eq!(world.directory.read_dir().unwrap().count(), 0);
}

#[test]
fn the_grace_period_comes_from_the_flag_then_the_variable_then_the_environment() {
    let (world, _) = World::with_events();
    let removed = |variable: &str, flag: &str| {
        let report = world.json(&format!("LAKE_LANCE_RETAIN_VERSIONS=1 {variable}sweep --dry-run{flag}"));
        ["versions_removed", "versions_kept_by_grace"].map(|key| report["datasets"][0][key].as_u64().unwrap())
    };
    assert_eq!(removed("", ""), [0, 5]);
    assert_eq!(removed("LAKE_GRACE=0s ", ""), [5, 0]);
    assert_eq!(removed("LAKE_GRACE=0s ", " --grace 1h"), [0, 5]);
    world.json("env set prod --grace 0s --yes");
    assert_eq!(removed("", ""), [5, 0]);
    assert_eq!(removed("LAKE_GRACE=90m ", ""), [0, 5]);
}
