//! Deletes due rows: whole fragments by their ids, and other rows by their offsets. No filter expression is involved.

use std::collections::{HashMap, HashSet};

use lake_engine::{Expiry, Provenance, Share, Work};
use lance_table::format::Fragment;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::field::GivenRules;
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
        rules: Option<&GivenRules>,
        provenance: &Provenance,
        busy: &mut BusyFragments,
    ) -> AttemptResult<(Work, Vec<Share>)> {
        let latest = self.load_for_commit().await?;
        let field = self.time_field(&latest, &expiry.column, rules).await?;
        let (fragments, files) = (latest.dataset.get_fragments(), self.files_of(&latest).await?);
        let fragment_times = self.time_ranges.refresh(&fragments, &files, &field, expiry.cutoff).await?;

        let (mut work, mut due, mut shares) = (Work::default(), Vec::new(), Vec::new());
        for (fragment, times) in fragments.into_iter().zip(fragment_times) {
            // A fragment that straddles a cap's cutoff may have only fresh rows before it.
            if times.due.count(1) > 0 && !busy.is_busy(fragment.metadata()) {
                work.rows_expired += times.due.count(fragment.count_rows(None).await? as u64);
                shares.extend(times.times.shares(&times.due));
                due.push((fragment, times.due));
            }
        }
        if due.is_empty() {
            return Ok((work, shares));
        }
        if let Some(blocker) = self.expiry_blocker(&files, work.rows_expired).await? {
            return Err(self.refusal(blocker.to_string()));
        }
        let description = match rules {
            None => format!("{} before {}", expiry.column.name, expiry.cutoff.to_rfc3339()),
            Some(_) => "the rows that are due by their rules, their own expiry or the table's cap".to_owned(),
        };
        self.delete_rows(&latest, due, description, provenance).await?;
        work.bytes_written = latest.guard.take_bytes_written();
        Ok((work, shares))
    }
}
