//! Stops a sweep that would expire far more than the time since the last one explains.
//!
//! It is normal for a row to have come due since the last sweep. Three kinds of due row are suspect: those that were
//! already due then and yet are still there, those that are due only if a very long gap between the sweeps is real, and
//! those that a cap takes beyond what ordinary days add.

use chrono::TimeDelta;
use lake_catalog::{Baseline, Dataset};
use lake_engine::{Facts, Snapshot, Table, TimeRange, Timestamp};

use crate::Result;
use crate::notices::{BrakeCause, Notice};
use crate::plan::shares_of;
use crate::plan::table_policy::TablePolicy;

/// A gap between two sweeps is believed up to this length, or up to twice the last gap if that is longer. A fortnightly
/// sweep stays within it.
pub(crate) const BELIEVED_GAP: TimeDelta = TimeDelta::days(15);
/// The brake trips only if more than one in this many of a table's rows is due.
const SHARE: u64 = 10;
/// Old rows that were added beside the others most likely arrived late. Up to this many never trip the brake.
const FEW_LATE_ROWS: u64 = 1000;

/// A cap may take the rows of this many ordinary days for each day since the last sweep.
const BUSY_DAY: f64 = 2.0;

/// A table's due rows.
#[derive(Clone, Copy, Debug)]
struct Due {
    all: u64,
    /// Those before the last sweep's cutoff.
    already: u64,
    /// After a gap that is not believed: those that would not be due after a gap of the usual length.
    too_soon: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Suspect {
    Clock,
    TimeColumn,
}

fn suspect(due: Due, rows: u64, rows_before: u64) -> Option<Suspect> {
    let explained = due.all.saturating_sub(due.already + due.too_soon);
    // If rows that the last sweep left are missing, that many of the old rows may be the same rows with changed times.
    let retimed = due.already.min(rows_before.saturating_sub(rows.saturating_sub(due.already)));
    if due.too_soon > rows / SHARE {
        Some(Suspect::Clock)
    } else {
        (retimed > explained.max(rows / SHARE) || due.already > FEW_LATE_ROWS.max(rows / 2))
            .then_some(Suspect::TimeColumn)
    }
}

/// How many rows the table has gained on an average day, judged by the times of those that the last sweep left.
fn rows_of_a_day(facts: &Facts, policy: &TablePolicy, baseline: &Baseline) -> f64 {
    let due = facts.parts.iter().filter_map(|part| policy.due_range(part)).reduce(TimeRange::union);
    let span = facts.oldest().map(|oldest| baseline.at - oldest).or(due.map(|due| due.max - due.min));
    baseline.rows as f64 / days_in(span.unwrap_or_default())
}

/// At least one.
fn days_in(span: TimeDelta) -> f64 {
    (span.as_seconds_f64() / 86_400.0).max(1.0)
}

/// Whether another program has deleted or changed any row since the last sweep.
async fn has_lost_rows(table: &mut dyn Table, dataset: &Dataset, facts: &Facts) -> Result<bool> {
    let was_current = |snapshot: &&Snapshot| snapshot.superseded_at.is_none_or(|at| Some(at) > dataset.last_swept_at);
    match (table.erasure(), facts.snapshots.iter().find(was_current).and_then(|snapshot| snapshot.serial)) {
        (Some(table), Some(serial)) => Ok(table.changes_since(serial).await?.removed_at.is_some()),
        _ => Ok(false),
    }
}

/// Why the dataset must not be swept by this policy, if it must not. It reads the table only if many rows are due.
pub(super) async fn check(
    table: &mut dyn Table,
    dataset: &Dataset,
    facts: &Facts,
    policy: &TablePolicy,
) -> Result<Option<Notice>> {
    let (rows, all) = (facts.total(|part| part.rows), facts.total(|part| part.due_rows));
    let Some(baseline) = dataset
        .sweep_state
        .baseline
        .filter(|_| all > rows / SHARE && !policy.is_held(facts) && facts.expiry_blocker.is_none())
    else {
        return Ok(None);
    };
    let capped: u64 = shares_of(facts).iter().map(|share| share.capped_rows).sum();
    let by_time = all - capped;
    let mut due_at = async |now: Timestamp| match now < policy.now {
        true => table
            .facts(&TablePolicy { now, ..policy.clone() }.without_cap().facts_options())
            .await
            .map(|facts| facts.total(|part| part.due_rows)),
        false => Ok(by_time),
    };
    let already = match baseline.cutoff {
        // Longer cold days do not change when a rule's rows came due.
        Some(cutoff) if policy.row_rules.is_some() => due_at((cutoff + policy.lifetime).min(baseline.at)).await?,
        Some(cutoff) => due_at(cutoff + policy.lifetime).await?,
        None => 0,
    };
    let too_soon = match policy.now - baseline.at > BELIEVED_GAP.max(baseline.gap * 2) {
        true => by_time.saturating_sub(due_at(baseline.at + baseline.gap).await?.max(already)),
        false => 0,
    };

    let agreed = baseline.agreed_rows.min(already);
    let (already, agreed_for_cap) = (already - agreed, baseline.agreed_rows - agreed);
    // The days that a dataset spends braked explain nothing, or the brake would release itself.
    let days = days_in(if dataset.sweep_state.braked { baseline.gap } else { policy.now - baseline.at });
    let ordinary = (BUSY_DAY * days * rows_of_a_day(facts, policy, &baseline)) as u64;
    let is_cap_suspect = baseline.cutoff.is_some() && capped.saturating_sub(ordinary + agreed_for_cap) > rows / SHARE;

    let due = Due { all: by_time.saturating_sub(agreed), already, too_soon };
    // Once it has tripped, neither new rows nor longer days make the rest pass for late arrivals.
    let still_tripped = (dataset.sweep_state.braked && already > rows / SHARE).then_some(Suspect::TimeColumn);
    // New rows can make up for the number of those that have changed, so the history counts too.
    let has_changed = already > rows / SHARE && has_lost_rows(table, dataset, facts).await?;
    let cause = suspect(due, rows.saturating_sub(agreed), if has_changed { u64::MAX } else { baseline.rows })
        .or(still_tripped)
        .map(|suspect| match suspect {
            Suspect::Clock => BrakeCause::Clock { last_sweep: baseline.at },
            Suspect::TimeColumn => {
                BrakeCause::TimeColumn { rows_already_due: already, has_rules: policy.row_rules.is_some() }
            }
        });
    let cause = cause.or(is_cap_suspect.then_some(BrakeCause::Cap { rows: capped }));
    Ok(cause.map(|cause| Notice::braked(&dataset.id, all, rows, cause, policy.now)))
}

/// What the next sweep will be compared with. `clock` is this sweep's time, and `left` is the table after this sweep.
pub(crate) fn baseline(dataset: &Dataset, left: &Facts, policy: &TablePolicy, clock: Timestamp) -> Baseline {
    let (old, mut new) = (dataset.sweep_state.baseline, Baseline::default());
    let is_clear = left.total(|part| part.due_rows) == 0 && left.unread_parts.is_none();
    // An idle table may be written to again, and its own cutoff then applies.
    let own = policy.idle_since.and_then(|_| TablePolicy::for_dataset(dataset, policy.now, None).ok());
    new.cutoff = if is_clear { own.as_ref().unwrap_or(policy).cutoff() } else { old.and_then(|old| old.cutoff) };
    new.agreed_rows = old.filter(|_| !is_clear).map_or(0, |old| old.agreed_rows);
    // A sweep by hand between two monthly ones must not make a month look suspicious.
    new.gap = old.map_or(TimeDelta::zero(), |old| (clock - old.at).max(old.gap / 2));
    (new.at, new.rows) = (clock, left.total(|part| part.rows));
    new
}

#[cfg(test)]
mod tests {
    use super::{Due, Suspect, suspect};

    #[test]
    fn only_many_rows_that_nothing_explains_are_suspect() {
        let of = |all, already, too_soon, rows, before| suspect(Due { all, already, too_soon }, rows, before);
        assert_eq!(of(500, 0, 0, 500, 500), None, "an idle table's last rows");
        assert_eq!(of(500, 400, 0, 3400, 3000), None, "late rows");
        assert_eq!(of(900, 0, 100, 3000, 3000), None, "a long gap in which little has come due");
        assert_eq!(of(3000, 0, 2200, 3000, 3000), Some(Suspect::Clock));
        assert_eq!(of(30, 30, 0, 31, 30), Some(Suspect::TimeColumn));
        assert_eq!(of(9000, 9000, 0, 12_000, 3000), Some(Suspect::TimeColumn), "a large backfill");
    }
}
