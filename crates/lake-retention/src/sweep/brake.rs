//! Stops a sweep that would expire far more than the time since the last one explains.
//!
//! A row is explained if it has come due since then. Two kinds are not: those that were due already and yet are there,
//! and those that come due only if a very long gap between the sweeps is real.

use chrono::TimeDelta;
use lake_catalog::{Baseline, Dataset};
use lake_engine::{Facts, Table, Timestamp};

use crate::format::{count, number, time};
use crate::{Result, Rules};

/// The gap between two sweeps that is believed, or else twice the last gap. A fortnightly sweep stays within it.
const BELIEVED_GAP: TimeDelta = TimeDelta::days(15);
/// The brake is for more than this share of a table's rows.
const SHARE: u64 = 10;
/// Old rows that were added beside the others are most likely late. So few of them never trip the brake.
const FEW_LATE_ROWS: u64 = 1000;

/// A table's due rows.
#[derive(Clone, Copy, Debug)]
struct Due {
    all: u64,
    /// Those before the last sweep's cutoff.
    already: u64,
    /// After a gap that is not believed, those that a usual one does not reach.
    too_soon: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Suspect {
    Clock,
    Times,
}

fn suspect(due: Due, rows: u64, rows_before: u64) -> Option<Suspect> {
    let explained = due.all.saturating_sub(due.already + due.too_soon);
    // As far as the last sweep's other rows are missing, these old ones may be the same rows with other times.
    let retimed = due.already.min(rows_before.saturating_sub(rows.saturating_sub(due.already)));
    if due.too_soon > rows / SHARE {
        Some(Suspect::Clock)
    } else {
        (retimed > explained.max(rows / SHARE) || due.already > FEW_LATE_ROWS.max(rows / 2)).then_some(Suspect::Times)
    }
}

/// Why the dataset must not be swept by these rules, and how to go on. Nearly always it reads nothing.
pub(crate) async fn check(
    table: &mut dyn Table,
    dataset: &Dataset,
    facts: &Facts,
    rules: &Rules,
) -> Result<Option<String>> {
    let (rows, all) = (facts.total(|part| part.rows), facts.total(|part| part.due_rows));
    let Some(baseline) = dataset.past.baseline.filter(|_| all > rows / SHARE && !rules.holds(facts)) else {
        return Ok(None);
    };
    let mut due_at = async |now: Timestamp| match now < rules.now {
        true => table
            .facts(&Rules { now, ..rules.clone() }.facts_options())
            .await
            .map(|facts| facts.total(|part| part.due_rows)),
        false => Ok(all),
    };
    let already = match baseline.cutoff {
        Some(cutoff) => due_at(cutoff + rules.lifetime).await?,
        None => 0,
    };
    let too_soon = match rules.now - baseline.at > BELIEVED_GAP.max(baseline.gap * 2) {
        true => all.saturating_sub(due_at(baseline.at + baseline.gap).await?.max(already)),
        false => 0,
    };

    let cause = match suspect(Due { all, already, too_soon }, rows, baseline.rows) {
        None => return Ok(None),
        Some(Suspect::Clock) => format!(
            "and by the clock the last sweep was {} ago, on {}. Check the clock",
            count((rules.now - baseline.at).num_days().unsigned_abs(), "day"),
            time(baseline.at)
        ),
        Some(Suspect::Times) => {
            format!("and {} of them are older than the last sweep left any. Check the time column", number(already))
        }
    };
    let (id, now) = (dataset.id.to_string().replace('\'', r"'\''"), rules.now.format("%Y-%m-%dT%H:%M:%SZ"));
    Ok(Some(format!(
        "the brake skipped it: {} of its {} would expire, {cause}. If that is right, run `lake sweep --dataset '{id}' --now {now}`",
        number(all),
        count(rows, "row")
    )))
}

/// What the next sweep will be compared with. `clock` is this one's, and `left` the table as it has left it.
pub(crate) fn baseline(dataset: &Dataset, left: &Facts, rules: &Rules, clock: Timestamp) -> Baseline {
    let (old, mut new) = (dataset.past.baseline, Baseline::default());
    let is_clear = left.total(|part| part.due_rows) == 0 && left.unread_parts.is_none();
    new.cutoff = if is_clear { rules.expiry().map(|expiry| expiry.cutoff) } else { old.and_then(|old| old.cutoff) };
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
        assert_eq!(of(30, 30, 0, 31, 30), Some(Suspect::Times));
        assert_eq!(of(9000, 9000, 0, 12_000, 3000), Some(Suspect::Times), "a large backfill");
    }
}
