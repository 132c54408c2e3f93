use crate::world::{World, assert_screen, ids};

#[test]
fn an_operator_undoes_a_sweep_holds_the_rows_and_later_erases_them() {
    let (world, table) = World::with_events();
    assert_screen!(world.transcript(&[
        "verify",
        "undo prod/events",
        "sweep",
        "undo prod/events --yes",
        "undo prod/events",
        "runs",
        "hold add prod/events --reason Case-7",
        "sweep",
        "purge prod/events",
        "dataset unregister prod/events",
        "hold release prod/events",
        "hold release prod/events --yes",
        "purge prod/events --yes",
        "purge prod/events --grace 0s --yes",
        "undo prod/events --run 1",
        "retention set prod --erase-after-days 30",
        "retention set prod --erase-after-days 30 --yes",
        "retention set prod --erase-after-days -1",
        "verify",
    ]));
    assert_eq!(ids(&table), Vec::from_iter(0..30));
}

#[test]
fn many_idle_datasets_are_each_swept_once_and_a_busy_one_among_them_too() {
    let world = World::new();
    let tables: Vec<_> = (10..50).map(|number| world.table(&number.to_string())).collect();
    world.json("env create prod");
    world.json("dataset discover prod db --time-column ts --yes");
    world.json("sweep");
    let times = || {
        world.json("dataset list")["datasets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["last_swept_at"].clone())
            .collect::<Vec<_>>()
    };
    let before = times();
    world.append(&tables[30], 89..92);
    let report = world.json("sweep");
    assert_eq!([&report["swept"], &report["datasets"][30]["rows_expired"]], [40, 2]);
    assert!(times().iter().zip(&before).all(|(now, then)| now != then && now.is_string()));
}
