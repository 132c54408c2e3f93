//! Deletes due rows: whole fragments by their ids, and other rows by their offsets. No filter expression is involved.

use lake_engine::{Expiry, Provenance, Work};
use lance::dataset::transaction::Operation;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::column::TimeField;
use crate::time::scan::DueRows;

impl LanceTable {
    pub(crate) async fn try_expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> AttemptResult<Work> {
        let latest = self.load_for_commit().await?;
        let field = TimeField::find(latest.dataset.manifest(), &expiry.column)?;
        let (fragments, files) = (latest.dataset.get_fragments(), self.files_of(&latest).await?);
        let fragment_times = self.time_ranges.refresh(&fragments, &files, &field, expiry.cutoff).await?;

        let mut work = Work::default();
        let (mut sources, mut updated_fragments, mut deleted_fragment_ids) = (Vec::new(), Vec::new(), Vec::new());
        for (fragment, fragment_times) in fragments.into_iter().zip(fragment_times) {
            let source = fragment.metadata().clone();
            let remaining = match &fragment_times.due {
                DueRows::None => continue,
                DueRows::All => None,
                DueRows::Some(offsets) => fragment.clone().extend_deletions(offsets.iter()).await?,
            };
            match remaining {
                Some(remaining) => updated_fragments.push(remaining.metadata().clone()),
                None => deleted_fragment_ids.push(source.id),
            }
            work.rows_expired += fragment_times.due.count(fragment.count_rows(None).await? as u64);
            sources.push(source);
        }
        if sources.is_empty() {
            return Ok(work);
        }

        self.refuse_if_held(&latest).await?;
        // Lance does not evaluate this predicate. It only records it for people who read the table's history.
        let predicate = format!("{} before {}", expiry.column.name, expiry.cutoff.to_rfc3339());
        latest
            .commit(Operation::Delete { updated_fragments, deleted_fragment_ids, predicate }, sources, provenance)
            .await?;
        work.bytes_written = latest.guard.take_bytes_written();
        Ok(work)
    }
}
