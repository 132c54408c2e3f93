//! How much the plan rewrites over many nights, in rows for each row written.

use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, MemoryEngine, Row};
use lake_engine::{FactsOptions, Location, Provenance, TableEngine, Timestamp, wall_clock};
use lake_retention::{TablePolicy, plan};

use crate::setup::{NOW, time_column};

const APPENDS: i64 = 12;
const ROWS: i64 = 10;

struct Simulation {
    cold_days: i64,
    nights: i64,
    /// Days of rows that are in the table at the start, as one part.
    merged_days: i64,
    /// How much older than its append a row is, given its number.
    lateness: fn(i64) -> TimeDelta,
    /// How late a night's sweep starts.
    delay: fn(i64) -> TimeDelta,
}

impl Default for Simulation {
    fn default() -> Self {
        Self {
            cold_days: 30,
            nights: 90,
            merged_days: 0,
            lateness: |_| TimeDelta::zero(),
            delay: |_| TimeDelta::zero(),
        }
    }
}

impl Simulation {
    /// Returns the rows rewritten for each row written, and the most parts that any sweep left.
    async fn run(&self) -> (f64, usize) {
        let (engine, why) = (MemoryEngine::default(), Provenance::default());
        let location = engine.create(&Location::new("db"), "t").await.unwrap();
        let mut table = engine.open(&location, None).await.unwrap();
        let written_at = |id: i64| -> Timestamp { NOW + TimeDelta::seconds(id * 86_400 / (APPENDS * ROWS)) };
        let rows = |ids: std::ops::Range<i64>| -> Vec<_> {
            ids.map(|id| Row { id, time: Some(written_at(id) - (self.lateness)(id)) }).collect()
        };
        if self.merged_days > 0 {
            engine.append(&location, &rows(-self.merged_days * APPENDS * ROWS..0)).await.unwrap();
        }

        let (mut next, mut rewritten_bytes, mut most_parts) = (0, 0, 0);
        for night in 1..=self.nights {
            let now = NOW + TimeDelta::days(night) + (self.delay)(night);
            while written_at(next + ROWS) <= now {
                engine.append(&location, &rows(next..next + ROWS)).await.unwrap();
                next += ROWS;
            }
            let rules = TablePolicy::new(now, time_column(), TimeDelta::days(self.cold_days));
            let mut options = FactsOptions::default();
            options.expiry = rules.expiry();
            let planned = plan(&table.facts(&options).await.unwrap(), &rules, wall_clock());
            if let Some(selection) = &planned.expire {
                table.expire(&selection.expiry, &why).await.unwrap();
            }
            for batch in &planned.compact {
                rewritten_bytes += table.compact(&batch.groups, &why).await.unwrap().bytes_written;
            }
            table.clean_up(Duration::ZERO).await.unwrap();

            let facts = table.facts(&options).await.unwrap();
            assert!(!plan(&facts, &rules, wall_clock()).clean_up, "a second sweep on night {night} has work");
            most_parts = most_parts.max(facts.parts.len());
        }
        (rewritten_bytes as f64 / 100.0 / (next + self.merged_days * APPENDS * ROWS) as f64, most_parts)
    }
}

#[tokio::test]
async fn nightly_sweeps_rewrite_each_row_once() {
    assert_eq!(Simulation::default().run().await, (1.0, 30));
}

#[tokio::test]
async fn sweeps_at_uneven_times_rewrite_each_row_about_once() {
    let (rewrites, parts) =
        Simulation { delay: |night| TimeDelta::hours(night * 7 % 5), ..Simulation::default() }.run().await;
    assert!(rewrites <= 1.1 && parts <= 50, "{rewrites} {parts}");
}

#[tokio::test]
async fn late_and_scattered_rows_are_not_rewritten_night_after_night() {
    let some_late = |id: i64| TimeDelta::days(if id % 10 == 3 { id * 7 % 40 } else { 0 });
    let scattered = |id: i64| TimeDelta::hours(id * 7919 % (30 * 24));
    for lateness in [some_late, scattered] {
        let (rewrites, parts) = Simulation { lateness, ..Simulation::default() }.run().await;
        assert!(rewrites <= 2.0 && parts <= 200, "{rewrites} {parts}");
    }
}

#[tokio::test]
async fn a_table_that_the_stock_compactor_merged_is_not_rewritten_night_after_night() {
    let (rewrites, _) = Simulation { merged_days: 30, nights: 30, ..Simulation::default() }.run().await;
    assert!(rewrites <= 1.0, "{rewrites}");
}

#[tokio::test]
async fn a_year_of_rows_stays_in_few_parts() {
    let (rewrites, parts) = Simulation { cold_days: 365, nights: 400, ..Simulation::default() }.run().await;
    assert!(rewrites <= 2.0 && parts <= 60, "{rewrites} {parts}");
}

#[tokio::test]
async fn a_one_day_policy_still_compacts() {
    let (rewrites, parts) = Simulation { cold_days: 1, nights: 5, ..Simulation::default() }.run().await;
    assert!(rewrites <= 1.0 && parts <= 6, "{rewrites} {parts}");
}
