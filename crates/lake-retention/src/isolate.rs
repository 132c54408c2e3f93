use std::time::Duration;

use tokio::task::JoinSet;

use crate::Result;

/// How long the work on one table or directory may take, unless the operator says otherwise.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(6 * 60 * 60);

/// Runs `work` as a task of its own, so that its failure, panic or hang comes back as a message.
pub(crate) async fn isolated<T: Send + 'static>(
    timeout: Duration,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T, String> {
    // Dropping the set stops the task.
    let mut task = JoinSet::new();
    task.spawn(work);
    match tokio::time::timeout(timeout, task.join_next()).await {
        Ok(Some(Ok(result))) => result.map_err(|error| error.to_string()),
        Ok(Some(Err(panic))) => Err(format!("lake has a bug: {panic}")),
        Ok(None) | Err(_) => Err(format!("timed out after {timeout:?}")),
    }
}
