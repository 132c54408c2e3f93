#[path = "../../../../tests/module_order.rs"]
mod module_order;

#[test]
fn no_plumbing_uses_an_operation_or_the_table() {
    let plumbing = ["policy", "parallel", "layout", "releases", "notices", "storage", "versions", "cold", "clients"];
    let rows = ["columns", "filter", "select", "time", "vectors"];
    module_order::check(&[&plumbing[..], &rows, &["table", "facts", "operations", "traits"]].concat(), &["failure"]);
}
