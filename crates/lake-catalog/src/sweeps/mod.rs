//! What running sweeps share, and leave for the next: runs, leases and each dataset's sweep state.

pub(crate) mod daily_pass;
pub(crate) mod lease;
pub(crate) mod liveness;
pub(crate) mod maintainer;
pub(crate) mod run;
pub(crate) mod sweep_state;
