//! `/healthz` and `/metrics`. The figures come from the catalog, so all servers report the same, whoever swept.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lake_catalog::{ErasureCounts, Secret, Totals};
use lake_engine::{Timestamp, wall_clock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::access::Caller;
use crate::app::App;
use crate::problem::{Problem, Result};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

/// A metric's name, its help text, and how to read its value.
pub(crate) type Metric<T = Totals> = (&'static str, &'static str, fn(&T) -> u64);

const COUNTERS: [Metric; 4] = [
    ("rows_expired", "Rows that sweeps and purges have expired", |totals| totals.rows_expired),
    ("bytes_freed", "Bytes that lake has freed, beyond those that it wrote", |totals| totals.bytes_freed),
    ("bytes_moved", "Bytes that sweeps have moved to a cold tier", |totals| totals.bytes_moved),
    ("sweep_failures", "Times that a sweep has failed on a dataset or a followed directory", |totals| totals.failures),
];

const GAUGES: [Metric; 8] = [
    ("discovery_failing", "1 if the last sweep could not read all of a followed directory", |totals| {
        totals.discovery_error.is_some().into()
    }),
    ("datasets", "Registered datasets", |totals| totals.datasets),
    ("datasets_failing", "Datasets whose last sweep failed", |totals| totals.datasets_failing),
    ("datasets_over_cap", "Datasets whose live rows took more bytes than their cap after their last sweep", |totals| {
        totals.datasets_over_cap
    }),
    ("hot_bytes", "Bytes in the tables' own locations, after their last sweep", |totals| totals.hot_bytes),
    ("cold_bytes", "Bytes in cold tiers, after the last sweep", |totals| totals.cold_bytes),
    ("last_sweep_timestamp_seconds", "When a sweep last finished any dataset, or 0", |totals| {
        seconds(totals.last_swept_at)
    }),
    (
        "last_success_timestamp_seconds",
        "Every dataset that sweeps have reached was swept without error at this time or later, or 0",
        |totals| seconds(totals.last_success_at),
    ),
];

const ERASURE_GAUGES: [Metric<ErasureCounts>; 3] = [
    ("erasures_open", "Erasure requests that sweeps will finish", |counts| counts.open),
    ("erasures_blocked", "Erasure requests that need an operator", |counts| counts.blocked),
    ("erasures_overdue", "Open or blocked erasure requests whose deadline has passed", |counts| counts.overdue),
];

pub(crate) fn seconds(time: Option<Timestamp>) -> u64 {
    time.map_or(0, |time| time.timestamp().unsigned_abs())
}

/// Escapes the label's value, which the encoder does not do.
fn labels(totals: &Totals) -> [(&'static str, String); 1] {
    [("environment", totals.environment.name.as_str().replace('\\', r"\\").replace('"', "\\\""))]
}

pub(crate) async fn metrics(caller: Caller) -> Result<impl IntoResponse> {
    let (retention, only) = caller.listing(None)?;
    let mut view = retention.catalog().view().await?;
    let (all, mut erasures) = (view.totals(only.as_ref()).await?, Vec::new());
    for totals in &all {
        erasures.push(view.erasure_counts(&totals.environment.name, wall_clock()).await?);
    }
    let mut registry = Registry::with_prefix("lake");
    for (name, help, value) in COUNTERS {
        let family = Family::<_, Counter>::default();
        for totals in &all {
            family.get_or_create(&labels(totals)).inc_by(value(totals));
        }
        registry.register(name, help, family);
    }
    let mut add_gauge = |name, help, values: Vec<u64>| {
        let family = Family::<_, Gauge>::default();
        for (totals, value) in all.iter().zip(values) {
            family.get_or_create(&labels(totals)).set(value.cast_signed());
        }
        registry.register(name, help, family);
    };
    for (name, help, value) in GAUGES {
        add_gauge(name, help, all.iter().map(value).collect());
    }
    for (name, help, value) in ERASURE_GAUGES {
        add_gauge(name, help, erasures.iter().map(value).collect());
    }
    encoded(&registry)
}

pub(crate) fn encoded(registry: &Registry) -> Result<impl IntoResponse + use<>> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

/// Healthy while the catalog answers the query that every request starts with.
pub(crate) async fn health(State(app): State<Arc<App>>) -> Result<Json<Value>> {
    let timed_out = |_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the catalog does not answer");
    tokio::time::timeout(HEALTH_TIMEOUT, app.retention.catalog().token(&Secret::new("")))
        .await
        .map_err(timed_out)??;
    Ok(Json(json!({ "status": "ok" })))
}
