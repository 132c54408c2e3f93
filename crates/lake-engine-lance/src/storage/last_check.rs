//! Runs the checks that must come just before a commit or a deletion.

use std::time::{Duration, Instant};

use super::table_store::TableStore;

/// The most by which other requests may outlast the last check, however slow the store is.
const MAX_LAG: Duration = Duration::from_millis(25);
/// A last check that took this much longer has left time for a hold.
const STALLED: Duration = Duration::from_millis(250);

impl TableStore {
    /// Runs `others`, then checks that the table is not held, and last that it is the same table. Errors come in that order.
    ///
    /// In a bucket all three share a round trip. A check that the earlier ones outlast has an old answer, and runs again. So
    /// each check must end with its one request to the bucket.
    pub(crate) async fn with_last_checks<T, E, H, S>(
        &self,
        others: impl Future<Output = Result<T, E>>,
        is_not_held: impl Fn() -> H,
        is_the_same: impl Fn() -> S,
    ) -> Result<T, E>
    where
        H: Future<Output = Result<(), E>>,
        S: Future<Output = Result<(), E>>,
    {
        if self.directory.is_some() {
            let value = others.await?;
            is_not_held().await?;
            return is_the_same().await.map(|()| value);
        }
        let earlier = async { together(others, &is_not_held).await.map(|value| (value, Instant::now())) };
        let (value, not_held_at) = together(earlier, &is_the_same).await?;
        if not_held_at.elapsed() > STALLED {
            together(is_not_held(), &is_the_same).await?;
        }
        Ok(value)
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
