//! Row rules. Filters can name both columns, and only the time column can be a row's own expiry.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::facts::check_time_column;
use super::forget::is_chosen;
use super::history::{Change, History, Run};
use crate::testing::{Row, TIME_COLUMN};
use crate::{
    CapRow, Classifier, ColumnPath, Error, Expiry, Facts, HeldRows, Keeper, PartId, Provenance, Result, RowFilter,
    RowRules, Selector, Share, TimeRange, Timestamp, Value, ValueType,
};

type ReadValue = fn(&Row) -> Option<i128>;

fn column(path: &ColumnPath) -> Option<(ReadValue, ValueType, String)> {
    let id: ReadValue = |row| Some(row.id.into());
    let time: ReadValue = |row| Some(row.time?.timestamp_nanos_opt()?.into());
    match path.key().as_str() {
        "id" => Some((id, ValueType::Decimal(0), "integer".to_owned())),
        TIME_COLUMN => Some((time, ValueType::Time { unit: 1, is_zoned: false }, "timestamp".to_owned())),
        _ => None,
    }
}

pub(super) fn check_filter(filter: &RowFilter) -> Result<()> {
    if let Some(path) = filter.columns().find(|path| column(path).is_none()) {
        return Err(Error::NoSuchColumn { column: path.to_string() });
    }
    Judge::new(Arc::new(RowRules { holds: vec![filter.clone()], ..RowRules::default() })).map(drop)
}

/// Row rules that suit the engine's tables.
pub(super) struct Judge {
    rules: Arc<RowRules>,
    classifier: Classifier<ReadValue>,
}

impl Judge {
    pub(super) fn new(rules: Arc<RowRules>) -> Result<Self> {
        if let Some(column) = &rules.expires_column {
            check_time_column(&Expiry::new(column.clone(), Timestamp::MIN_UTC))?;
        }
        Ok(Self { classifier: Classifier::new(&rules, column)?, rules })
    }

    fn matched(&self, row: &Row) -> Keeper {
        let values = self.classifier.columns().iter().map(|read| read(row).map_or(Value::Null, Value::Number));
        self.classifier.keeper(&values.collect::<Vec<_>>())
    }

    pub(super) fn is_held(&self, row: &Row) -> bool {
        matches!(self.matched(row), Keeper::Hold(_))
    }

    /// A row whose only time is its own expiry has none.
    fn time_of(&self, history: &History, row: &Row, expiry: &Expiry) -> Option<Timestamp> {
        history.time_of(row, expiry).filter(|_| self.rules.expires_column.as_ref() != Some(&expiry.column))
    }

    fn cap_row(row: &Row, time: Option<Timestamp>, due: Option<Timestamp>) -> CapRow {
        CapRow { position: row.id as u32, due, time, weight: 0.0 }
    }

    /// The row as a share of its own, unless it has no due time.
    fn share(&self, history: &History, part: PartId, row: &Row, expiry: &Expiry) -> Option<Share> {
        let time = self.time_of(history, row, expiry);
        let (keeper, due) = match self.matched(row) {
            keeper @ Keeper::Hold(_) => return Some(Share { keeper, rows: 1, ..Share::default() }),
            _ if self.rules.expires_column.is_some() && row.time.is_some() => (Keeper::OwnExpiry, row.time?),
            keeper => (keeper, time? + self.rules.lifetime_of(keeper)?),
        };
        let is_due = due < expiry.cutoff + self.rules.lifetime;
        let is_capped = self.rules.cap.is_some_and(|cap| cap.takes(part, &Self::cap_row(row, time, Some(due))));
        let (due_rows, capped_rows) = ((is_due || is_capped).into(), (!is_due && is_capped).into());
        Some(Share { keeper, rows: 1, due_rows, capped_rows, due: Some(TimeRange { min: due, max: due }) })
    }

    /// Corrects facts that were made with no rules.
    pub(super) fn describe(&self, history: &History, expiry: &Expiry, facts: &mut Facts) {
        facts.absent_columns.clone_from(self.classifier.absent_columns());
        for (part, stored) in facts.parts.iter_mut().zip(history.current().parts.values()) {
            part.shares = Share::sum(stored.live.iter().filter_map(|row| self.share(history, part.id, row, expiry)));
            part.due_rows = part.shares.iter().map(|share| share.due_rows).sum();
            part.null_times = part.rows - part.shares.iter().map(|share| share.rows).sum::<u64>();
            part.time = part.time.filter(|_| self.rules.expires_column.as_ref() != Some(&expiry.column));
        }
    }

    pub(super) fn expire(&self, history: &mut History, expiry: &Expiry, provenance: &Provenance) -> Result<Vec<Share>> {
        check_time_column(expiry)?;
        history.stop_if_held()?;
        let parts = history.current().parts.iter();
        let rows = parts.flat_map(|(id, part)| part.live.iter().map(|row| (*id, *row)));
        let due =
            |(part, row)| Some((self.share(history, part, &row, expiry).filter(|share| share.due_rows > 0)?, row));
        let (shares, due): (Vec<_>, Vec<_>) = rows.filter_map(due).unzip();
        let (expired, due) = (Share::sum(shares), BTreeSet::from_iter(due.iter().map(|row| (row.id, row.time))));
        let run = Run { id: provenance.run_id.clone(), cutoff: expiry.cutoff };
        history.delete(|row| due.contains(&(row.id, row.time)), |rows| Change::Expire(run, rows));
        Ok(expired)
    }

    pub(super) fn cap_rows(&self, history: &History, id: PartId, expiry: &Expiry) -> Result<Vec<CapRow>> {
        let part = history.current().parts.get(&id).ok_or_else(|| history.refusal("the part is gone"))?;
        let weight = 1.0 / part.stored_rows().count() as f64;
        let staying = |row| {
            let share = self.share(history, id, row, expiry).unwrap_or_default();
            (share.due_rows == 0).then(|| CapRow {
                weight,
                ..Self::cap_row(row, self.time_of(history, row, expiry), share.due.map(|due| due.min))
            })
        };
        Ok(part.live.iter().filter_map(staying).collect())
    }

    pub(super) fn find_held(&self, history: &History, selector: &Selector) -> Result<Vec<u64>> {
        history.find(selector)?;
        Ok(self.count_held(history.live_rows().filter(|row| is_chosen(row, std::slice::from_ref(selector)))))
    }

    pub(super) fn held_rows(&self, history: &History) -> HeldRows {
        HeldRows { live: self.count_held(history.live_rows()), expired: self.count_held(history.expired_rows().iter()) }
    }

    fn count_held<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> Vec<u64> {
        let mut counts = vec![0; self.rules.holds.len()];
        for row in rows {
            if let Keeper::Hold(position) = self.matched(row) {
                counts[position] += 1;
            }
        }
        counts
    }
}
