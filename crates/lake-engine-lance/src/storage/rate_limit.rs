//! Limits the rate of an engine's deletes, across all of its tables.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// The most objects that S3 deletes in one request.
const LARGEST_BATCH: u32 = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimit {
    per_second: Option<NonZeroU32>,
    /// The time from which the next delete may start without exceeding the rate.
    free_at: Arc<Mutex<Option<Instant>>>,
}

impl RateLimit {
    pub(crate) fn new(per_second: NonZeroU32) -> Self {
        Self { per_second: Some(per_second), ..Self::default() }
    }

    /// How many files to delete at once: as many as the rate allows in a tenth of a second.
    pub(crate) fn batch(&self) -> usize {
        self.per_second.map_or(LARGEST_BATCH, |rate| (rate.get() / 10).clamp(1, LARGEST_BATCH)) as usize
    }

    pub(crate) async fn wait(&self, deletes: usize) {
        let Some(rate) = self.per_second else { return };
        let turn = {
            let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
            let turn = Instant::now().max(free_at.unwrap_or_else(Instant::now));
            *free_at = Some(turn + Duration::from_secs(deletes as u64) / rate.get());
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}
