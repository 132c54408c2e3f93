//! The engine on real Lance tables, which stock Lance writes and checks.

#![cfg(test)]
#![recursion_limit = "256"]

mod cleanup_oracle;
mod commits;
mod conformance;
mod gate;
mod lance_pin;
mod layout;
mod locations;
mod other_writers;
mod scratch;
mod time_columns;
mod versions;
