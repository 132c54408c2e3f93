use std::panic::resume_unwind;

use futures::{StreamExt, stream};
use tokio::task::JoinSet;

/// Runs `jobs` as tasks, `limit` at a time, and returns their results in order. Dropping the future cancels the tasks.
///
/// Lance does much of its work on the task that polls it, so futures that shared a task would share one core.
pub(crate) async fn run<T: Send + 'static>(
    jobs: Vec<impl Future<Output = T> + Send + 'static>,
    limit: usize,
) -> Vec<T> {
    let as_task = |job| async {
        let mut task = JoinSet::new();
        task.spawn(job);
        match task.join_next().await {
            Some(Ok(result)) => result,
            Some(Err(error)) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            _ => std::future::pending().await,
        }
    };
    let tasks: Vec<_> = jobs.into_iter().map(as_task).collect();
    stream::iter(tasks).buffered(limit).collect().await
}
