use chrono::TimeDelta;
use lake_retention::{DatasetReport, SweepOptions};

use crate::setup::{NOW, Setup, keep};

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
    setup.retention.release_hold(&held).await.unwrap();
    assert_eq!(sweep(&setup, 50, false).await.work.rows_expired, 49);
    setup.force(&keep("prod", 5)).await;
    assert_eq!(sweep(&setup, 51, false).await.work.rows_expired, 41);
}
