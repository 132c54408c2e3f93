//! What an operator can do to tables, or learn about them, apart from a sweep. A new command gets a file here.

mod adopt;
pub(crate) mod ages;
pub(crate) mod command_runs;
pub(crate) mod dataset_list;
pub(crate) mod erasures;
pub(crate) mod estimate;
pub(crate) mod explain;
pub(crate) mod forget;
pub(crate) mod hold;
pub(crate) mod index_health;
pub(crate) mod purge;
pub(crate) mod recall;
pub(crate) mod recovery;
pub(crate) mod status;
pub(crate) mod undo;
pub(crate) mod verify;
