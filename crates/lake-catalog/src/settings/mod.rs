//! What operators set: environments, datasets, policies, rules, holds, followed directories, stores and tokens.

pub(crate) mod dataset;
pub(crate) mod dataset_list;
pub(crate) mod environment;
pub(crate) mod followed_directory;
pub(crate) mod hold;
pub(crate) mod own_policy;
pub(crate) mod policy;
pub(crate) mod policy_change;
pub(crate) mod rule;
pub(crate) mod store;
pub(crate) mod table_entry;
pub(crate) mod table_id;
pub(crate) mod token;
