//! A table's size, which each sweep leaves in the catalog so that the page and the metrics need not read the table.

use std::collections::BTreeMap;

use lake_catalog::Measure;
use lake_engine::Facts;

use crate::plan::cap::live_bytes;

pub(crate) fn measure(facts: &Facts) -> Measure {
    let mut spans = BTreeMap::<_, u64>::new();
    for (part, time) in facts.parts.iter().filter_map(|part| Some((part, part.time?))) {
        let dated = part.rows.saturating_sub(part.null_times + part.unreadable_times);
        *spans.entry((time.min.timestamp(), time.max.timestamp())).or_default() += part.bytes_of(dated);
    }
    let mut measure = Measure::default();
    measure.rows = facts.total(|part| part.rows);
    measure.live_bytes = live_bytes(facts);
    (measure.hot_bytes, measure.cold_bytes) = (facts.stored_bytes - facts.stored_cold_bytes, facts.stored_cold_bytes);
    measure.spans = spans.into_iter().map(|((first, last), bytes)| (first, last, bytes)).collect();
    measure
}
