//! The daily sweep. The catalog knows whether a day's pass has run, so a server keeps nothing across restarts.

use std::convert::Infallible;
use std::time::Duration;

use chrono::{NaiveTime, TimeDelta};
use lake_engine::{Timestamp, wall_clock};

use crate::app::App;

/// How often the server checks for a pass that another server has left unfinished. One long sleep would also overrun
/// if the machine were suspended.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

/// The latest time at which a sweep was due.
pub(crate) fn last_due(at: NaiveTime, now: Timestamp) -> Timestamp {
    let today = now.date_naive().and_time(at).and_utc();
    if today <= now { today } else { today - TimeDelta::days(1) }
}

pub(crate) async fn run(app: &App) -> Infallible {
    let Some(at) = app.sweep_at else { return std::future::pending().await };
    let mut joined = None;
    loop {
        let due = last_due(at, wall_clock());
        match app.sweeper.daily(due, joined != Some(due)).await {
            Ok(true) => joined = Some(due),
            Ok(false) => {}
            Err(_) => tracing::warn!("could not start the daily sweep, and will try again"),
        }
        let until_next = (due + TimeDelta::days(1) - wall_clock()).to_std().unwrap_or_default();
        tokio::time::sleep(until_next.min(POLL_INTERVAL)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::last_due;

    #[test]
    fn a_sweep_is_due_from_its_time_until_the_same_time_next_day() {
        let due = |now: &str| last_due("02:00:00".parse().unwrap(), now.parse().unwrap()).to_rfc3339();
        assert_eq!(due("2026-03-01T01:59:59Z"), "2026-02-28T02:00:00+00:00");
        assert_eq!(due("2026-03-01T02:00:00Z"), "2026-03-01T02:00:00+00:00");
        assert_eq!(due("2026-03-01T23:59:59Z"), "2026-03-01T02:00:00+00:00");
    }
}
