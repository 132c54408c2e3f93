//! Lists when a fragment's rows come due, so that the caller can choose the rows that a cap takes.

use arrow_array::RecordBatch;
use lake_engine::{Expiry, PartId, Timestamp};
use lance::dataset::fragment::FragReadConfig;

use crate::columns::for_each_batch;
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::field::{GivenRules, TimeField};
use crate::time::stats::Tally;
use crate::time::value::{TimeValue, nanos_of, timestamp_of};

impl LanceTable {
    pub(crate) async fn try_due_times(
        &mut self,
        part: PartId,
        expiry: &Expiry,
        rules: &GivenRules,
        older_than: Timestamp,
    ) -> AttemptResult<Vec<Timestamp>> {
        let latest = self.latest_known().await?;
        let field = TimeField::find(latest.dataset.manifest(), &expiry.column, Some(rules))?;
        let gone = || self.refusal("the table changed while lake was choosing the rows over its cap".to_owned());
        let fragment = latest.dataset.get_fragment(part.0 as usize).ok_or_else(gone)?;
        let (mut tally, mut times, older_than) =
            (Tally::new(field.due_by(expiry.cutoff)), Vec::new(), nanos_of(older_than));
        let add = |batch: &RecordBatch, _: &[u64]| {
            for row in field.read(batch)?.iter().filter(|row| row.is_old_enough(older_than) && !tally.add(row)) {
                if let TimeValue::At(due) = row.due {
                    times.extend(timestamp_of(due));
                }
            }
            Ok(())
        };
        for_each_batch(&fragment, &field.projection, FragReadConfig::default(), add).await?;
        Ok(times)
    }
}
