//! Catches SIGTERM and Ctrl-C, so that a sweep or a server can stop cleanly.

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Result;

/// Resolves when the signal arrives. After this call, the signal no longer ends the process.
#[cfg(unix)]
fn caught(kind: SignalKind) -> Result<impl Future<Output = ()>> {
    let mut signals = signal(kind).map_err(crate::failure::Failure::failed)?;
    Ok(async move {
        signals.recv().await;
    })
}

#[cfg(unix)]
pub(crate) fn terminated() -> Result<impl Future<Output = ()>> {
    caught(SignalKind::terminate())
}

#[cfg(not(unix))]
pub(crate) fn terminated() -> Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}

pub(crate) fn terminated_or_interrupted() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let interrupted = caught(SignalKind::interrupt())?;
    #[cfg(not(unix))]
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    let terminated = terminated()?;
    Ok(async {
        tokio::select! {
            () = terminated => {}
            () = interrupted => {}
        }
    })
}
