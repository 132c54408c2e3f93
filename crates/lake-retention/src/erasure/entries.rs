//! One table's entries in the ledger, while a sweep or a command works on them.

use lake_catalog::{Dataset, ErasureKind, ErasureStep, LedgerEntry, NewErasure, Target};
use lake_engine::{Selector, wall_clock};
use serde_json::json;

use super::blockers::Blockers;
use crate::notices::Notice;
use crate::plan::erasure::Requested;
use crate::{Result, Retention};

/// One request on the table.
pub(crate) struct Entry {
    pub(crate) ledger: LedgerEntry,
    /// What has been found to block it since it was loaded. An entry that has any goes no further.
    pub(crate) blockers: Blockers,
    /// The rows of a forget. There is none once the table has lost the column.
    pub(crate) selector: Option<Selector>,
    /// The holds that keep some of its rows, while the others are being erased. They block it only at its last step.
    pub(super) row_holds: Vec<Notice>,
    stored: LedgerEntry,
}

/// The rows of a forget, by the hashes that the ledger has.
pub(crate) fn selector_of(entry: &LedgerEntry) -> Result<Option<Selector>> {
    let damaged = || lake_catalog::Error::Storage { source: format!("erasure {} is damaged", entry.erasure).into() };
    let read = |(column, bytes): &(String, Vec<u8>)| Selector::from_bytes(column, bytes).ok_or_else(damaged);
    Ok(entry.selector.as_ref().map(read).transpose()?)
}

impl Entry {
    pub(crate) fn new(mut ledger: LedgerEntry, selector: Option<Selector>) -> Self {
        ledger.selector = None;
        let mut blockers = Blockers::default();
        blockers.lasting.extend(ledger.progress.rows_are_back.then(Notice::rows_are_back));
        Self { stored: ledger.clone(), ledger, blockers, selector, row_holds: Vec::new() }
    }

    /// Whether it can take this step now.
    pub(crate) fn is_ready_for(&self, step: ErasureStep) -> bool {
        self.ledger.is_active() && self.ledger.step == step && self.blockers.is_empty()
    }

    pub(crate) fn add_deleted(&mut self, rows: u64) {
        if rows > 0 {
            self.ledger.new_rows += rows;
            self.ledger.progress.deleted_at = Some(wall_clock());
        }
    }

    /// `checked` says what was read in the table to conclude that.
    pub(super) fn finish(&mut self, checked: Vec<String>) {
        (self.ledger.progress.done_at, self.ledger.progress.checked) = (Some(wall_clock()), checked);
    }
}

/// The requests on one table that are neither done nor waived, oldest first.
pub(crate) struct Erasures<'a> {
    pub(super) retention: &'a Retention,
    pub(super) dataset: &'a Dataset,
    pub(crate) entries: Vec<Entry>,
}

impl<'a> Erasures<'a> {
    pub(crate) fn new(retention: &'a Retention, dataset: &'a Dataset, entries: Vec<Entry>) -> Self {
        Self { retention, dataset, entries }
    }

    pub(crate) async fn load(retention: &'a Retention, dataset: &'a Dataset) -> Result<Self> {
        let unfinished = retention.catalog.view().await?.unfinished_erasures(&dataset.registration.uri).await?;
        let entry = |ledger| selector_of(&ledger).map(|selector| Entry::new(ledger, selector));
        let entries = unfinished.into_iter().filter(LedgerEntry::is_active).map(entry).collect::<Result<_>>()?;
        Ok(Self::new(retention, dataset, entries))
    }

    /// Opens a request for this table alone, and returns its entry.
    pub(crate) async fn open(&mut self, new: &NewErasure, step: ErasureStep) -> Result<&mut Entry> {
        let mut change = self.retention.change().await?;
        let opened = change.open_erasure(new, &[(self.dataset, step)]).await?;
        change.commit().await?;
        let position = self.entries.len();
        self.entries.extend(opened.into_iter().map(|ledger| Entry::new(ledger, None)));
        Ok(&mut self.entries[position])
    }

    pub(crate) fn active(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(|entry| entry.ledger.is_active())
    }

    pub(crate) fn ready_for(&mut self, step: ErasureStep) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(move |entry| entry.is_ready_for(step))
    }

    /// What the requests need of a plan.
    pub(crate) fn requested(&self) -> Requested {
        let needs = |step| self.entries.iter().any(|entry| entry.is_ready_for(step));
        let orphans = self.entries.iter().any(Entry::has_blocked_search);
        Requested { scrub: needs(ErasureStep::Scrub), cleanup: needs(ErasureStep::CleanUp), orphans }
    }

    /// Gives these blockers to each entry that has no other.
    pub(crate) fn block(&mut self, notices: &[Notice]) {
        for entry in self.active().filter(|entry| entry.blockers.lasting.is_empty()) {
            entry.blockers.lasting = notices.to_vec();
        }
    }

    /// Makes blockers of the holds that keep some rows. Call it once the steps for the other rows have run.
    pub(crate) fn block_by_row_holds(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.blockers.lasting.append(&mut entry.row_holds));
    }

    /// Stores what blocks each entry, in place of what blocked it before, along with its progress.
    pub(crate) async fn save_findings(&mut self) -> Result<()> {
        self.block_by_row_holds();
        for Entry { ledger, blockers, .. } in
            self.entries.iter_mut().filter(|entry| entry.ledger.progress.waived.is_none())
        {
            ledger.progress.waiting_for = blockers.transient.as_ref().map(Notice::to_string);
            ledger.progress.blockers = blockers.lasting.iter().map(Notice::to_stored).collect();
        }
        self.save().await
    }

    /// Stores the entries that have changed. One that another process has stored meanwhile is dropped.
    pub(crate) async fn save(&mut self) -> Result<()> {
        if self.entries.iter().all(|entry| entry.ledger == entry.stored) {
            return Ok(());
        }
        let (mut change, mut outdated) = (self.retention.change().await?, Vec::new());
        for Entry { ledger, stored, .. } in self.entries.iter_mut().filter(|entry| entry.ledger != entry.stored) {
            if ledger.kind == ErasureKind::Forget && ledger.new_rows > 0 {
                let result = json!({ "erasure": ledger.erasure, "rows_deleted": ledger.new_rows });
                change.record("dataset.forgotten", &Target::Dataset(self.dataset.id.clone()), result).await?;
            }
            if !change.save_erasure(ledger).await? {
                outdated.push(ledger.erasure);
            }
            stored.clone_from(ledger);
        }
        self.entries.retain(|entry| !outdated.contains(&entry.ledger.erasure));
        Ok(change.commit().await?)
    }
}
