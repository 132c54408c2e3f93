//! Runs the server's sweeps, one at a time, and the maintenance between them. They have their own threads, because Lance
//! blocks the thread that polls it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use lake_catalog::{SCHEDULE, Target};
use lake_engine::{Timestamp, wall_clock};
use lake_retention::maintenance::Event;
use lake_retention::{Answer, Retention, Sweep, SweepOptions};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;

use crate::problem::{Problem, Result};

/// Lance's futures need a large stack, especially in a debug build.
const STACK_BYTES: usize = 16 << 20;

/// A caller's request for a sweep.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) actor: String,
    pub(crate) scope: Option<Target>,
    /// The caller's yes, if they were asked.
    pub(crate) answer: Option<Answer>,
    /// The time to sweep as of, with the brake off.
    pub(crate) releases_brake_at: Option<Timestamp>,
}

impl Order {
    fn repeats(&self, last: &Option<(Self, u64)>) -> Option<u64> {
        let (last, run) = last.as_ref().filter(|_| self.answer.is_some())?;
        ((&last.actor, &last.scope, last.answer) == (&self.actor, &self.scope, self.answer)).then_some(*run)
    }
}

pub(crate) struct Sweeper {
    retention: Retention,
    options: SweepOptions,
    maintain_every: Option<Duration>,
    /// Locked for as long as a sweep runs.
    running: Arc<Mutex<()>>,
    /// With the number of its run.
    last_order: Mutex<Option<(Order, u64)>>,
    threads: Handle,
    runtime: Option<Runtime>,
}

impl Sweeper {
    pub(crate) fn new(
        retention: Retention,
        options: SweepOptions,
        maintain_every: Option<Duration>,
    ) -> io::Result<Self> {
        let runtime =
            Builder::new_multi_thread().enable_all().thread_name("sweep").thread_stack_size(STACK_BYTES).build()?;
        Ok(Self {
            retention,
            options,
            maintain_every,
            running: Arc::default(),
            last_order: Mutex::default(),
            threads: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    fn options(&self, scope: Option<Target>) -> SweepOptions {
        let mut options = self.options.clone();
        (options.now, options.now_is_confirmed, options.scope, options.dry_run) = (wall_clock(), false, scope, false);
        options
    }

    /// The run that this same yes has already started, as after a double click.
    pub(crate) async fn run_of(&self, order: &Order) -> Option<u64> {
        order.repeats(&*self.last_order.lock().await)
    }

    /// Starts a sweep and returns its run's number.
    pub(crate) async fn start(&self, order: Order) -> Result<u64> {
        let mut last_order = self.last_order.lock().await;
        if let Some(run) = order.repeats(&last_order) {
            return Ok(run);
        }
        let busy = |_| Problem::new(StatusCode::CONFLICT, "this server is already sweeping; try again when it is done");
        let running = self.running.clone().try_lock_owned().map_err(busy)?;
        let (retention, mut options) = (self.retention.acting_as(&order.actor), self.options(order.scope.clone()));
        if let Some(at) = order.releases_brake_at {
            (options.now, options.now_is_confirmed) = (at, true);
        }
        let start = async move {
            let sweep = retention.start_sweep(options).await?;
            let id = sweep.run_id().unwrap_or_default();
            tokio::spawn(run(sweep, running));
            Ok::<_, Problem>(id)
        };
        let id = self.threads.spawn(start).await.map_err(Problem::internal)??;
        *last_order = Some((order, id));
        Ok(id)
    }

    /// Runs this server's share of the pass that was due at `due`. Returns false if no run was needed.
    pub(crate) async fn daily(&self, due: Timestamp, join_live_pass: bool) -> Result<bool> {
        let running = self.running.clone().lock_owned().await;
        let (retention, options) = (self.retention.acting_as(SCHEDULE), self.options(None));
        let share = async move {
            let Some(sweep) = retention.start_daily_sweep(options, due, join_live_pass).await? else {
                return Ok(false);
            };
            run(sweep, running).await;
            Ok(true)
        };
        self.threads.spawn(share).await.map_err(Problem::internal)?
    }

    /// Starts the maintenance between sweeps, if it is on. The task ends after [`Self::stop`], once it has freed its leases.
    pub(crate) fn start_maintenance(&self) -> JoinHandle<()> {
        let (retention, options, interval) = (self.retention.clone(), self.options.clone(), self.maintain_every);
        let log = |dataset: &str, event: Event| match event {
            Event::Reached => {}
            Event::Failed { .. } | Event::Notice(_) | Event::Behind { .. } => {
                tracing::warn!(?dataset, event = ?event.to_string(), "maintenance")
            }
            _ => tracing::info!(?dataset, event = ?event.to_string(), "maintenance"),
        };
        self.threads.spawn(async move {
            if let Some(interval) = interval {
                retention.maintain_between_sweeps(interval, &options, Box::new(log)).await;
            }
        })
    }

    /// Ends the sweep, if one is running, and waits until it has freed its leases.
    pub(crate) async fn stop(&self) {
        self.options.stop.request();
        drop(self.running.lock().await);
    }
}

async fn run(sweep: Sweep, _running: OwnedMutexGuard<()>) {
    let run = sweep.run_id();
    tracing::info!(run, "a sweep has started");
    match sweep.run(|_, _| ()).await {
        Ok(report) => {
            for (dataset, error) in
                report.datasets.iter().filter_map(|found| Some((&found.dataset, found.error.as_ref()?)))
            {
                tracing::warn!(run, ?dataset, ?error, "a sweep failed on a dataset");
            }
            tracing::info!(run, report.swept, report.errors, report.stopped, "a sweep has ended");
        }
        Err(error) => tracing::error!(run, error = ?error.to_string(), "a sweep failed"),
    }
}

impl Drop for Sweeper {
    /// Does not wait for the threads: a dataset that timed out may have left one blocked on its disk.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            // Nothing is detached: glibc may read the freed stack of a thread that is detached as it ends.
            std::mem::forget(std::thread::spawn(move || drop(runtime)));
        }
    }
}
