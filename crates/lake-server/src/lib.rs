//! `lake serve`: the HTTP API, the web page, the daily sweep and metrics.
//!
//! Nothing here decides about retention. Each route checks who is calling, then calls the operation of
//! [`lake_retention::Retention`] that the command line calls too.

mod access;
mod api;
mod app;
mod metrics;
mod middleware;
mod pages;
mod problem;
mod schedule;
mod server;
mod sweeper;

pub use server::{Server, ServerOptions};
