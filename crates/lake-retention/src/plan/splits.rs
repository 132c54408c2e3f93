//! Divides the rows of a merge among several parts, where one part would lose its rows over many nights.
//!
//! Only a merge that is made anyway is split, since a rewrite for that alone would cost more than it saves.

use std::cmp::Reverse;
use std::collections::HashMap;

use chrono::TimeDelta;
use lake_engine::internal::maintenance::parts_of;
use lake_engine::{Batch, Group, Part, PartId, Split, TimeColumn, TimeRange};

use super::compaction::Calendar;
use super::lifetimes::{MANY_ROWS, cuts, has_own_expiries, rows_by_lifetime};
use super::table_policy::TablePolicy;

/// A merge takes in earlier parts of late rows up to this percentage of its own size.
const LATE_PERCENT: u64 = 40;

pub(super) fn add_splits(batches: &mut [Batch], parts: &[Part], policy: &TablePolicy) {
    let Some(column) = policy.expiry().map(|expiry| expiry.column) else { return };
    // A piece that is due to move would make the sweep move more than its plan says.
    let stays_hot = |part: &Part| {
        policy.tiering.as_ref().zip(part.time).is_none_or(|(tiering, time)| time.min + tiering.hot_for >= policy.now)
    };
    let mut splittable: HashMap<_, _> =
        parts.iter().filter(|part| part.can_split && stays_hot(part)).map(|part| (part.id, part)).collect();
    let merged = parts_of(batches);
    let mut unmerged: HashMap<_, _> = splittable.extract_if(|id, _| !merged.contains(id)).collect();
    for group in batches.iter_mut().flat_map(|batch| &mut batch.groups) {
        let sources = group.parts.iter().map(|id| splittable.get(id).copied()).collect::<Option<Vec<_>>>();
        let Some(sources) = sources.filter(|all| all.len() > 1 && rows_in(all) >= 2 * MANY_ROWS) else { continue };
        let by_lifetime = cuts(&rows_by_lifetime(sources.iter().copied(), policy));
        if sources.iter().any(|part| has_own_expiries(part)) {
            group.split = by_time_left(&sources, &column, policy);
        } else if !by_lifetime.is_empty() {
            group.split = Some(Split::ByLifetime(column.clone(), by_lifetime));
        } else {
            split_off_late_rows(group, sources, &mut unmerged, &column, policy);
        }
        group.row_rules.clone_from(&policy.row_rules);
    }
}

fn rows_in(parts: &[&Part]) -> u64 {
    parts.iter().map(|part| part.rows).sum()
}

/// Cuts at 2, 4, 8 … days from now, so that a piece loses no row in the first half of its life.
fn by_time_left(sources: &[&Part], column: &TimeColumn, policy: &TablePolicy) -> Option<Split> {
    let due = sources.iter().filter_map(|part| policy.due_range(part)).reduce(TimeRange::union)?;
    let all = (1..=12).map(|power| policy.now + TimeDelta::days(1 << power));
    // A cut within a day or two of either end would only divide one night's rows.
    let margin = TimeDelta::days(2);
    let cuts: Vec<_> = all.filter(|cut| due.min < *cut && *cut < due.max && due.max - due.min > margin).collect();
    (!cuts.is_empty() && rows_in(sources) > cuts.len() as u64 * MANY_ROWS).then(|| Split::ByTime(column.clone(), cuts))
}

/// A few late rows in each day's part would make all those parts lose rows each night, and slow every scan. So they go
/// to a part of their own, together with the late rows of earlier nights while those are few.
fn split_off_late_rows<'a>(
    group: &mut Group,
    mut sources: Vec<&'a Part>,
    unmerged: &mut HashMap<PartId, &'a Part>,
    column: &TimeColumn,
    policy: &TablePolicy,
) {
    let lifetimes_of =
        |parts: &[&Part]| rows_by_lifetime(parts.iter().copied(), policy).into_keys().collect::<Vec<_>>();
    let lifetimes = lifetimes_of(&sources);
    // With row rules, a split compares the rows' due times.
    let (lifetime, shift) = match lifetimes[..] {
        [] if policy.row_rules.is_none() => (policy.lifetime, TimeDelta::zero()),
        [only] => (only, only),
        _ => return,
    };
    let calendar = Calendar::new(policy.now, lifetime);
    let Some(times) = sources.iter().filter_map(|part| part.time).reduce(TimeRange::union) else { return };
    let Some(start) = calendar.start_of_step(times.max).filter(|start| times.min < *start - calendar.width) else {
        return;
    };

    let has_late_rows = |part: &Part| {
        let is_spread = |time: TimeRange| time.max - time.min > calendar.width * 2 && time.max < start;
        part.merge_class == sources[0].merge_class
            && part.time.is_some_and(|time| is_spread(time) && !calendar.expires_soon(time.max))
            && lifetimes_of(&[part]) == lifetimes
    };
    let mut earlier: Vec<_> = unmerged.values().copied().filter(|part| has_late_rows(part)).collect();
    earlier.sort_by_key(|part| Reverse((part.time.map(|time| time.max), part.id)));
    // A limit on what the sweep rewrites has already been shared out.
    let mut allowance = if policy.max_rewrite_bytes.is_some() { 0 } else { group.bytes * LATE_PERCENT / 100 };
    for part in earlier {
        if let Some(left) = allowance.checked_sub(part.bytes_of(part.rows).max(1)) {
            allowance = left;
            sources.extend(unmerged.remove(&part.id));
        }
    }
    *group = Group::of(sources);
    group.split = Some(Split::ByTime(column.clone(), vec![start + shift]));
}
