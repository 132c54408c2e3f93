use crate::world::{World, assert_screen, ids};

#[test]
fn rules_and_holds_say_which_rows_they_keep() {
    let (world, table) = World::with_events();
    assert_screen!(world.transcript(&[
        "rule add prod/events young --where di<20 --keep 10d",
        "rule add prod/events young --where id<20 --keep 10d",
        "rule add prod/events young --where id<20 --keep 10d --yes",
        "rule add prod oldest --where id>=57 --keep 365d",
        "hold add prod/events --where id=40 --reason Lawsuit",
        "rule list",
        "explain prod/events",
        "sweep",
        "hold release prod/events",
        "hold release prod/events --id 1 --yes",
        "rule remove prod oldest --yes",
    ]));
    assert_eq!(ids(&table), Vec::from_iter((0..10).chain(20..30).chain([40, 57, 58, 59])));
}
