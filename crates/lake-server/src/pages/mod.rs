//! The web page. It is rendered on the server and uses plain forms.
//!
//! Its one script checks numbers, draws the chart and keeps a form from being sent twice.

mod audit;
mod changes;
mod confirmation;
mod controls;
mod dataset;
mod datasets;
mod erasures;
mod form;
mod layout;
mod message;
mod overview;
mod record_list;
mod runs;
mod session;
mod size_chart;
mod storage;

use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get, post};
pub(crate) use layout::failure;

use crate::app::Routes;

fn asset<S: Clone + Send + Sync + 'static>(kind: &'static str, text: &'static str) -> MethodRouter<S> {
    get(move || std::future::ready(([(CONTENT_TYPE, kind)], text)))
}

/// The pages that exist for one environment and for all.
fn records(base: &str) -> Routes {
    Routes::new()
        .route(&format!("{base}/runs"), get(runs::list).post(runs::start))
        .route(&format!("{base}/runs/{{id}}"), get(runs::show).post(runs::undo))
        .route(&format!("{base}/erasures"), get(erasures::list).post(erasures::open))
        .route(&format!("{base}/erasures/{{id}}"), get(erasures::show).post(erasures::waive))
        .route(&format!("{base}/audit"), get(audit::list))
}

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route("/", get(overview::show))
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/environments/{env}", get(storage::show).post(storage::change))
        .route("/environments/{env}/due", get(storage::due))
        .route("/environments/{env}/datasets", get(datasets::list))
        .route("/environments/{env}/datasets/{name}", get(dataset::show).post(dataset::change))
        .merge(records(""))
        .merge(records("/environments/{env}"))
        .route("/assets/lake.css", asset("text/css; charset=utf-8", include_str!("../../assets/lake.css")))
        .route("/assets/lake.js", asset("text/javascript; charset=utf-8", include_str!("../../assets/lake.js")))
        .route("/assets/lake.svg", asset("image/svg+xml", include_str!("../../assets/lake.svg")))
}
