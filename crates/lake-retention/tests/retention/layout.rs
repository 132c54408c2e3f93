#[path = "../../../../tests/module_order.rs"]
mod module_order;

#[test]
fn the_folders_depend_on_each_other_in_one_direction() {
    module_order::check(
        &["datasets", "plan", "assess", "config", "erasure", "sweep", "maintenance", "operations", "policy_file"],
        &[
            "Error",
            "Result",
            "Retention",
            "filter",
            "format",
            "gate",
            "isolate",
            "notices",
            "parse",
            "retention",
            "router",
        ],
    );
}
