//! Every change to a request's state. Nothing here reads a table, the catalog or a clock.
//!
//! ```text
//! Wait ──▶ Search ──▶ Scrub ──▶ CleanUp ──▶ done
//!             │         ▲──────────┘ the scrub was undone, or the rows were written again
//!             └──▶ done, if no version has a trace
//! ```

use chrono::TimeDelta;
use lake_catalog::{CoveredRows, ErasureKind, ErasureStep, LedgerEntry};
use lake_engine::{Error, Selector, Timestamp, Traces, wall_clock};

use super::blockers::Blockers;
use super::columns::FoundColumns;
use crate::format;
use crate::notices::{Notice, NoticeKind};

// The sentences of a receipt.
const NO_OLDER_VERSION: &str = "no version from before the scrub is left";
const NOT_RESTORED: &str = "no later version has the data or an index from before the scrub";
const NO_OTHER_FILE: &str =
    "no other file in either tier could hold the rows, such as an orphan, a branch or a write-ahead log";

/// One request on one table.
#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) ledger: LedgerEntry,
    /// What has been found to block it since it was loaded. A request that has any goes no further.
    pub(crate) blockers: Blockers,
    /// The rows of a forget. There is none once the table has lost the column.
    pub(crate) selector: Option<Selector>,
    /// All the columns of a forget, whichever of them the table has.
    pub(super) columns: Vec<String>,
    /// The holds that keep some of its rows, while the others are being erased. They block it only at its last step.
    row_holds: Vec<Notice>,
}

