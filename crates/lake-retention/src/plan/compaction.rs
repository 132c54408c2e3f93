//! Merges rows that will expire together, so that most are rewritten once and then dropped a whole part at a time.
//!
//! A part goes when its newest row does, so parts are grouped by their newest row. A few late rows then change no part's group.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lake_engine::{Facts, Merger, Part, PartId, SweepGroups, Timestamp};

use super::lifetimes::{Class, MANY_ROWS, classes, rows_by_lifetime};
use super::table_policy::TablePolicy;

/// Up to this lifetime, a table has one part for each day.
const DAILY_UP_TO: TimeDelta = TimeDelta::days(100);
/// A longer lifetime is cut into at most this many periods.
const PERIODS: i64 = 64;
/// A part in which more than this percentage of the rows is deleted is rewritten to drop them.
const DELETED_PERCENT: u64 = 10;
/// The threshold for a part that loses some rows to expiry each night. Waiting until half of it is gone keeps the sum of
/// its rewrites below its size.
const EXPIRING_PERCENT: u64 = 50;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bucket {
    /// This many steps before now. Counting from now makes a nightly sweep's part line up with a later sweep's cutoff.
    Step(i64),
    /// A period that is over, counted from 1970 so that it is the same each night.
    Period(i64),
    Undated,
}

/// How the parts of one lifetime are grouped.
pub(super) struct Calendar {
    now: Timestamp,
    cutoff: Timestamp,
    step: TimeDelta,
    period: Option<TimeDelta>,
    /// The longest time that one group covers.
    pub(super) width: TimeDelta,
}

impl Calendar {
    pub(super) fn new(now: Timestamp, lifetime: TimeDelta) -> Self {
        let (step, period) = ((lifetime / 4).clamp(TimeDelta::hours(1), TimeDelta::days(1)), period(lifetime));
        Self { now, cutoff: now - lifetime, step, period, width: period.unwrap_or(step) }
    }

    /// Whether a row of this time will expire so soon that rewriting it would be wasted.
    pub(super) fn expires_soon(&self, time: Timestamp) -> bool {
        time < self.cutoff + self.width
    }

    fn bucket(&self, newest: Timestamp) -> Bucket {
        let Self { now, step, period, .. } = *self;
        let period_of = |time: Timestamp| period.map(|period| time.timestamp().div_euclid(period.num_seconds()));
        match period_of(newest) {
            Some(number) if Some(number) < period_of(now - step) => Bucket::Period(number),
            // Clocks differ, so rows a little ahead of now belong with the latest.
            _ if newest > now && newest < now + step => Bucket::Step(0),
            _ => Bucket::Step((now - newest).num_seconds().div_euclid(step.num_seconds())),
        }
    }

    /// When the step began in which a part with this newest row is grouped, unless it is grouped by period.
    pub(super) fn start_of_step(&self, newest: Timestamp) -> Option<Timestamp> {
        let Bucket::Step(number @ 0..) = self.bucket(newest) else { return None };
        Some(self.now - self.step * i32::try_from(number + 1).ok()?)
    }
}

/// What maintenance must know to keep to the groups that a sweep has left in a table with these `facts`.
pub(crate) fn sweep_groups(facts: &Facts, policy: &TablePolicy) -> Option<SweepGroups> {
    policy.expiry().filter(|_| policy.idle_since.is_none())?;
    let first_new_part = facts.parts.iter().map(|part| PartId(part.id.0 + 1)).max().unwrap_or_default();
    let step = Calendar::new(policy.now, policy.lifetime).step;
    Some(SweepGroups::new(first_new_part, policy.time_column.clone(), policy.now, step))
}

/// Parts that are due to move are compacted apart from the others, so that a newer row never keeps an old one hot.
pub(crate) fn merge<'a>(merger: &mut Merger, parts: impl IntoIterator<Item = &'a Part>, policy: &TablePolicy) {
    let (due, staying): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| policy.is_due_to_move(part));
    for (class, parts) in [due, staying].into_iter().flat_map(|parts| classes(parts, policy)) {
        match class {
            Class::Timeless => merger.merge(parts),
            Class::Lifetime(lifetime) => by_age(merger, &parts, &Calendar::new(policy.now, lifetime), policy),
            Class::OwnExpiry => by_due_time(merger, &parts, policy),
        }
    }
}

fn by_age(merger: &mut Merger, parts: &[&Part], calendar: &Calendar, policy: &TablePolicy) {
    let mut buckets: BTreeMap<Bucket, Vec<&Part>> = BTreeMap::new();
    for &part in parts {
        let bucket = match part.time.map(|time| time.max) {
            None => Bucket::Undated,
            Some(newest) if calendar.expires_soon(newest) => continue,
            Some(newest) => calendar.bucket(newest),
        };
        buckets.entry(bucket).or_default().push(part);
    }

    let deleted_percent = |part: &Part| {
        let loses_rows = part.time.is_some_and(|time| calendar.expires_soon(time.min));
        if loses_rows || rows_by_lifetime([part], policy).len() > 1 { EXPIRING_PERCENT } else { DELETED_PERCENT }
    };
    for (bucket, parts) in buckets {
        let span = if matches!(bucket, Bucket::Step(_)) { calendar.step } else { calendar.width };
        merger.merge_period(parts, Some(span), deleted_percent);
    }
}

/// Groups parts by how long their last row has left. Small ones may have any expiry at all, so their groups are wider:
/// each is twice as long as the one before.
fn by_due_time(merger: &mut Merger, parts: &[&Part], policy: &TablePolicy) {
    let mut buckets = BTreeMap::<_, Vec<&Part>>::new();
    for &part in parts {
        let left = policy.due_range(part).map_or(TimeDelta::zero(), |due| due.max - policy.now);
        let (days, width) = (left.num_days().max(0), period(left).unwrap_or(TimeDelta::days(1)));
        let bucket = match part.rows < MANY_ROWS {
            true => (None, (days + 1).ilog2().into()),
            false => (Some(width), days / width.num_days()),
        };
        buckets.entry(bucket).or_default().push(part);
    }
    for ((width, _), parts) in buckets {
        merger.merge_period(parts, width, |_| EXPIRING_PERCENT);
    }
}

/// The length of a period, for a lifetime that has periods. It is a power of two days, so that the periods of one policy nest in those of another.
fn period(lifetime: TimeDelta) -> Option<TimeDelta> {
    let days = (lifetime.num_days().unsigned_abs().div_ceil(PERIODS.unsigned_abs())).next_power_of_two().max(4);
    (lifetime > DAILY_UP_TO).then(|| TimeDelta::days(days.cast_signed()))
}
