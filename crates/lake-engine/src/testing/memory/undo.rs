//! Finds the runs that expired rows, and puts those rows back.

use super::forget;
use super::history::{Change, History, Run, Version};
use crate::testing::Row;
use crate::{Expired, Result, Selector};

fn is_of(expired: &Expired, run: &Run) -> bool {
    expired.run_id == run.id && expired.cutoff == run.cutoff
}

impl History {
    /// Each run with its rows, newest first.
    ///
    /// It reads only the versions since the last gap, because a version that is gone may have undone a run. The first
    /// of those is left out: the version before it, which showed the rows, is gone.
    fn runs(&self) -> Vec<(Expired, Vec<Row>)> {
        let unbroken = self.versions.chunk_by(|a, b| a.number + 1 == b.number).next_back().unwrap_or_default();
        let mut runs: Vec<(Expired, Vec<Row>)> = Vec::new();
        for version in unbroken.iter().skip(1) {
            match &version.change {
                Change::Other => {}
                Change::Rollback => runs.clear(),
                Change::Delete => runs.iter_mut().for_each(|(expired, _)| expired.later_changes += 1),
                Change::Undo(run) => runs.iter_mut().for_each(|(expired, _)| expired.undone |= is_of(expired, run)),
                Change::Expire(run, rows) => {
                    match runs.iter_mut().find(|(expired, _)| is_of(expired, run) && !expired.undone) {
                        Some((_, earlier_rows)) => earlier_rows.extend(rows),
                        None => {
                            let (run_id, cutoff, at) = (run.id.clone(), run.cutoff, version.made_at);
                            runs.push((Expired { run_id, cutoff, at, ..Expired::default() }, rows.clone()));
                        }
                    }
                }
            }
        }
        runs.reverse();
        runs
    }

    /// The rows that an undo could put back.
    pub(super) fn expired_rows(&self) -> Vec<Row> {
        self.runs().into_iter().filter(|(expired, _)| !expired.undone).flat_map(|(_, rows)| rows).collect()
    }

    pub(super) fn expiries(&self) -> Vec<Expired> {
        self.runs().into_iter().map(|(expired, rows)| Expired { rows: rows.len() as u64, ..expired }).collect()
    }

    pub(super) fn undo(
        &mut self,
        wanted: &Expired,
        forgotten: &[Selector],
        is_held: impl Fn(&Row) -> bool,
    ) -> Result<u64> {
        forget::check(forgotten)?;
        let run = Run { id: wanted.run_id.clone(), cutoff: wanted.cutoff };
        let found = self.runs().into_iter().find(|(expired, _)| is_of(expired, &run));
        let (expired, mut rows) =
            found.ok_or_else(|| self.refusal("no version shows the rows of that run any more"))?;
        rows.retain(|row| !forget::is_chosen(row, forgotten) || is_held(row));
        if expired.undone || rows.is_empty() {
            return Ok(0);
        }
        let (mut next, count) = (Version { change: Change::Undo(run), ..self.next() }, rows.len() as u64);
        self.add_part(&mut next, rows, false);
        self.commit(next);
        Ok(count)
    }
}
