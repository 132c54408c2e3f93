//! Runs the check that must come just before a commit or a deletion.

use std::time::{Duration, Instant};

use super::table_store::TableStore;

/// The most by which other requests may outlast the last check, however slow the store is.
const MAX_LAG: Duration = Duration::from_millis(25);

impl TableStore {
    /// Runs `others` and then `check`. An error of `others` comes first.
    ///
    /// In a bucket they share a round trip. If `others` then outlast the check, its answer is old and it runs again.
    pub(crate) async fn with_last_check<T, E, C: Future<Output = Result<(), E>>>(
        &self,
        others: impl Future<Output = Result<T, E>>,
        check: impl Fn() -> C,
    ) -> Result<T, E> {
        if self.directory.is_none() {
            return together(others, check).await;
        }
        let value = others.await?;
        check().await.map(|()| value)
    }
}

async fn together<T, E, C: Future<Output = Result<(), E>>>(
    others: impl Future<Output = Result<T, E>>,
    check: impl Fn() -> C,
) -> Result<T, E> {
    let timed = async {
        let started = Instant::now();
        check().await.map(|()| Instant::now() + MAX_LAG.min(started.elapsed() / 2))
    };
    let (value, holds_until) = futures::join!(others, timed);
    let (value, holds_until) = (value?, holds_until?);
    if Instant::now() > holds_until {
        check().await?;
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::{MAX_LAG, together};

    #[tokio::test]
    async fn a_change_during_slow_other_requests_is_seen() {
        let is_replaced = Cell::new(false);
        let others = async {
            tokio::time::sleep(MAX_LAG * 2).await;
            is_replaced.set(true);
            Ok(())
        };
        let check = || async { if is_replaced.get() { Err("replaced") } else { Ok(()) } };
        assert_eq!(together(others, check).await, Err("replaced"));
    }
}
