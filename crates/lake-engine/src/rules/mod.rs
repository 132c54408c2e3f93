//! Gives the rows of one table different lifetimes: by filters, by their own expiry, and by a cap.

mod classifier;
mod filter;
mod like;

use std::collections::BTreeSet;

use chrono::TimeDelta;

pub use self::classifier::{Classifier, Value, ValueType};
pub use self::filter::{ColumnPath, Comparison, Condition, Literal, RowFilter};
use crate::{PartId, TimeColumn, TimeRange, Timestamp};

/// What decides when each row goes, in place of one cutoff for all. See [`Rules`](crate::Rules).
///
/// Each row has one [`Keeper`], which gives it a *due time*. With an [`Expiry`](crate::Expiry), a row is due if that time
/// is before `cutoff + lifetime`. So a row that nothing here applies to is due exactly if it would be without rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowRules {
    /// How long a row lives if it matches no rule.
    pub lifetime: TimeDelta,
    /// Of the rules that match a row the longest wins, and of equally long ones the first.
    pub rules: Vec<RowRule>,
    /// A row that matches one of these is never expired or forgotten.
    pub holds: Vec<RowFilter>,
    /// The [keys](ColumnPath::key) of the columns that the table need not have. If it lacks one, the conditions on it drop
    /// out of the holds and of the rules that are no shorter than `lifetime`, and a shorter rule that names it matches no
    /// row. If it lacks any other column of a filter, calls fail with [`Error::BadFilter`](crate::Error::BadFilter).
    pub optional_columns: BTreeSet<String>,
    /// The column with each row's own due time. A null leaves the row to the rules, and an unreadable value keeps it.
    ///
    /// If this is also the column of the expiry, the rows have no time of their own.
    pub expires_column: Option<TimeColumn>,
    /// Further rows that are due, although their due time has not come.
    pub cap: Option<CapCutoff>,
}

/// The rows that match a filter, and how long they live.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowRule {
    /// Which rows.
    pub filter: RowFilter,
    /// Counted from a row's time.
    pub lifetime: TimeDelta,
}

impl RowRule {
    /// The rows of `filter` live for `lifetime`.
    pub fn new(filter: RowFilter, lifetime: TimeDelta) -> Self {
        Self { filter, lifetime }
    }
}

/// The rows that go early, so that a table stays under its cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CapCutoff {
    /// Their due time is before this.
    pub due_before: Timestamp,
    /// Of the rows that are due at that very time, those up to this part and [position](CapRow::position) go too.
    pub last_tied: Option<(PartId, u32)>,
    /// Their own time is before this, if they have one.
    pub older_than: Timestamp,
    /// If they have none, they are in a part before this one.
    pub first_new_part: PartId,
}

impl CapCutoff {
    /// The rows that would be due before `due_before`, except those from `older_than` on.
    pub fn new(due_before: Timestamp, older_than: Timestamp) -> Self {
        Self { due_before, last_tied: None, older_than, first_new_part: PartId(u64::MAX) }
    }

    /// Whether it takes a row of this part.
    pub fn takes(&self, part: PartId, row: &CapRow) -> bool {
        let is_early =
            |due| due < self.due_before || due == self.due_before && Some((part, row.position)) <= self.last_tied;
        row.due.is_some_and(is_early) && row.time.map_or(part < self.first_new_part, |time| time < self.older_than)
    }
}

/// A live row, as a cap sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CapRow {
    /// A number that tells it from the other rows of its part, and that deleting those does not change.
    pub position: u32,
    /// Its due time. A held row has none.
    pub due: Option<Timestamp>,
    /// Its own time.
    pub time: Option<Timestamp>,
    /// The fraction of its part's [bytes](crate::Part::bytes) that it takes.
    pub weight: f64,
}

/// What decides when a row goes. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Keeper {
    /// [`RowRules::lifetime`]
    #[default]
    Lifetime,
    /// The rule at this position in [`RowRules::rules`].
    Rule(usize),
    /// The row's value in [`RowRules::expires_column`].
    OwnExpiry,
    /// The hold at this position in [`RowRules::holds`], which is the first that the row matches.
    Hold(usize),
}

/// Some live rows that have the same [`Keeper`]. A row that has no due time is in no share, unless it is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// What they have in common.
    pub keeper: Keeper,
    /// How many they are.
    pub rows: u64,
    /// Those that are due.
    pub due_rows: u64,
    /// The share of `due_rows` that is due only because of the [cap](RowRules::cap).
    pub capped_rows: u64,
    /// The range of their due times. Held rows have none.
    pub due: Option<TimeRange>,
}

impl Share {
    /// Adds up the shares that have the same keeper, and orders them by it.
    pub fn sum(shares: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums: Vec<_> = shares.into_iter().collect();
        sums.sort_by_key(|share| share.keeper);
        sums.dedup_by(|share, sum| {
            let is_same = share.keeper == sum.keeper;
            if is_same {
                sum.rows += share.rows;
                sum.due_rows += share.due_rows;
                sum.capped_rows += share.capped_rows;
                sum.due = sum.due.into_iter().chain(share.due).reduce(TimeRange::union);
            }
            is_same
        });
        sums
    }
}

/// For each hold of some [`RowRules`], the rows that it matches and no earlier hold does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldRows {
    /// Live rows.
    pub live: Vec<u64>,
    /// Expired rows that an [undo](crate::Undo) could still put back.
    pub expired: Vec<u64>,
}

impl RowRules {
    /// How long the rows of `keeper` live, counted from their time. Held rows and those with their own expiry have none.
    pub fn lifetime_of(&self, keeper: Keeper) -> Option<TimeDelta> {
        match keeper {
            Keeper::Lifetime => Some(self.lifetime),
            Keeper::Rule(position) => self.rules.get(position).map(|rule| rule.lifetime),
            Keeper::OwnExpiry | Keeper::Hold(_) => None,
        }
    }
}
