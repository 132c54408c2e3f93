//! A table's size, which each sweep leaves in the catalog so that the page and the metrics need not read the table.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lake_catalog::{DatasetId, Measure, Span};
use lake_engine::{Facts, Part, Timestamp, wall_clock};

use super::report::WorkReport;
use crate::plan::cap::live_bytes;
use crate::plan::table_policy::TablePolicy;
use crate::{Error, Retention};

fn spans<'a>(parts: impl Iterator<Item = &'a Part>) -> Vec<Span> {
    let mut spans = BTreeMap::<_, u64>::new();
    for (part, time) in parts.filter_map(|part| Some((part, part.time?))) {
        let dated = part.rows.saturating_sub(part.null_times + part.unreadable_times);
        *spans.entry((time.min.timestamp(), time.max.timestamp())).or_default() += part.bytes_of(dated);
    }
    spans.into_iter().map(|((first, last), bytes)| (first, last, bytes)).collect()
}

/// The rows that are due at `then`, if their due times are evenly spread.
fn due_at(part: &Part, policy: &TablePolicy, then: Timestamp) -> u64 {
    let Some(due) = policy.due_range(part).filter(|due| due.min < then) else { return part.due_rows };
    let share = ((then - due.min).as_seconds_f64() / (due.max - due.min).as_seconds_f64()).min(1.0);
    part.due_rows.max((part.rows.saturating_sub(part.null_times + part.unreadable_times) as f64 * share).ceil() as u64)
}

pub(crate) fn measure(facts: &Facts, policy: &TablePolicy) -> Measure {
    let mut measure = Measure::default();
    (measure.at, measure.has_hold_tag) = (wall_clock(), facts.is_held());
    (measure.rows, measure.fragments) = (facts.total(|part| part.rows), facts.parts.len() as u64);
    measure.rows_due = facts.total(|part| due_at(part, policy, policy.now + TimeDelta::days(1)));
    (measure.live_bytes, measure.manifest_bytes) = (live_bytes(facts), facts.manifest_bytes);
    measure.deleted_bytes = facts.total(|part| part.bytes) - measure.live_bytes;
    (measure.hot_bytes, measure.cold_bytes) = (facts.stored_bytes - facts.stored_cold_bytes, facts.stored_cold_bytes);
    // A tier that cannot be listed still has the files that the table names.
    measure.cold_bytes = measure.cold_bytes.max(facts.total(|part| part.cold_bytes));
    measure.spans = spans(facts.parts.iter());
    measure.cold_spans = spans(facts.parts.iter().filter(|part| part.cold_bytes > 0));
    measure
}

impl Retention {
    pub(crate) async fn measure_now(&self, id: &DatasetId, now: Timestamp) -> Result<Measure, Error> {
        let dataset = self.catalog.view().await?.dataset(id).await?;
        let policy = TablePolicy::for_dataset(&dataset, now, None)?;
        Ok(measure(&self.open(&dataset).await?.facts(&policy.facts_options()).await?, &policy))
    }

    /// Counts work that was no sweep's. The work is done, so a failure to count it fails nothing.
    pub(crate) async fn add_to_totals(&self, id: &DatasetId, work: WorkReport) {
        if let Err(error) = self.catalog.add_to_totals(id.environment(), &work.outcome()).await {
            tracing::warn!(%error, "could not add some work to its environment's totals");
        }
    }

    /// Records a table's size after a command has changed it. If that fails, the next sweep does.
    pub(crate) async fn measure_again(&self, id: &DatasetId) {
        let stored =
            async { Ok::<_, Error>(self.catalog.store_measure(id, &self.measure_now(id, wall_clock()).await?).await?) };
        if let Err(error) = stored.await {
            tracing::debug!(%error, "could not record a table's new size");
        }
    }
}
