//! `lake serve`: the HTTP API, the web page, the daily sweep and metrics.
//!
//! Nothing here decides about retention. Each route checks who is calling, then calls the operation of
//! [`lake_retention::Retention`] that the command line calls too.
//!
//! This crate is internal to lake, and may change in any release.

mod access;
mod agreement;
mod api;
mod app;
mod connections;
mod metrics;
mod middleware;
mod pages;
mod problem;
mod recent_forgets;
mod record_query;
mod schedule;
mod server;
mod sweeper;
mod watcher;

pub use server::{Server, ServerOptions};
pub use watcher::serve_watcher;
