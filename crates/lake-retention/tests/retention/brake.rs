use chrono::TimeDelta;
use lake_catalog::Target;
use lake_engine::testing::{Fixture, Row};
use lake_retention::{Consent, DatasetReport, ReleaseFilteredHold, SweepOptions};

use crate::setup::{NOW, Setup, keep, release};

async fn sweep(setup: &Setup, day: i64, confirmed: bool) -> DatasetReport {
    let mut options = SweepOptions::new(NOW + TimeDelta::days(day));
    options.now_is_confirmed = confirmed;
    setup.retention.sweep(options, |_, _| ()).await.unwrap().datasets.remove(0)
}

#[tokio::test]
async fn a_clock_that_jumps_trips_the_brake_until_the_time_is_confirmed() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..90).await;
    sweep(&setup, 0, false).await;
    for day in [365, 366] {
        let report = sweep(&setup, day, false).await;
        assert!(report.braked && report.error.unwrap().contains("Check the clock. If that is right, run `lake sweep"));
    }
    assert_eq!(sweep(&setup, 2, false).await.work.rows_expired, 1, "a clock that is set right again needs no more");
    assert_eq!((sweep(&setup, 365, true).await.work.rows_expired, setup.rows(&table).await), (89, 0));
}

#[tokio::test]
async fn a_short_policy_does_not_hide_the_jump() {
    let setup = Setup::new().await;
    setup.force(&keep("prod", 3)).await;
    let table = setup.dataset("a", 0..3).await;
    sweep(&setup, 0, false).await;
    assert_eq!((sweep(&setup, 1000, false).await.braked, setup.rows(&table).await), (true, 3));
}

#[tokio::test]
async fn weekly_sweeps_take_an_idle_tables_last_rows_all_at_once() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 70..75).await;
    for day in [0, 7, 14, 21] {
        assert_eq!(sweep(&setup, day, false).await.work.rows_expired, if day == 21 { 5 } else { 0 });
    }
    assert_eq!(setup.rows(&table).await, 0);
}

#[tokio::test]
async fn neither_a_confirmed_change_nor_the_end_of_a_long_hold_trips_it() {
    let setup = Setup::new().await;
    let (_, held) = (setup.dataset("a", 0..90).await, "prod/a".parse().unwrap());
    sweep(&setup, 0, false).await;
    setup.retention.add_hold(&held, "a case").await.unwrap();
    for week in 1..8 {
        assert_eq!(sweep(&setup, 7 * week, false).await.work.rows_expired, 0);
    }
    release(&setup.retention, &held).await;
    assert_eq!(sweep(&setup, 50, false).await.work.rows_expired, 49);
    setup.force(&keep("prod", 5)).await;
    assert_eq!(sweep(&setup, 51, false).await.work.rows_expired, 41);
}

#[tokio::test]
async fn a_holds_release_asks_for_the_rows_that_it_exposes_and_releases_the_brake_for_no_other() {
    let setup = Setup::new().await;
    let (table, target) = (setup.dataset("a", 0..120).await, "prod/a".parse::<Target>().unwrap());
    let hold = async |filter| setup.retention.add_filtered_hold(&target, filter, "a case").await.unwrap().id;
    let (old, young) = (ReleaseFilteredHold(target.clone(), hold("id > 90").await), hold("id = 5").await);
    sweep(&setup, 0, false).await;
    assert!(setup.question(&ReleaseFilteredHold(target.clone(), young), Consent::None).await.is_none());
    assert_eq!(setup.question(&old, Consent::None).await.unwrap().rows_deleted(), 29);

    let backfill: Vec<_> = (1000..3000).map(|id| Row { id: -id, time: Some(NOW - TimeDelta::days(id)) }).collect();
    setup.memory.append(&table, &backfill).await.unwrap();
    setup.force(&old).await;
    assert_eq!((sweep(&setup, 0, false).await.braked, setup.rows(&table).await), (true, 2120));
}

#[tokio::test]
async fn an_undo_releases_the_brake_for_its_own_rows_and_no_other() {
    let setup = Setup::new().await;
    let (table, id) = (setup.dataset("a", 0..2000).await, "prod/a".parse().unwrap());
    let undo =
        async || setup.retention.undo(setup.retention.plan_undo(&id, None, NOW).await.unwrap(), NOW).await.unwrap();
    sweep(&setup, 0, false).await;
    undo().await;
    assert_eq!(sweep(&setup, 0, false).await.work.rows_expired, 1909);

    let backfill: Vec<_> = (1000..4000).map(|id| Row { id: -id, time: Some(NOW - TimeDelta::days(id)) }).collect();
    setup.memory.append(&table, &backfill).await.unwrap();
    undo().await;
    assert!(sweep(&setup, 0, false).await.braked);
}
