//! Catches SIGTERM and Ctrl-C, so that a sweep or a server can stop cleanly.

use std::io::{BufRead, Read, stdin};

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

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

// The flag with which a parent program makes sure that lake does not outlive it.
#[derive(Debug, clap::Args)]
pub(crate) struct Lifeline {
    /// Also stop when standard input closes, as a pipe does when the program that started lake ends
    #[arg(long)]
    pub(crate) stop_when_stdin_closes: bool,
}

impl Lifeline {
    /// Resolves when `signal` does, or when the lifeline is cut.
    pub(crate) fn or<F: Future<Output = ()>>(&self, signal: F) -> impl Future<Output = ()> + use<F> {
        self.reading_or(mpsc::unbounded_channel().0, signal)
    }

    /// The same, and it passes on each line that the parent sends meanwhile.
    pub(crate) fn reading_or<F: Future<Output = ()>>(
        &self,
        lines: mpsc::UnboundedSender<Vec<u8>>,
        signal: F,
    ) -> impl Future<Output = ()> + use<F> {
        const LONGEST_LINE: u64 = 1024;
        let (closed, has_closed) = tokio::sync::oneshot::channel();
        if self.stop_when_stdin_closes {
            std::thread::spawn(move || {
                let mut line = Vec::new();
                while stdin().lock().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
                    drop(lines.send(std::mem::take(&mut line)));
                }
                closed.send(())
            });
        }
        async {
            tokio::select! {
                () = signal => {}
                Ok(()) = has_closed => {}
            }
        }
    }
}
