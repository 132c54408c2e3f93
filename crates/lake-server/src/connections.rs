//! Accepts connections and serves each one. axum's own loop cannot limit the time that a request's headers take.

use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// A connection that has not sent a request's headers in this time is closed, whether it is slow or idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until `shutdown` resolves, and then until the requests in progress have been answered.
pub(crate) async fn serve(mut listener: TcpListener, routes: Router, shutdown: impl Future<Output = ()>) {
    let (closing, _) = watch::channel(());
    let accept = async {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            let (service, mut is_closing) = (TowerToHyperService::new(routes.clone()), closing.subscribe());
            tokio::spawn(async move {
                let mut builder = http1::Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
                let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
                tokio::select! {
                    _ = connection.as_mut() => return,
                    _ = is_closing.changed() => connection.as_mut().graceful_shutdown(),
                }
                let _ = connection.await;
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    closing.send_replace(());
    closing.closed().await;
}
