//! Sorts the parts of a table whose rows have different lifetimes, so that compaction keeps those apart.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use lake_engine::{Keeper, Part};

use super::table_policy::TablePolicy;

/// Fewer rows than this are not worth a part of their own.
pub(super) const MANY_ROWS: u64 = 500;
/// Lifetimes that differ by less than about this factor share their parts. That bounds the kinds of part at 21.
const BAND: f64 = 1.5;

/// Only parts of one class are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    /// None of its rows will come due.
    Timeless,
    /// It is grouped by the age of its rows, as if all had this lifetime.
    Lifetime(TimeDelta),
    /// It is grouped by when its rows come due, since some have their own expiry.
    OwnExpiry,
}

/// The rows of these parts that expire by their age, by lifetime.
pub(super) fn rows_by_lifetime<'a>(
    parts: impl IntoIterator<Item = &'a Part>,
    policy: &TablePolicy,
) -> BTreeMap<TimeDelta, u64> {
    let mut rows = BTreeMap::new();
    for share in parts.into_iter().flat_map(|part| &part.shares) {
        if let Some(lifetime) = policy.row_rules.as_ref().and_then(|row_rules| row_rules.lifetime_of(share.keeper)) {
            *rows.entry(lifetime).or_default() += share.rows;
        }
    }
    rows
}

fn band(lifetime: &TimeDelta) -> u32 {
    (lifetime.num_days().max(1) as f64).log(BAND) as u32
}

/// Whether nearly all of these rows have about this lifetime.
fn is_typical(lifetime: TimeDelta, rows: &BTreeMap<TimeDelta, u64>) -> bool {
    let alike: u64 = rows.iter().filter(|(other, _)| band(other) == band(&lifetime)).map(|(_, count)| count).sum();
    alike * 5 >= rows.values().sum::<u64>() * 4
}

/// The lifetimes at which to cut these rows, so that each piece has many. Cutting a piece again would give no cut.
pub(super) fn cuts(rows: &BTreeMap<TimeDelta, u64>) -> Vec<TimeDelta> {
    let (mut cuts, mut in_piece, mut left, mut last_band) = (Vec::new(), 0, rows.values().sum::<u64>(), None);
    for (lifetime, count) in rows {
        if last_band.replace(band(lifetime)) != Some(band(lifetime)) && in_piece >= MANY_ROWS && left >= MANY_ROWS {
            cuts.push(*lifetime);
            in_piece = 0;
        }
        (in_piece, left) = (in_piece + count, left - count);
    }
    cuts
}

pub(super) fn has_own_expiries(part: &Part) -> bool {
    part.shares.iter().any(|share| share.keeper == Keeper::OwnExpiry)
}

/// A large part with one kind of row has the lifetime of most of them. Small and mixed parts all count as having the
/// table's longest lifetime, so that they are merged with each other first, and then split.
pub(super) fn classes<'a>(parts: Vec<&'a Part>, policy: &TablePolicy) -> BTreeMap<Class, Vec<&'a Part>> {
    if policy.row_rules.is_none() || policy.expiry().is_none() {
        let class = if policy.time_column.is_some() { Class::Lifetime(policy.lifetime) } else { Class::Timeless };
        return BTreeMap::from([(class, parts)]);
    }
    let lifetimes: BTreeSet<_> = rows_by_lifetime(parts.iter().copied(), policy).into_keys().collect();
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for part in parts {
        let rows = rows_by_lifetime([part], policy);
        let commonest = rows.iter().max_by_key(|(_, rows)| **rows).map(|(lifetime, _)| *lifetime);
        let class = match commonest.zip(lifetimes.last()) {
            _ if has_own_expiries(part) => Class::OwnExpiry,
            None => Class::Timeless,
            Some((own, _)) if part.rows >= MANY_ROWS && is_typical(own, &rows) => Class::Lifetime(own),
            Some((_, longest)) => Class::Lifetime(*longest),
        };
        classes.entry(class).or_default().push(part);
    }
    classes
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::cuts;

    #[test]
    fn a_piece_has_many_rows_and_lifetimes_that_differ_much_from_the_next() {
        let of = |rows: &[(i64, u64)]| {
            let rows = rows.iter().map(|(days, rows)| (TimeDelta::days(*days), *rows)).collect();
            cuts(&rows).iter().map(TimeDelta::num_days).collect::<Vec<_>>()
        };
        assert_eq!(of(&[(7, 900), (30, 900), (55, 900)]), [30, 55]);
        assert_eq!(of(&[(7, 10), (30, 900), (31, 900), (90, 900), (365, 10)]), [90]);
        assert_eq!(of(&[(7, 400), (30, 400)]), [0; 0]);
    }
}
