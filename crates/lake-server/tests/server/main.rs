//! A real server on loopback, over a SQLite catalog and the in-memory engine. The service tests add a browser.

#![cfg(test)]

mod api;
mod operations;
mod pages;
mod roles;
mod schedule;
mod setup;
