//! Starts and stops the server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use chrono::NaiveTime;
use lake_engine::Timestamp;
use lake_retention::{Retention, SweepOptions};
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::app::App;
use crate::sweeper::Sweeper;
use crate::{api, connections, metrics, middleware, pages, schedule};

/// How long a shutdown waits for the requests in progress.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// How a server runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Refuses every change, and runs no sweep.
    pub demo: bool,
    /// The time of the daily sweep, in UTC. If `None`, sweeps run only on request.
    pub sweep_at: Option<NaiveTime>,
    /// The options of every sweep. The server overrides the time and the scope each time.
    pub sweep: SweepOptions,
    /// The shortest time between two looks at a busy dataset, to compact it between sweeps. If `None`, only sweeps do.
    pub maintain_every: Option<Duration>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        let (sweep_at, sweep) = (NaiveTime::from_hms_opt(2, 0, 0), SweepOptions::new(Timestamp::default()));
        Self { demo: false, sweep_at, sweep, maintain_every: None }
    }
}

/// The API, the page, the schedule and the metrics of one catalog.
pub struct Server(Arc<App>);

impl Server {
    /// Requests go through `requests`, and sweeps through `sweeps`, on threads of their own.
    ///
    /// Open the catalog once for each, so that no request waits for a sweep's connections.
    pub fn new(requests: Retention, sweeps: Retention, options: ServerOptions) -> io::Result<Self> {
        let ServerOptions { demo, sweep_at, sweep, maintain_every } = options;
        let (grace, sweep_at) = (sweep.grace, sweep_at.filter(|_| !demo));
        let sweeper = Sweeper::new(sweeps, sweep, maintain_every.filter(|_| !demo))?;
        Ok(Self(Arc::new(App { retention: requests, sweeper, forgets: Default::default(), demo, sweep_at, grace })))
    }

    /// Serves until `shutdown` resolves, then stops any sweep before its next commit and lets requests finish.
    pub async fn run(self, listener: TcpListener, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let (app, closing) = (self.0, Arc::new(Notify::new()));
        let routes = Router::new()
            .route("/healthz", get(metrics::health))
            .route("/metrics", get(metrics::metrics))
            .merge(api::routes())
            .merge(pages::routes());
        let closed = closing.clone().notified_owned();
        let serve = connections::serve(listener, middleware::wrap(routes).with_state(app.clone()), closed);
        let maintenance = app.sweeper.start_maintenance();
        let mut serving = std::pin::pin!(serve);
        tokio::select! {
            () = &mut serving => return Ok(()),
            never = schedule::run(&app) => match never {},
            () = shutdown => closing.notify_one(),
        }
        let _ = tokio::join!(app.sweeper.stop(), maintenance, tokio::time::timeout(SHUTDOWN_TIMEOUT, serving));
        Ok(())
    }
}
