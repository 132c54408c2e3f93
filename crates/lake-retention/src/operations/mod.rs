pub(crate) mod ages;
pub(crate) mod hold;
pub(crate) mod purge;
pub(crate) mod status;
pub(crate) mod undo;
pub(crate) mod verify;
