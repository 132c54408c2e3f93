//! Compacts, indexes and cleans up tables outside a sweep: those of a directory, once or as they change, and a server's
//! datasets between its sweeps. Nothing here deletes a row.
//!
//! Each makes the [passes](lake_engine::internal::maintenance) of `lake-engine`. This folder decides when.

mod backlog;
mod directory;
mod event;
mod health;
mod index_builds;
mod pace;
mod paused_clock;
mod scheduler;
mod source;
mod table;
mod timing;
mod turns;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lake_catalog::Maintainer;
use lake_engine::{Location, MaintainOptions, TableEngine, Timestamp, wall_clock};

pub use self::directory::{TableReport, maintain_tables};
pub use self::event::Event;
pub use self::health::{Health, Monitor};
pub use self::paused_clock::PausedMaintainer;
use self::source::Source;
use self::turns::Turns;
pub use self::turns::{Pause, Paused};
use crate::Retention;
use crate::sweep::options::{Stop, SweepOptions};

/// How often a busy table is looked at, unless the caller says otherwise.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// Is told of each event, with the name of its table.
pub type Log = Box<dyn Fn(&str, Event) + Send + Sync>;

/// What all the tables of one watcher share.
struct Watcher {
    engine: Arc<dyn TableEngine>,
    /// The catalog and this server's leases in it, unless the watcher has only a directory.
    catalog: Option<(Retention, Maintainer)>,
    /// The shortest time between two looks at a table.
    interval: Duration,
    /// The clock of its schedule, with the time that rows' ages are counted from.
    clock: Box<dyn Fn() -> (Instant, Timestamp) + Send + Sync>,
    turns: Turns,
    timeout: Duration,
    stop: Stop,
    log: Log,
}

/// Keeps the tables at or under `root` in shape, new ones too, until `stop` is requested.
pub async fn watch(
    engine: Arc<dyn TableEngine>,
    root: Location,
    options: MaintainOptions,
    (stop, pause): (Stop, Pause),
    log: Log,
) {
    let SweepOptions { jobs, timeout, .. } = SweepOptions::new(Default::default());
    let turns = Turns::new(jobs, pause);
    let watcher = Watcher {
        engine,
        catalog: None,
        interval: BUSY_INTERVAL,
        clock: Box::new(real_clock),
        turns,
        timeout,
        stop,
        log,
    };
    scheduler::run(Arc::new(watcher), Source::Directory { root, options }).await;
}

impl Retention {
    /// Does the same for the catalog's datasets, with the grace period, the limits and the stop of the server's sweeps.
    pub async fn maintain_between_sweeps(&self, interval: Duration, sweeps: &SweepOptions, log: Log) {
        let watcher = Arc::new(self.watcher(interval, sweeps, log));
        scheduler::run(watcher.clone(), Source::Catalog { retention: self.clone(), grace: sweeps.grace }).await;
        watcher.release_leases().await;
    }

    fn watcher(&self, interval: Duration, sweeps: &SweepOptions, log: Log) -> Watcher {
        let SweepOptions { jobs, timeout, stop, .. } = sweeps.clone();
        let catalog = Some((self.clone(), Maintainer::new(self.catalog.clone())));
        let turns = Turns::new(jobs, Pause::default());
        Watcher {
            engine: self.engine.clone(),
            catalog,
            interval,
            clock: Box::new(real_clock),
            turns,
            timeout,
            stop,
            log,
        }
    }
}

fn real_clock() -> (Instant, Timestamp) {
    (Instant::now(), wall_clock())
}

impl Watcher {
    fn now(&self) -> Instant {
        (self.clock)().0
    }

    async fn release_leases(&self) {
        if let Some((_, maintainer)) = &self.catalog
            && let Err(error) = maintainer.release_all().await
        {
            tracing::warn!(%error, "could not free the leases of the maintenance between sweeps, which will lapse");
        }
    }
}
