use crate::world::World;

#[test]
fn the_command_reference_is_up_to_date() {
    let stored =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/commands.md")).unwrap();
    assert!(World::new().run("reference").stdout == stored, "run `mise run reference`");
}

#[test]
fn every_command_prints_one_json_document() {
    let (world, _) = World::with_events();
    let cases = [
        ("env list", "/environments/0/name"),
        ("env show prod", "/datasets/0/uri"),
        ("dataset list", "/datasets/0/dataset"),
        ("dataset show prod/events", "/time_column"),
        ("dataset discover prod db", "/datasets/0/suggested_time_columns/0"),
        ("sweep --dataset prod/events", "/datasets/0/bytes_moved"),
        ("status prod", "/datasets/0/expired_bytes"),
        ("explain prod/events", "/history/0/kept/reason"),
        ("runs", "/runs/0/datasets/0/rows_expired"),
        ("completions zsh", "/script"),
        ("dataset unregister prod/events", "/uri"),
        ("env delete prod", "/deleted"),
    ];
    for (line, pointer) in cases {
        assert!(world.json(line).pointer(pointer).is_some_and(|value| !value.is_null()), "{line}");
    }
}

#[test]
fn completions_know_the_flags() {
    assert!(World::new().run("completions bash").stdout.contains("--cold-days"));
}

#[test]
fn control_characters_in_a_name_do_not_reach_the_terminal() {
    let (world, _) = World::with_events();
    let output = world.run("dataset set prod/events --time-column \x1b[2J");
    assert!(output.stderr.contains(r"\u{1b}[2J") && !output.stderr.contains('\x1b'));
}
