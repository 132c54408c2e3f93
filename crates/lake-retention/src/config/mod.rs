//! The settings that an operator changes, one file for each. A new setting goes here.
//!
//! A change that could delete or move data sooner is an [`Edit`](consent::Edit), so that the operator is asked first.

pub(crate) mod cold_tier;
pub(crate) mod consent;
pub(crate) mod discover;
pub(crate) mod environment;
mod expiry_terms;
mod exposure;
pub(crate) mod filters;
pub(crate) mod guard;
pub(crate) mod impact;
pub(crate) mod policy;
pub(crate) mod question;
pub(crate) mod register;
pub(crate) mod rule;
pub(crate) mod settings;
pub(crate) mod store;
mod token;
