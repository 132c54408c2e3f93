//! A summary of a fragment's times, from which most sweeps can tell its due rows without reading it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lake_engine::{Keeper, PartId, Share, TimeRange, Timestamp};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::field::{DueBy, RowTimes};
use super::value::{TimeValue, nanos_of, timestamp_of};

type Range = Option<(Timestamp, Timestamp)>;

fn union(a: Range, b: Range) -> Range {
    a.into_iter().chain(b).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

fn time_range(range: Range) -> Option<TimeRange> {
    range.map(|(min, max)| TimeRange { min, max })
}

/// A [`Keeper`] as the cache stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum StoredKeeper {
    Lifetime,
    Rule(usize),
    OwnExpiry,
    Hold(usize),
}

impl From<Keeper> for StoredKeeper {
    fn from(keeper: Keeper) -> Self {
        match keeper {
            Keeper::Rule(position) => Self::Rule(position),
            Keeper::OwnExpiry => Self::OwnExpiry,
            Keeper::Hold(position) => Self::Hold(position),
            _ => Self::Lifetime,
        }
    }
}

impl From<StoredKeeper> for Keeper {
    fn from(keeper: StoredKeeper) -> Self {
        match keeper {
            StoredKeeper::Lifetime => Self::Lifetime,
            StoredKeeper::Rule(position) => Self::Rule(position),
            StoredKeeper::OwnExpiry => Self::OwnExpiry,
            StoredKeeper::Hold(position) => Self::Hold(position),
        }
    }
}

/// A summary of the times of a fragment's live rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimeStats {
    range: Range,
    /// The rows that never come due, and are not held.
    pub(crate) nulls: u64,
    pub(crate) unreadable: u64,
    /// With row rules: each keeper's rows and the range of their due times, in the order of the keepers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shares: Vec<(StoredKeeper, u64, Range)>,
}

/// Which of a fragment's live rows are due.
#[derive(Clone, Debug)]
pub(crate) enum DueRows {
    None,
    All,
    /// The offsets of the due rows in the fragment, and with row rules its shares.
    Some(Arc<RoaringBitmap>, Arc<[Share]>),
}

impl DueRows {
    pub(crate) fn count(&self, live_rows: u64) -> u64 {
        match self {
            Self::None => 0,
            Self::All => live_rows,
            Self::Some(offsets, _) => offsets.len(),
        }
    }
}

impl TimeStats {
    /// Those of rows that all have this time, and no row rules.
    pub(crate) fn all_at(time: Timestamp) -> Self {
        Self { range: Some((time, time)), ..Self::default() }
    }

    pub(crate) fn range(&self) -> Option<TimeRange> {
        time_range(self.range)
    }

    /// The summary of the rows of both fragments together.
    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.shares.extend(&other.shares);
        self.shares.sort_by_key(|(keeper, ..)| *keeper);
        self.shares.dedup_by(|(keeper, rows, range), sum| {
            let is_same = *keeper == sum.0;
            if is_same {
                (sum.1, sum.2) = (sum.1 + *rows, union(sum.2, *range));
            }
            is_same
        });
        let (nulls, unreadable) = (self.nulls + other.nulls, self.unreadable + other.unreadable);
        Self { range: union(self.range, other.range), nulls, unreadable, shares: self.shares }
    }

    /// Returns `None` if the ranges do not tell which rows are due, so that the fragment must be read.
    pub(crate) fn due(&self, by: DueBy) -> Option<DueRows> {
        let (range, has_held_rows) = match by.has_rules {
            true => {
                let ranges = self.shares.iter().map(|(.., range)| *range);
                (ranges.clone().fold(None, union), ranges.into_iter().any(|range| range.is_none()))
            }
            false => (self.range, false),
        };
        let latest = by.cap.map_or(by.now, |cap| (nanos_of(cap.due_before) + 1).max(by.now));
        match range.map(|(min, max)| (nanos_of(min), nanos_of(max))) {
            Some((_, max)) if max < by.now && self.nulls + self.unreadable == 0 && !has_held_rows => Some(DueRows::All),
            Some((min, _)) if min < latest => None,
            _ => Some(DueRows::None),
        }
    }

    pub(crate) fn shares(&self, due: &DueRows) -> Vec<Share> {
        let share = |(keeper, rows, range): &(StoredKeeper, u64, Range)| {
            let mut share = Share::default();
            (share.keeper, share.rows, share.due) = ((*keeper).into(), *rows, time_range(*range));
            share.due_rows = due.count(*rows);
            share
        };
        match due {
            DueRows::Some(_, shares) => shares.to_vec(),
            _ => self.shares.iter().map(share).collect(),
        }
    }
}

/// The least and the greatest of some nanoseconds.
#[derive(Clone, Copy)]
struct Extremes(i128, i128);

impl Default for Extremes {
    fn default() -> Self {
        Self(i128::MAX, i128::MIN)
    }
}

impl Extremes {
    fn add(&mut self, time: TimeValue) {
        if let TimeValue::At(time) = time {
            *self = Self(self.0.min(time), self.1.max(time));
        }
    }

    fn range(self) -> Range {
        timestamp_of(self.0).zip(timestamp_of(self.1))
    }
}

/// Sums up rows as they are read.
pub(crate) struct Tally {
    by: DueBy,
    counts: TimeStats,
    times: Extremes,
    shares: BTreeMap<Keeper, (Share, Extremes)>,
}

impl Tally {
    pub(crate) fn new(by: DueBy) -> Self {
        Self { by, counts: TimeStats::default(), times: Extremes::default(), shares: BTreeMap::new() }
    }

    /// Returns whether the row is due.
    pub(crate) fn add(&mut self, row: &RowTimes, address: u64) -> bool {
        self.times.add(row.time);
        let (is_due, is_capped) = match row.due {
            TimeValue::At(due) if due < self.by.now => (true, false),
            TimeValue::At(_) => {
                let is_capped = self.by.cap.is_some_and(|cap| cap.takes(PartId(address >> 32), &row.for_cap(address)));
                (is_capped, is_capped)
            }
            _ if matches!(row.keeper, Keeper::Hold(_)) => (false, false),
            timeless => {
                *if timeless == TimeValue::Null { &mut self.counts.nulls } else { &mut self.counts.unreadable } += 1;
                return false;
            }
        };
        if self.by.has_rules {
            let (share, extremes) = self.shares.entry(row.keeper).or_default();
            share.rows += 1;
            share.due_rows += u64::from(is_due);
            share.capped_rows += u64::from(is_capped);
            extremes.add(row.due);
        }
        is_due
    }

    pub(crate) fn finish(self) -> (TimeStats, Vec<Share>) {
        let (mut stats, mut shares) = (TimeStats { range: self.times.range(), ..self.counts }, Vec::new());
        for (keeper, (mut share, extremes)) in self.shares {
            stats.shares.push((keeper.into(), share.rows, extremes.range()));
            (share.keeper, share.due) = (keeper, time_range(extremes.range()));
            shares.push(share);
        }
        (stats, shares)
    }
}
