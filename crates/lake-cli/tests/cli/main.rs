//! The `lake` binary, as people and scripts see it.

#![cfg(test)]

mod cold_tier;
mod configuration;
mod costs;
mod erasure;
mod errors;
mod maintain;
mod no_time_column;
mod notices;
mod output;
mod policies;
mod policy_file;
mod recovery;
mod rules;
mod safety;
mod stores;
mod sweep;
mod world;
