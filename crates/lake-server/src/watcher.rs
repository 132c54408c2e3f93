//! `/healthz` and `/metrics` of `lake maintain --watch`. They need no token, so they name no table.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use lake_retention::maintenance::{Health, Monitor};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::json;
use tokio::net::TcpListener;

use crate::connections;
use crate::metrics::{Metric, encoded, seconds};

const COUNTERS: [Metric<Health>; 6] = [
    ("fragments_compacted", "Fragments that compaction has replaced", |health| health.work.fragments_compacted),
    ("rows_indexed", "Rows that were added to indices", |health| health.work.rows_indexed),
    ("versions_removed", "Versions that were removed", |health| health.work.versions_removed),
    ("bytes_written", "Bytes of the files that the watcher has written", |health| health.work.bytes_written),
    ("bytes_freed", "Bytes that it has freed, beyond those that it wrote", |health| health.net_bytes_freed),
    ("failures", "Times that it has failed on a table or on its directory", |health| health.failures),
];

const GAUGES: [Metric<Health>; 4] = [
    ("tables", "Tables that it watches", |health| health.tables),
    ("tables_failing", "Tables whose last turn failed, and its directory if that cannot be listed", |health| {
        health.failing
    }),
    ("tables_behind", "Tables that stay far behind", |health| health.behind),
    ("last_success_timestamp_seconds", "When all was last well, or 0", |health| seconds(health.last_well_at)),
];

async fn metrics(State(monitor): State<Monitor>) -> impl IntoResponse {
    let (health, mut registry) = (monitor.health(), Registry::with_prefix("lake_watch"));
    for (name, help, value) in COUNTERS {
        registry.register(name, help, ConstCounter::new(value(&health)));
    }
    for (name, help, value) in GAUGES {
        registry.register(name, help, ConstGauge::new(value(&health).cast_signed()));
    }
    encoded(&registry)
}

async fn health(State(monitor): State<Monitor>) -> impl IntoResponse {
    let Health { tables, failing, behind, .. } = monitor.health();
    let (code, status) = match (failing, behind) {
        (0, 0) => (StatusCode::OK, "ok"),
        (0, _) => (StatusCode::SERVICE_UNAVAILABLE, "behind"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "failing"),
    };
    (code, Json(json!({ "status": status, "tables": tables, "tables_failing": failing, "tables_behind": behind })))
}

/// Serves a watcher's health until it is dropped.
pub async fn serve_watcher(listener: TcpListener, monitor: Monitor) {
    let routes = Router::new().route("/healthz", get(health)).route("/metrics", get(metrics)).with_state(monitor);
    connections::serve(listener, routes, std::future::pending()).await;
}
