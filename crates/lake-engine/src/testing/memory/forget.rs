//! Finds and deletes rows by their ids, the only column that can select them.

use super::history::{Change, History};
use crate::testing::Row;
use crate::{Error, Key, KeyType, Result, Selector, Traces};

pub(super) fn check(selectors: &[Selector]) -> Result<()> {
    selectors.iter().try_for_each(|selector| match selector.columns().iter().find(|column| *column != "id") {
        None => selector.keys(&KeyType::Integer(i64::MIN.into()..=i64::MAX.into())).map(drop),
        Some(column) => Err(Error::NoSuchColumn { column: column.clone() }),
    })
}

pub(super) fn is_chosen(row: &Row, selectors: &[Selector]) -> bool {
    selectors.iter().any(|selector| selector.matches(Key::Integer(row.id.into())))
}

impl History {
    pub(super) fn find(&self, selector: &Selector) -> Result<u64> {
        let selectors = std::slice::from_ref(selector);
        check(selectors)?;
        Ok(self.live_rows().filter(|row| is_chosen(row, selectors)).count() as u64)
    }

    pub(super) fn forget(&mut self, selectors: &[Selector], is_held: impl Fn(&Row) -> bool) -> Result<Vec<u64>> {
        check(selectors)?;
        let count = |selector| self.live_rows().filter(|row| is_chosen(row, selector) && !is_held(row)).count() as u64;
        let counts = selectors.chunks(1).map(count).collect();
        self.stop_if_held()?;
        self.delete(|row| is_chosen(row, selectors) && !is_held(row), |_| Change::Delete);
        Ok(counts)
    }

    pub(super) fn traces(&self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        check(selectors)?;
        let parts = self.versions.iter().flat_map(|version| version.parts.values());
        let stored: Vec<_> = parts.flat_map(|part| part.stored_rows()).collect();
        let traces = |selector| match stored.iter().any(|row| is_chosen(row, selector)) {
            true => Traces::Found,
            false => Traces::Absent,
        };
        Ok(selectors.chunks(1).map(traces).collect())
    }
}
