//! Deletes due rows: whole fragments by their ids, and other rows by their offsets. No filter expression is involved.

use std::collections::{HashMap, HashSet};

use lake_engine::{Expiry, Provenance, Work};
use lance::dataset::transaction::Operation;
use lance_table::format::Fragment;
use lance_table::io::deletion::relative_deletion_file_path;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::column::TimeField;
use crate::time::scan::DueRows;
use crate::versions::commit_guard::same_rows;

/// The fragments that other writers changed between two attempts at an expiry. Later attempts leave them out, so that
/// one busy fragment does not keep the others from expiring.
#[derive(Default)]
pub(crate) struct BusyFragments {
    last_seen: HashMap<u64, Fragment>,
    busy: HashSet<u64>,
}

impl BusyFragments {
    pub(crate) fn is_empty(&self) -> bool {
        self.busy.is_empty()
    }

    fn is_busy(&mut self, fragment: &Fragment) -> bool {
        if self.last_seen.insert(fragment.id, fragment.clone()).is_some_and(|old| !same_rows(&old, fragment)) {
            self.busy.insert(fragment.id);
        }
        self.busy.contains(&fragment.id)
    }
}

impl LanceTable {
    pub(crate) async fn try_expire(
        &mut self,
        expiry: &Expiry,
        provenance: &Provenance,
        busy: &mut BusyFragments,
    ) -> AttemptResult<Work> {
        let latest = self.load_for_commit().await?;
        let field = TimeField::find(latest.dataset.manifest(), &expiry.column)?;
        let (fragments, files) = (latest.dataset.get_fragments(), self.files_of(&latest).await?);
        let fragment_times = self.time_ranges.refresh(&fragments, &files, &field, expiry.cutoff).await?;

        let (mut work, mut due) = (Work::default(), Vec::new());
        for (fragment, times) in fragments.into_iter().zip(fragment_times) {
            if !matches!(times.due, DueRows::None) && !busy.is_busy(fragment.metadata()) {
                work.rows_expired += times.due.count(fragment.count_rows(None).await? as u64);
                due.push((fragment, times.due));
            }
        }
        if due.is_empty() {
            return Ok(work);
        }
        if let Some(blocker) = self.expiry_blocker(&files, work.rows_expired).await? {
            return Err(self.refusal(blocker.to_string()));
        }
        self.refuse_if_held(&latest).await?;

        let (mut sources, mut updated_fragments, mut deleted_fragment_ids) = (Vec::new(), Vec::new(), Vec::new());
        let mut written = Vec::new();
        for (fragment, rows) in due {
            let source = fragment.metadata().clone();
            let remaining = match rows {
                DueRows::Some(offsets) => {
                    self.store.create_directory("_deletions").await.map_err(lance::Error::from)?;
                    fragment.extend_deletions(offsets.iter()).await?.map(|remaining| remaining.metadata().clone())
                }
                _ => None,
            };
            match remaining {
                Some(remaining) => {
                    let new = remaining.deletion_file.as_ref().filter(|_| !same_rows(&remaining, &source));
                    written.extend(new.map(|file| relative_deletion_file_path(source.id, file)));
                    updated_fragments.push(remaining);
                }
                None => deleted_fragment_ids.push(source.id),
            }
            sources.push(source);
        }

        // Lance does not evaluate this predicate. It only records it for people who read the table's history.
        let predicate = format!("{} before {}", expiry.column.name, expiry.cutoff.to_rfc3339());
        let operation = Operation::Delete { updated_fragments, deleted_fragment_ids, predicate };
        if let Err(error) = latest.commit(operation, sources, provenance).await {
            self.discard_files(&latest, written).await;
            return Err(error.into());
        }
        work.bytes_written = latest.guard.take_bytes_written();
        Ok(work)
    }
}
