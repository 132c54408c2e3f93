//! A server's maintenance of one dataset on a clock that moves only when it is told to, so that hours of its schedule can be
//! run through at once.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lake_catalog::DatasetId;

use super::pace::Intervals;
use super::source::Watched;
use super::table::TableWatch;
use super::{BUSY_INTERVAL, Log, Watcher};
use crate::sweep::options::SweepOptions;
use crate::{Result, Retention};

/// Maintains one dataset, one look at a time. Grace periods still run on the real clock.
pub struct PausedMaintainer {
    watcher: Arc<Watcher>,
    watched: Arc<Watched>,
    table: TableWatch,
    now: Arc<Mutex<Instant>>,
}

impl PausedMaintainer {
    /// Rows' ages are counted from `sweeps.now`.
    pub async fn new(retention: &Retention, id: &DatasetId, sweeps: &SweepOptions, log: Log) -> Result<Self> {
        let (now, ages_from) = (Arc::new(Mutex::new(Instant::now())), sweeps.now);
        let shared = now.clone();
        let clock = Box::new(move || (*shared.lock().unwrap_or_else(PoisonError::into_inner), ages_from));
        let watcher = Arc::new(Watcher { clock, ..retention.watcher(BUSY_INTERVAL, sweeps, log) });
        let watched = Arc::new(Watched::dataset(retention.catalog.view().await?.dataset(id).await?, sweeps.grace));
        Ok(Self { table: TableWatch::new(watcher.now()), watcher, watched, now })
    }

    /// Moves the clock on and looks at the table. Returns how long the schedule would wait for the next look.
    pub async fn look_after(&mut self, elapsed: Duration) -> Result<Duration> {
        *self.now.lock().unwrap_or_else(PoisonError::into_inner) += elapsed;
        let (turn, intervals) =
            (self.watcher.turns.next().await, Intervals::of(&self.watched.location, BUSY_INTERVAL, 1));
        let next = self.table.look(&self.watcher, &self.watched, &turn, intervals).await;
        self.watcher.release_leases().await;
        Ok(next? - self.watcher.now())
    }
}
