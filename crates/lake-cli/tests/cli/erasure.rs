use crate::world::{World, assert_screen, ids, versions};

#[test]
fn an_operator_forgets_a_person_and_sweeps_finish_the_request() {
    let (world, table) = World::with_events();
    assert_screen!(world.transcript(&[
        "forget prod --column id --value 3 4 --reference DSR-1",
        "forget prod --column id --value 3 four --yes",
        "forget prod --column id --value 3 4 --reference DSR-1 --yes",
        "sweep",
        "erasures",
        "sweep --grace 0s",
        "erasures 1",
        "erasures 2",
    ]));
    assert_eq!(ids(&table), [0, 1, 2].into_iter().chain(5..30).collect::<Vec<_>>());
    assert_eq!(versions(&table), 1);
}

#[test]
fn a_hold_blocks_a_forget_until_the_first_sweep_after_its_release() {
    let (world, table) = World::with_events();
    world.json("hold add prod/events --reason case");
    assert_eq!(world.run("forget prod --column id --value 3 --yes").code, 1);
    assert_eq!(world.json("erasures 1")["erasures"][0]["state"], "blocked");
    assert!(ids(&table).contains(&3));
    world.json("hold release prod/events --yes");
    world.json("sweep --grace 0s");
    assert_eq!(world.json("erasures 1")["erasures"][0]["state"], "done");
    assert!(!ids(&table).contains(&3));
}

#[test]
fn a_sweep_finishes_a_purge_that_waited_for_the_grace_period() {
    let (world, table) = World::with_events();
    assert_eq!(world.run("purge prod/events --yes").code, 1);
    assert_eq!(world.json("erasures")["erasures"][0]["state"], "open");
    world.json("sweep --grace 0s");
    assert_eq!(world.json("erasures")["erasures"][0]["state"], "done");
    assert_eq!(ids(&table).len(), 30);
}
