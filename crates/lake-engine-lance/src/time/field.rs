//! Works out each row's due time from its time column and the row rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use lake_engine::{CapCutoff, CapRow, Error, Keeper, RowRules, TimeColumn, Timestamp};
use lance_core::datatypes::Schema;
use lance_table::format::Manifest;

use super::column::TimeSource;
use super::value::{TimeValue, nanos_in, nanos_of, timestamp_of};
use super::written::WrittenSource;
use crate::filter::Filters;
use crate::versions::write_times::WriteTimes;

/// The row rules that a caller has given.
#[derive(Clone, Debug)]
pub(crate) struct GivenRules {
    pub(crate) rules: Arc<RowRules>,
    /// A hash of all that a row's keeper and due time depend on.
    pub(crate) identity: blake3::Hash,
}

impl GivenRules {
    pub(crate) fn new(rules: &Arc<RowRules>) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{:?}", (rules.lifetime, &rules.expires_column, rules.holds.len())).as_bytes());
        for hold in &rules.holds {
            hasher.update(hold.hash());
        }
        for rule in &rules.rules {
            hasher.update(rule.filter.hash()).update(&nanos_in(rule.lifetime).to_le_bytes());
        }
        Self { identity: hasher.finalize(), rules: rules.clone() }
    }
}

/// Which due times have come, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DueBy {
    pub(super) now: i128,
    pub(super) cap: Option<CapCutoff>,
    pub(super) has_rules: bool,
}

impl DueBy {
    pub(crate) fn new(cutoff: Timestamp, given: Option<&GivenRules>) -> Self {
        let rules = given.map(|given| &given.rules);
        Self {
            now: nanos_of(cutoff) + rules.map_or(0, |rules| nanos_in(rules.lifetime)),
            cap: rules.and_then(|rules| rules.cap),
            has_rules: rules.is_some(),
        }
    }
}

/// One row. Without row rules, its due time is its own time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowTimes {
    pub(crate) time: TimeValue,
    pub(crate) keeper: Keeper,
    /// A held row's is null.
    pub(crate) due: TimeValue,
}

impl RowTimes {
    /// The low half of its `address` is its offset in its fragment. The result has no weight yet.
    pub(crate) fn for_cap(&self, address: u64) -> CapRow {
        let (mut row, at) =
            (CapRow::default(), |time| if let TimeValue::At(at) = time { timestamp_of(at) } else { None });
        (row.position, row.due, row.time) = (address as u32, at(self.due), at(self.time));
        row
    }
}

/// An expiry's column and the row rules, resolved in one version's schema.
#[derive(Debug)]
pub(crate) struct TimeField {
    /// A schema with only the columns that are needed, and the structs that contain them.
    pub(crate) projection: Schema,
    /// Changes whenever the same files could give other keepers or times.
    pub(crate) identity: String,
    /// `None` if the rows have only their own expiry, or age by their commits.
    time: Option<TimeSource>,
    pub(crate) written: Option<WrittenSource>,
    expires: Option<TimeSource>,
    rules: Option<(GivenRules, Filters)>,
}

impl TimeField {
    /// Without the `times` of writes, [`TimeColumn::written`] is a column that does not exist.
    pub(crate) fn find(
        manifest: &Manifest,
        column: &TimeColumn,
        given: Option<&GivenRules>,
        times: Option<&WriteTimes>,
    ) -> Result<Self, Error> {
        let written = times.filter(|_| column.is_written()).map(|times| WrittenSource::of(manifest, times));
        let expires = given.and_then(|given| given.rules.expires_column.as_ref());
        let [time, expires] = [Some(column).filter(|column| Some(*column) != expires && written.is_none()), expires]
            .map(|column| column.map(|column| TimeSource::find(manifest, column)).transpose());
        let (time, expires) = (time?, expires?);
        let filters = given.map(|given| Filters::find(&manifest.schema, &given.rules)).transpose()?;
        let times = time.iter().chain(&expires).map(|source| source.column.id);
        let ids: Vec<_> = times.chain(filters.iter().flat_map(Filters::field_ids)).collect();
        let rules = (given.map(|given| given.identity), filters.as_ref().map(Filters::identity));
        Ok(Self {
            projection: manifest.schema.project_by_ids(&ids, true),
            identity: blake3::hash(format!("{time:?} {} {expires:?} {rules:?}", written.is_some()).as_bytes())
                .to_string(),
            time,
            written,
            expires,
            rules: given.cloned().zip(filters),
        })
    }

    pub(crate) fn due_by(&self, cutoff: Timestamp) -> DueBy {
        DueBy::new(cutoff, self.rules.as_ref().map(|(given, _)| given))
    }

    pub(crate) fn row_rules(&self) -> Option<&RowRules> {
        self.rules.as_ref().map(|(given, _)| &*given.rules)
    }

    pub(crate) fn absent_columns(&self) -> BTreeSet<String> {
        self.rules.as_ref().map(|(_, filters)| filters.absent_columns().clone()).unwrap_or_default()
    }

    /// The batch has at least the columns of the projection. Only ages by commit need its rows' `addresses`.
    pub(crate) fn read(&self, batch: &RecordBatch, addresses: &[u64]) -> lance::Result<Vec<RowTimes>> {
        let read = |source: &Option<TimeSource>| match source {
            Some(source) => source.read(batch),
            None => Ok(vec![TimeValue::Null; batch.num_rows()]),
        };
        let times =
            self.written.as_ref().map_or_else(|| read(&self.time), |source| Ok(source.read(addresses)))?.into_iter();
        let Some((GivenRules { rules, .. }, filters)) = &self.rules else {
            return Ok(times.map(|time| RowTimes { time, keeper: Keeper::Lifetime, due: time }).collect());
        };
        let row = |((time, expires), keeper)| match (keeper, expires, time, rules.lifetime_of(keeper)) {
            (Keeper::Hold(_), ..) => RowTimes { time, keeper, due: TimeValue::Null },
            (_, TimeValue::At(_) | TimeValue::Unreadable, ..) => {
                RowTimes { time, keeper: Keeper::OwnExpiry, due: expires }
            }
            (.., TimeValue::At(at), Some(lifetime)) => {
                RowTimes { time, keeper, due: TimeValue::At(at + nanos_in(lifetime)) }
            }
            (.., TimeValue::Null, _) => RowTimes { time, keeper, due: TimeValue::Null },
            _ => RowTimes { time, keeper, due: TimeValue::Unreadable },
        };
        Ok(times.zip(read(&self.expires)?).zip(filters.keepers(batch)?).map(row).collect())
    }
}
