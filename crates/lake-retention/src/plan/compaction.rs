//! Merges rows that will expire together, so that most are rewritten once and then dropped a whole part at a time.
//!
//! A part goes when its newest row does, so parts are grouped by their newest row. A few late rows then change nothing.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lake_engine::{Merger, Part, Timestamp};

use super::rules::Rules;

/// Up to this lifetime, a table has one part for each day.
const DAILY_UP_TO: TimeDelta = TimeDelta::days(100);
/// A longer lifetime is cut into at most this many periods.
const PERIODS: i64 = 64;
/// A part in which more than this percentage of the rows is deleted is rewritten to drop them.
pub(super) const DELETED_PERCENT: u64 = 10;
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

/// Parts that are due to move are compacted apart from the others, so that a newer row never keeps an old one hot.
pub(super) fn merge<'a>(merger: &mut Merger, parts: impl IntoIterator<Item = &'a Part>, rules: &Rules) {
    let (due, staying): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| rules.is_due_to_move(part));
    for parts in [due, staying] {
        match rules.time_column {
            Some(_) => by_time(merger, &parts, rules.now, rules.lifetime),
            None => merger.merge(parts),
        }
    }
}

fn by_time(merger: &mut Merger, parts: &[&Part], now: Timestamp, lifetime: TimeDelta) {
    let step = (lifetime / 4).clamp(TimeDelta::hours(1), TimeDelta::days(1));
    let period = period(lifetime);
    let (cutoff, width) = (now - lifetime, period.unwrap_or(step));
    let period_of = |time: Timestamp| period.map(|period| time.timestamp().div_euclid(period.num_seconds()));

    let mut buckets: BTreeMap<Bucket, Vec<&Part>> = BTreeMap::new();
    for &part in parts {
        let bucket = match part.time.map(|time| time.max) {
            None => Bucket::Undated,
            // The part will expire whole so soon that rewriting it would be wasted.
            Some(newest) if newest < cutoff + width => continue,
            Some(newest) => match period_of(newest) {
                Some(number) if Some(number) < period_of(now - step) => Bucket::Period(number),
                // Clocks differ, so rows a little ahead of now belong with the latest.
                _ if newest > now && newest < now + step => Bucket::Step(0),
                _ => Bucket::Step((now - newest).num_seconds().div_euclid(step.num_seconds())),
            },
        };
        buckets.entry(bucket).or_default().push(part);
    }

    let deleted_percent = |part: &Part| match part.time {
        Some(time) if time.min < cutoff + width => EXPIRING_PERCENT,
        _ => DELETED_PERCENT,
    };
    for (bucket, parts) in buckets {
        let span = if matches!(bucket, Bucket::Step(_)) { step } else { width };
        merger.merge_period(parts, Some(span), deleted_percent);
    }
}

/// The length of a period, for a lifetime that has periods. It is a power of two days, so that the periods of one policy nest in those of another.
fn period(lifetime: TimeDelta) -> Option<TimeDelta> {
    let days = (lifetime.num_days().unsigned_abs().div_ceil(PERIODS.unsigned_abs())).next_power_of_two().max(4);
    (lifetime > DAILY_UP_TO).then(|| TimeDelta::days(days.cast_signed()))
}
