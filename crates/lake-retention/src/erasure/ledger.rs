//! One table's requests, while a sweep or a command works on them.

use std::collections::HashMap;

use lake_catalog::{Dataset, ErasureKind, ErasureStep, LedgerEntry, NewErasure, Target};
use lake_engine::{Selector, Table, Timestamp};
use serde_json::json;

use super::machine::{Observation, Request};
use crate::assess::history::HistoryScan;
use crate::notices::Notice;
use crate::plan::erasure::Requested;
use crate::{Result, Retention};

/// The rows of a forget, by the hashes that the ledger has.
pub(crate) fn selector_of(entry: &LedgerEntry) -> Result<Option<Selector>> {
    let damaged = || lake_catalog::Error::Storage { source: format!("erasure {} is damaged", entry.erasure).into() };
    let read = |(columns, bytes): &(Vec<String>, Vec<u8>)| {
        Selector::from_bytes("", bytes).map(|values| values.in_columns(columns)).ok_or_else(damaged)
    };
    Ok(entry.selector.as_ref().map(read).transpose()?)
}

/// What a forget is called in the tables that it has marked. The time tells it from another catalog's. It is a stored format.
pub(crate) fn mark_of(erasure: u64, requested_at: Timestamp) -> String {
    format!("{erasure}-{}", requested_at.timestamp())
}

/// Keeps a rollback from bringing a forget's rows back. Each sweep tries again until the table is scrubbed.
pub(crate) async fn mark(table: &mut dyn Table, entry: &LedgerEntry) {
    if let Some(table) = table.recovery()
        && let Err(error) = table.mark_forget(&mark_of(entry.erasure, entry.requested_at)).await
    {
        tracing::warn!(%error, "could not mark a forget in the table, so a rollback without the catalog may cross it");
    }
}

/// The requests on one table that were neither done nor waived when they were loaded, oldest first.
pub(crate) struct Erasures<'a> {
    pub(super) retention: &'a Retention,
    pub(super) dataset: &'a Dataset,
    pub(crate) requests: Vec<Request>,
    /// How far the table's history has been checked, as the catalog has it.
    pub(crate) history: HistoryScan,
    /// Each request as the catalog has it, by its id.
    stored: HashMap<u64, LedgerEntry>,
}

impl<'a> Erasures<'a> {
    pub(crate) fn new(retention: &'a Retention, dataset: &'a Dataset, requests: Vec<Request>) -> Self {
        let stored = requests.iter().map(|request| (request.ledger.erasure, request.ledger.clone())).collect();
        let mut history = HistoryScan::of(dataset);
        history.purge_until = dataset.sweep_state.purge_continues_until;
        Self { retention, dataset, requests, history, stored }
    }

    pub(crate) async fn load(retention: &'a Retention, dataset: &'a Dataset) -> Result<Self> {
        let unfinished = retention.catalog.view().await?.unfinished_erasures(&dataset.registration.uri).await?;
        let request = |ledger| selector_of(&ledger).map(|selector| Request::new(ledger, selector));
        let requests = unfinished.into_iter().filter(LedgerEntry::is_active).map(request).collect::<Result<_>>()?;
        Ok(Self::new(retention, dataset, requests))
    }

    /// Opens a request for this table alone.
    pub(crate) async fn open(&mut self, new: &NewErasure, step: ErasureStep) -> Result<&mut Request> {
        let mut change = self.retention.change().await?;
        let opened = change.open_erasure(new, &[(self.dataset, step)]).await?;
        change.commit().await?;
        let position = self.requests.len();
        self.requests.extend(opened.into_iter().map(|ledger| Request::new(ledger, None)));
        let request = &mut self.requests[position];
        self.stored.insert(request.ledger.erasure, request.ledger.clone());
        Ok(request)
    }

    pub(crate) fn active(&mut self) -> impl Iterator<Item = &mut Request> {
        self.requests.iter_mut().filter(|request| request.ledger.is_active())
    }

    pub(super) fn ready_for(&mut self, step: ErasureStep) -> impl Iterator<Item = &mut Request> {
        self.requests.iter_mut().filter(move |request| request.is_ready_for(step))
    }

    /// What the requests need of a plan.
    pub(crate) fn requested(&self) -> Requested {
        let needs = |step| self.requests.iter().any(|request| request.is_ready_for(step));
        let orphans = self.requests.iter().any(Request::has_blocked_search);
        Requested { scrub: needs(ErasureStep::Scrub), cleanup: needs(ErasureStep::CleanUp), orphans }
    }

    /// Gives these blockers to each request that has no other.
    pub(crate) fn block(&mut self, notices: &[Notice]) {
        self.active().for_each(|request| request.observe(Observation::Blocked(notices)));
    }

    /// Makes blockers of the holds that keep some rows. Call it once the steps for the other rows have run.
    pub(crate) fn block_by_row_holds(&mut self) {
        self.requests.iter_mut().for_each(|request| request.observe(Observation::StepsRan));
    }

    /// Stores what blocks each request, in place of what blocked it before, along with its progress.
    pub(crate) async fn save_findings(&mut self) -> Result<()> {
        self.block_by_row_holds();
        for Request { ledger, blockers, .. } in
            self.requests.iter_mut().filter(|one| one.ledger.progress.waived.is_none())
        {
            ledger.progress.waiting_for = blockers.transient.as_ref().map(Notice::to_string);
            ledger.progress.blockers = blockers.lasting.iter().map(Notice::to_stored).collect();
        }
        self.save().await
    }

    /// Stores the requests that have changed. One that another process has stored meanwhile is dropped.
    pub(crate) async fn save(&mut self) -> Result<()> {
        let ledgers = self.requests.iter_mut().map(|request| &mut request.ledger);
        let changed: Vec<_> = ledgers.filter(|ledger| self.stored.get(&ledger.erasure) != Some(ledger)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let (mut change, mut outdated) = (self.retention.change().await?, Vec::new());
        for ledger in changed {
            if ledger.kind == ErasureKind::Forget && ledger.new_rows > 0 {
                let result = json!({ "erasure": ledger.erasure, "rows_deleted": ledger.new_rows });
                change.record("dataset.forgotten", &Target::Dataset(self.dataset.id.clone()), result).await?;
            }
            if !change.save_erasure(ledger).await? {
                outdated.push(ledger.erasure);
            }
            self.stored.insert(ledger.erasure, ledger.clone());
        }
        self.requests.retain(|request| !outdated.contains(&request.ledger.erasure));
        Ok(change.commit().await?)
    }

    /// Records what a scan has found before it records how far it has read, so that a kill loses no delete.
    pub(crate) async fn save_history(&mut self, mut scan: HistoryScan) -> Result<()> {
        let (catalog, id) = (&self.retention.catalog, &self.dataset.id);
        if let Some(since) = scan.found.take() {
            catalog.note_expiry(id, since).await?;
        }
        if (scan.position, scan.purge_until) != (self.history.position, self.history.purge_until) {
            catalog.note_history(id, scan.position, scan.purge_until).await?;
        }
        self.history = scan;
        Ok(())
    }
}
