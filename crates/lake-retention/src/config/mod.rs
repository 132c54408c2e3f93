pub(crate) mod cold_tier;
pub(crate) mod consent;
pub(crate) mod discover;
pub(crate) mod environment;
pub(crate) mod impact;
pub(crate) mod policy;
pub(crate) mod register;
pub(crate) mod token;
