//! The web page. It is rendered on the server and uses plain forms.
//!
//! Its one script only checks numbers and draws the chart.

mod datasets;
mod deletion_summary;
mod history;
mod layout;
mod overview;
mod session;
mod storage;

use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get, post};
pub(crate) use layout::failure;

use crate::app::Routes;

fn asset<S: Clone + Send + Sync + 'static>(kind: &'static str, text: &'static str) -> MethodRouter<S> {
    get(move || std::future::ready(([(CONTENT_TYPE, kind)], text)))
}

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route("/", get(overview::show))
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/runs", get(history::runs).post(history::start_run))
        .route("/audit", get(history::audit))
        .route("/environments/{env}", get(storage::show).post(storage::change))
        .route("/environments/{env}/datasets", get(datasets::list))
        .route("/environments/{env}/datasets/{name}", get(datasets::explain))
        .route("/environments/{env}/runs", get(history::runs).post(history::start_run))
        .route("/environments/{env}/audit", get(history::audit))
        .route("/assets/lake.css", asset("text/css; charset=utf-8", include_str!("../../assets/lake.css")))
        .route("/assets/lake.js", asset("text/javascript; charset=utf-8", include_str!("../../assets/lake.js")))
        .route("/assets/lake.svg", asset("image/svg+xml", include_str!("../../assets/lake.svg")))
}
