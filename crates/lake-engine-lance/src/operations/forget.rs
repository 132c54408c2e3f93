//! Counts and deletes the rows that selectors choose.

use std::sync::Arc;

use lake_engine::{Provenance, RowRules, Selector};
use roaring::{MultiOps, RoaringTreemap};

use crate::failure::AttemptResult;
use crate::filter::held_among;
use crate::layout::FORGET_PREDICATE;
use crate::notices::Remains;
use crate::select;
use crate::table::LanceTable;
use crate::time::stats::DueRows;

impl LanceTable {
    pub(crate) async fn try_find(&mut self, selectors: &[Selector]) -> AttemptResult<Vec<u64>> {
        let latest = self.load_latest().await?;
        Ok(select::live_rows(&latest.dataset, selectors).await?.iter().map(RoaringTreemap::len).collect())
    }

    pub(crate) async fn try_find_held(&mut self, selector: &Selector, rules: &RowRules) -> AttemptResult<Vec<u64>> {
        let latest = self.load_latest().await?;
        let chosen = select::live_rows(&latest.dataset, std::slice::from_ref(selector)).await?;
        Ok(Box::pin(held_among(&latest.dataset, rules, Some(&chosen.iter().union())))
            .await?
            .iter()
            .map(RoaringTreemap::len)
            .collect())
    }

    pub(crate) async fn try_forget(
        &mut self,
        selectors: &[Selector],
        rules: &RowRules,
        provenance: &Provenance,
    ) -> AttemptResult<Vec<u64>> {
        let latest = self.load_for_commit().await?;
        let mut chosen = select::live_rows(&latest.dataset, selectors).await?;
        let held = Box::pin(held_among(&latest.dataset, rules, Some(&chosen.iter().union()))).await?.union();
        chosen.iter_mut().for_each(|rows| *rows -= &held);
        let all = chosen.iter().union();
        if !all.is_empty() {
            let files = self.files_of(&latest).await?;
            if self.options.pins_rows(&files) {
                return Err(self.refusal(Remains::TantivyIndex.to_string()));
            }
            // The high half of a row's address is its fragment's id, and the low half its offset.
            let rows = all.bitmaps().map(|(id, offsets)| {
                Some((
                    latest.dataset.get_fragment(id as usize)?,
                    DueRows::Some(Arc::new(offsets.clone()), Arc::default()),
                ))
            });
            let rows = rows.collect::<Option<_>>().ok_or_else(|| lance::Error::internal("a row has no fragment"))?;
            // A delete with no cutoff is not taken for an expiry, so no undo reverses it.
            let provenance = Provenance::new(&provenance.run_id, None);
            self.delete_rows(&latest, rows, FORGET_PREDICATE.to_owned(), &provenance).await?;
        }
        Ok(chosen.iter().map(RoaringTreemap::len).collect())
    }
}
