//! How old an environment's data is. It comes from what sweeps have measured, so that a page need not read every table.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{EnvName, RetentionWindow};
use lake_engine::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::retention::READS_AT_ONCE;
use crate::{Result, Retention};

/// The time limit for reading the tables that no sweep has measured yet.
const READING_TIME: Duration = Duration::from_secs(2);
const DAY: i64 = 24 * 60 * 60;
/// Data that is older than this many days counts as this old.
const MAX_AGE: i64 = RetentionWindow::MAX_DAYS as i64 + 1;

/// The live data that expires by an environment's own policy.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Ages {
    /// Its bytes, by age in days from 0. A fragment counts as spread evenly between its oldest and newest row.
    pub bytes_by_age: Vec<u64>,
    /// The share of each of those that is in a cold tier.
    pub cold_bytes_by_age: Vec<u64>,
    /// The datasets that are counted.
    pub datasets: u64,
    /// Those that are left out, since no sweep has measured them and they could not be read in time.
    pub datasets_unmeasured: u64,
}

fn by_age(spans: impl Iterator<Item = (i64, i64, u64)>, now: i64) -> Vec<u64> {
    let mut merged = BTreeMap::<_, u64>::new();
    for (first, last, bytes) in spans {
        let age = |time: i64| ((now - time) / DAY).clamp(0, MAX_AGE) as usize;
        *merged.entry((age(last), age(first))).or_default() += bytes;
    }
    let mut ages = vec![0; merged.keys().map(|(_, oldest)| oldest + 1).max().unwrap_or(0)];
    for ((newest, oldest), bytes) in merged {
        let days = (newest..=oldest).count() as u64;
        for (sum, day) in ages.iter_mut().take(oldest + 1).skip(newest).zip(0..) {
            *sum += bytes / days + u64::from(day < bytes % days);
        }
    }
    ages
}

impl Retention {
    /// An environment's data by its age at `now`.
    pub async fn ages(&self, environment: &EnvName, now: Timestamp) -> Result<Ages> {
        let stored = {
            let mut view = self.catalog.view().await?;
            view.environment(environment).await?;
            view.spans(environment).await?
        };
        let (all, mut known, mut unread) = (stored.len() as u64, Vec::new(), Vec::new());
        for (id, spans) in stored {
            match spans {
                Some(spans) => known.push(spans),
                None => unread.push(async move { self.measure_now(&id, now).await }),
            }
        }
        let read = stream::iter(unread).buffer_unordered(READS_AT_ONCE).take_until(tokio::time::sleep(READING_TIME));
        known.extend(
            read.collect::<Vec<_>>().await.into_iter().flatten().map(|measure| [measure.spans, measure.cold_spans]),
        );
        let datasets = known.len() as u64;
        let [bytes_by_age, cold_bytes_by_age] =
            [0, 1].map(|tier| by_age(known.iter().flat_map(|spans| spans[tier].iter().copied()), now.timestamp()));
        Ok(Ages { bytes_by_age, cold_bytes_by_age, datasets, datasets_unmeasured: all - datasets })
    }
}

#[cfg(test)]
mod tests {
    use super::{DAY, MAX_AGE, by_age};

    #[test]
    fn bytes_are_spread_over_their_days_and_none_is_lost() {
        let spans = [(-3 * DAY, -DAY, 10), (1 - 2 * DAY, -DAY, 5), (4 * DAY, 5 * DAY, 2)];
        assert_eq!(by_age(spans.into_iter(), 0), [2, 9, 3, 3]);
        let ancient = by_age([(-9000 * DAY, -8000 * DAY, 7)].into_iter(), 0);
        assert_eq!((ancient.len() as i64, ancient.last()), (MAX_AGE + 1, Some(&7)));
    }
}
