//! Which of a table's vector indices are worth a trial of a new training.

use std::collections::BTreeMap;

use lance::Dataset;
use roaring::RoaringBitmap;

use super::LanceTable;
use crate::failure::{AttemptResult, message_of};
use crate::vectors::drift::{Check, candidates, check};
use crate::vectors::record::{self, Records};
use crate::versions::index_coverage::{IndexCoverage, rows_in};
use crate::versions::state::try_reading;

#[derive(Default)]
pub(crate) struct Drift {
    pub(crate) records: Records,
    /// The checks that were due, by the name of the index. They are yet to be recorded.
    pub(crate) checks: BTreeMap<String, Check>,
}

impl LanceTable {
    /// Makes the checks that are due. An index that cannot be read has none, and the refresh says why.
    pub(crate) async fn drift(
        &self,
        dataset: &Dataset,
        coverage: &IndexCoverage,
        staying: &RoaringBitmap,
    ) -> AttemptResult<Drift> {
        let (names, mut drift) = (candidates(dataset, coverage, rows_in(dataset, staying)), Drift::default());
        if !self.retrains || names.is_empty() {
            return Ok(drift);
        }
        drift.records = record::read(&self.store).await?;
        for name in names {
            match try_reading(check(dataset, (coverage, name), drift.records.get(name), staying)).await {
                Ok(Ok(found)) => drift.checks.extend(found.map(|found| (name.clone(), found))),
                Ok(Err(why)) => tracing::debug!(why, "could not check an index for drift"),
                Err(failure) => {
                    tracing::debug!(why = message_of(&failure.into_lance()), "could not check an index for drift")
                }
            }
        }
        Ok(drift)
    }
}
