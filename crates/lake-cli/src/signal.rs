//! The request to stop that a scheduler sends before it kills.

use crate::failure::Result;

/// Resolves on SIGTERM, which from this call on no longer ends the process.
#[cfg(unix)]
pub(crate) fn terminated() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut signals = signal(SignalKind::terminate()).map_err(crate::failure::Failure::failed)?;
    Ok(async move {
        signals.recv().await;
    })
}

#[cfg(not(unix))]
pub(crate) fn terminated() -> Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}