/// What has been seen in the table, or has been done to it.
pub(crate) enum Observation<'a> {
    /// These keep all work from the table, as a hold does.
    Blocked(&'a [Notice]),
    /// One of the request's steps has failed.
    Failed(&'a Error),
    /// Version `serial` has these of a forget's columns.
    Columns { found: FoundColumns, serial: Option<u64> },
    /// This many of a forget's rows were deleted, so that none is live from version `serial` on but for those that
    /// `holds` keep.
    Forgotten { rows: u64, serial: Option<u64>, holds: Vec<Notice> },
    /// A forget's column was dropped, renamed or given another type. `is_still_clear` says that its rows were deleted
    /// before that, and that no restore has followed up to version `serial`.
    ColumnLost { error: &'a Error, serial: Option<u64>, is_still_clear: bool },
    /// Every version was searched for a forget's rows. `other_places` could hold them too.
    Searched { traces: Traces, other_places: &'a [Notice] },
    /// A cleanup may have deleted the files that blocked a search.
    CleanedUp,
    /// The policy owes the erasure of rows from `since` on, and has `within` for it.
    Owed { since: Timestamp, within: TimeDelta, is_scrub_due: bool },
    /// An expiry has deleted this many rows for the request.
    Expired(u64),
    /// The scrub that made version `serial` stands. `covers` is what the dataset's settings expire now.
    Scrubbed { serial: Option<u64>, covers: Option<CoveredRows>, live: LiveRows },
    /// A restore took a scrub back before it could be recorded.
    ScrubLost,
    /// Its recorded scrub no longer suffices, perhaps for a `reason` that the operator should hear.
    ScrubUndone { reason: Option<Notice>, has_restored_rows: bool },
    /// An undo may have put its expired rows back.
    Undone,
    /// The steps for the rows that no hold keeps have run.
    StepsRan,
    /// What keeps its older versions, or could hold its rows apart from them.
    Remaining(Blockers),
    /// Nothing is left of its rows. `has_checked_restores` says that every later version was compared with its scrub.
    Gone { has_checked_restores: bool },
    /// This actor has begun another purge.
    Superseded(&'a str),
}

/// Whether the expired rows that a request covers are still live after a scrub.
pub(crate) enum LiveRows {
    None,
    /// It cannot be told, or they cannot be expired, for this reason.
    Blocked(Notice),
    /// This many are, and the next sweep expires them.
    Due(u64),
    /// Some are, and the dataset's settings now keep them.
    Kept,
}

fn searched(selector: &Selector) -> String {
    format!("no live or deleted row has one of the values in {}", format::columns(selector.columns()))
}

/// What becomes of a request once this has been seen at `now`.
pub(crate) fn next(mut request: Request, seen: Observation<'_>, now: Timestamp) -> Request {
    use ErasureStep::{CleanUp, Scrub, Search, Wait};
    let Request { ledger, blockers, selector, row_holds, .. } = &mut request;
    let mut checks = None;
    match seen {
        Observation::Blocked(notices) if blockers.lasting.is_empty() => blockers.lasting = notices.to_vec(),
        Observation::Blocked(_) => {}
        // A lost race ends by itself.
        Observation::Failed(error @ Error::Conflict { .. }) => blockers.transient = Some(Notice::step_failed(error)),
        Observation::Failed(error) => blockers.lasting.push(Notice::step_failed(error)),
        Observation::Columns { found, serial } => {
            let progress = &mut ledger.progress;
            progress.renamed_column.take_if(|(old, _)| found.present.contains(old) && found.is_renamed_back);
            match found.renamed {
                // The request has deleted its rows by that column, so it goes on with it under the new name.
                Some((old, new)) if progress.clear_at.is_some() && progress.renamed_column.is_none() => {
                    progress
                        .columns
                        .retain(|column| *column != new && (*column != old || found.present.contains(&old)));
                    progress.columns.push(new);
                    ledger.step = if ledger.step == Search { Scrub } else { ledger.step };
                }
                renamed => progress.renamed_column = progress.renamed_column.take().or(renamed),
            }
            blockers.lasting.extend(progress.renamed_column.as_ref().map(Notice::column_renamed));
            let new: Vec<_> = found.present.into_iter().filter(|column| !progress.columns.contains(column)).collect();
            progress.columns.extend(new);
            *selector = selector.as_ref().map(|selector| narrowed(selector, ledger));
            if found.has_dropped_one && matches!(ledger.step, Wait | Search) {
                // With no column to search, no row counts as the request's, and only the dropped bytes have to go.
                if ledger.step == Wait && ledger.progress.columns.is_empty() {
                    ledger.progress.clear_at = serial;
                }
                ledger.step = Scrub;
            }
        }
        Observation::ColumnLost { .. } if ledger.progress.renamed_column.is_some() => {}
        Observation::Forgotten { rows, serial, holds } => {
            count_deleted(ledger, rows, now);
            (ledger.progress.clear_at, *row_holds) = (serial.filter(|_| holds.is_empty()), holds);
            if rows > 0 {
                (ledger.step, ledger.progress.scrubbed_at) = (Scrub, None);
            } else if matches!(ledger.step, Wait | Search) {
                // No row has been deleted, so there is nothing to erase while the holds last.
                ledger.step = Search;
                blockers.lasting.append(row_holds);
            }
        }
        Observation::ColumnLost { error: error @ Error::NoSuchColumn { .. }, .. }
            if ledger.step == Wait && ledger.progress.columns.is_empty() && blockers.is_empty() =>
        {
            checks = Some(vec![error.to_string()]);
        }
        // A scrub needs no column.
        Observation::ColumnLost { serial, is_still_clear: true, .. } => {
            (*selector, ledger.progress.clear_at) = (None, serial);
            ledger.step = if ledger.step == Search { Scrub } else { ledger.step };
        }
        Observation::ColumnLost { error, .. } => blockers.lasting.push(Notice::column_lost(error)),
        Observation::Searched { traces: Traces::Absent, other_places: [] } => {
            let in_any_version = selector.iter().map(|selector| format!("{}, in any version", searched(selector)));
            checks = Some(in_any_version.chain([NO_OTHER_FILE.to_owned()]).collect());
        }
        Observation::Searched { traces: Traces::Absent, other_places } => {
            blockers.lasting.extend_from_slice(other_places)
        }
        Observation::Searched { .. } => ledger.step = Scrub,
        Observation::CleanedUp => blockers.lasting.clear(),
        Observation::Owed { since, within, is_scrub_due } => {
            ledger.requested_at = ledger.requested_at.min(since);
            ledger.deadline = ledger.requested_at + within;
            ledger.step = if is_scrub_due { Scrub } else { ledger.step };
        }
        Observation::Expired(rows) => count_deleted(ledger, rows, now),
        Observation::Scrubbed { serial, covers, live } => {
            ledger.step = Scrub;
            if ledger.kind == ErasureKind::Policy && ledger.progress.covers.is_none() {
                ledger.progress.covers = covers;
            }
            match live {
                LiveRows::None => {
                    (ledger.step, ledger.progress.scrub, ledger.progress.scrubbed_at) = (CleanUp, serial, Some(now))
                }
                LiveRows::Blocked(reason) => blockers.lasting.push(reason),
                LiveRows::Due(rows) => blockers.transient = Some(Notice::expiry_postponed(rows)),
                LiveRows::Kept if ledger.kind == ErasureKind::Policy => {
                    ledger.waive("policy", now, "its rows were put back, and the policy now keeps them");
                }
                LiveRows::Kept => wait_for_an_operator(ledger, blockers),
            }
        }
        Observation::ScrubLost => (ledger.step, blockers.transient) = (Scrub, Some(Notice::scrub_undone())),
        Observation::ScrubUndone { reason, has_restored_rows } => {
            (ledger.step, ledger.progress.scrubbed_at) = (Scrub, None);
            *blockers = Blockers { transient: reason, ..Blockers::default() };
            // A forget deletes its rows again, and a policy expires them again. A purge cannot know which of the restored
            // rows the application had deleted.
            if ledger.kind == ErasureKind::Purge && has_restored_rows {
                wait_for_an_operator(ledger, blockers);
            }
        }
        Observation::Undone if ledger.step == CleanUp && ledger.progress.covers.is_some() => ledger.step = Scrub,
        Observation::Undone => {}
        Observation::StepsRan => blockers.lasting.append(row_holds),
        Observation::Remaining(found) => *blockers = found,
        Observation::Gone { has_checked_restores } => {
            let made = [Some(NO_OLDER_VERSION), has_checked_restores.then_some(NOT_RESTORED), Some(NO_OTHER_FILE)];
            checks =
                Some(made.into_iter().flatten().map(str::to_owned).chain(selector.as_ref().map(searched)).collect());
        }
        Observation::Superseded(actor) if ledger.progress.rows_are_back => {
            ledger.waive(actor, now, "a later purge has taken its place");
        }
        Observation::Superseded(_) => {}
    }
    if let Some(checks) = checks {
        (ledger.progress.done_at, ledger.progress.checked) = (Some(now), checks);
    }
    request
}

/// A forget's selector, for those of its columns that this table has had.
pub(crate) fn narrowed(selector: &Selector, ledger: &LedgerEntry) -> Selector {
    let had = &ledger.progress.columns;
    if had.is_empty() { selector.clone() } else { selector.in_columns(had) }
}

fn count_deleted(ledger: &mut LedgerEntry, rows: u64, now: Timestamp) {
    if rows > 0 {
        (ledger.new_rows, ledger.progress.deleted_at) = (ledger.new_rows + rows, Some(now));
    }
}

fn wait_for_an_operator(ledger: &mut LedgerEntry, blockers: &mut Blockers) {
    (ledger.step, ledger.progress.rows_are_back) = (ErasureStep::Wait, true);
    blockers.lasting.push(Notice::rows_are_back());
}

impl Request {
    pub(crate) fn new(mut ledger: LedgerEntry, selector: Option<Selector>) -> Self {
        ledger.selector = None;
        let lasting = Vec::from_iter(ledger.progress.rows_are_back.then(Notice::rows_are_back));
        let columns = selector.iter().flat_map(Selector::columns).cloned().collect();
        let selector = selector.map(|selector| narrowed(&selector, &ledger));
        Self { ledger, blockers: Blockers { lasting, ..Blockers::default() }, selector, columns, row_holds: Vec::new() }
    }

    /// [`next`], in place and by the real clock.
    pub(crate) fn observe(&mut self, seen: Observation<'_>) {
        *self = next(self.clone(), seen, wall_clock());
    }

    /// Whether it can take this step now.
    pub(crate) fn is_ready_for(&self, step: ErasureStep) -> bool {
        self.ledger.is_active() && self.ledger.step == step && self.blockers.is_empty()
    }

    /// Whether it is the request that newly expired and deleted rows join.
    pub(crate) fn awaits_policy_scrub(&self) -> bool {
        self.ledger.kind == ErasureKind::Policy && self.ledger.is_active() && self.ledger.step != ErasureStep::CleanUp
    }

    /// Whether its search found no trace in any version, but other files that could hold its rows.
    pub(crate) fn has_blocked_search(&self) -> bool {
        let lasting = &self.blockers.lasting;
        self.ledger.step == ErasureStep::Search
            && !lasting.is_empty()
            && lasting.iter().all(|blocker| blocker.kind == NoticeKind::Remains)
    }
}

#[cfg(test)]
mod tests;
