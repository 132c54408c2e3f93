use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lake_engine::{
    Cache, Column, Error, Expired, Expiry, Facts, FactsOptions, Gate, Group, Inspection, Location, PartId, Provenance,
    Result, Table, Work,
};

use crate::LanceEngine;
use crate::facts::cache::Memory;
use crate::failure::{Attempt, Failure, retrying};
use crate::operations::compact::{COMPACTION_ROUNDS, Reach, Round};
use crate::storage::table_store::{History, Root, Version};
use crate::time::column;
use crate::time::range_cache::Ranges;
use crate::versions::commit_log::Trail;
use crate::versions::files::Files;
use crate::versions::loaded::Head;

/// An open table. Each operation is one attempt on the newest version, and has its own file in `operations`.
pub(crate) struct LanceTable {
    pub(crate) root: Root,
    pub(crate) memory: Memory,
    pub(crate) ranges: Ranges,
    pub(crate) trail: Trail,
    /// The cache as it was passed to `open`. It is handed back unchanged unless a version has been loaded.
    unchanged: Option<Cache>,
    head: Option<Arc<Head>>,
    /// The last listing of all files, and the version that was the newest at that time.
    files: Option<(Version, Arc<Files>)>,
    /// The versions that the last attempt worked from.
    pub(crate) history: Option<History>,
    /// Whether the table's external records have been checked and brought up to date.
    pub(crate) settled: bool,
}

impl LanceTable {
    pub(crate) async fn open(engine: &LanceEngine, location: &Location, cache: Option<Cache>) -> Attempt<Self> {
        let root = Root::open(engine, location).await?;
        // A table that has a cache is known to have existed. Skipping the check saves a listing for every idle table.
        let history = match cache {
            Some(_) => None,
            None => Some(root.history().await?),
        };
        let memory = cache.as_ref().and_then(Memory::decode).unwrap_or_default();
        let parts = memory.shape.iter().flat_map(|shape| &shape.parts);
        let ranges = Ranges::remembering(parts.filter_map(|part| Some((part.key.clone()?, part.times))));
        Ok(Self {
            root,
            memory,
            ranges,
            trail: Trail::default(),
            unchanged: cache,
            head: None,
            files: None,
            history,
            settled: false,
        })
    }

    pub(crate) async fn list_versions(&mut self) -> Attempt<History> {
        Ok(self.history.insert(self.root.history().await?).clone())
    }

    /// Lists the table's versions. If the table has external records, this also checks that they belong to it, and that
    /// the newest version has one.
    pub(crate) async fn settled_versions(&mut self) -> Attempt<History> {
        let Some(records) = self.root.records.clone() else { return self.list_versions().await };
        let history = records.settle(&self.root).await?;
        self.settled = true;
        Ok(self.history.insert(history).clone())
    }

    /// Loads the newest version in `history`, unless it is already loaded.
    pub(crate) async fn head_of(&mut self, history: &History) -> Attempt<Arc<Head>> {
        if let Some(head) = self.head.as_ref().filter(|head| head.version == *history.newest()) {
            return Ok(head.clone());
        }
        self.unchanged = None;
        if self.head.take().is_none_or(|old| history.find(old.version.number) != Some(&old.version)) {
            self.ranges.forget_contents();
        }
        let head = Box::pin(Head::load(&self.root, history)).await?;
        Ok(self.head.insert(Arc::new(head)).clone())
    }

    pub(crate) async fn head(&mut self) -> Attempt<Arc<Head>> {
        let history = self.list_versions().await?;
        self.head_of(&history).await
    }

    pub(crate) fn last_head(&self) -> Option<&Head> {
        self.head.as_deref()
    }

    /// Loads the newest version for an operation that commits, after bringing any external records up to date.
    pub(crate) async fn head_to_change(&mut self) -> Attempt<Arc<Head>> {
        let history = if self.settled { self.list_versions().await? } else { self.settled_versions().await? };
        self.head_of(&history).await
    }

    pub(crate) async fn list_files(&mut self, head: &Head) -> Attempt<Arc<Files>> {
        let files = Arc::new(Files::list(&self.root).await?);
        self.files = Some((head.version.clone(), files.clone()));
        Ok(files)
    }

    /// A listing that includes every file of `head`.
    pub(crate) async fn files_of(&mut self, head: &Head) -> Attempt<Arc<Files>> {
        match &self.files {
            Some((version, files)) if *version == head.version => Ok(files.clone()),
            _ => self.list_files(head).await,
        }
    }

    /// A listing that may be out of date. That is good enough for sizes, because manifests record them too.
    pub(crate) async fn recent_files(&mut self, head: &Head) -> Attempt<Arc<Files>> {
        match &self.files {
            Some((_, files)) => Ok(files.clone()),
            None => self.list_files(head).await,
        }
    }

    pub(crate) fn refusal(&self, reason: String) -> Failure {
        Error::Refused { location: self.root.location.to_string(), reason }.into()
    }

    async fn has_moved(&self) -> bool {
        self.root.history().await.is_ok_and(|history| Some(history) != self.history)
    }
}

#[async_trait]
impl Table for LanceTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        let head = retrying!(self, self.head())?;
        Ok(column::columns(head.dataset.schema()))
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        retrying!(self, self.try_facts(options))
    }

    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_expire(expiry, provenance))
    }

    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        for _ in 0..COMPACTION_ROUNDS {
            let Round { work, lost_a_race } = retrying!(self, self.try_compact(groups, Reach::Hot, provenance))?;
            total += work;
            if !lost_a_race {
                break;
            }
        }
        Ok(total)
    }

    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_refresh_indices(provenance))
    }

    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        retrying!(self, self.try_move(parts, tier, provenance))
    }

    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        while let Some(work) = retrying!(self, self.try_recall(provenance))? {
            total += work;
        }
        Ok(total)
    }

    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        retrying!(self, self.try_adopt(provenance))
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        retrying!(self, self.try_clean_up(grace, false))
    }

    async fn reconcile(&mut self) -> Result<Work> {
        retrying!(self, self.try_reconcile())
    }

    async fn hold(&mut self, name: &str) -> Result<()> {
        retrying!(self, self.try_hold(name))
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        retrying!(self, self.try_release(name))
    }

    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        retrying!(self, self.try_expiries())
    }

    async fn undo(&mut self, expired: &Expired) -> Result<u64> {
        retrying!(self, self.try_undo(expired))
    }

    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        let mut total = Work::default();
        retrying!(self, self.try_scrub(provenance, &mut total)).map(|()| total)
    }

    async fn erase(&mut self, grace: Duration) -> Result<Work> {
        retrying!(self, self.try_clean_up(grace, true))
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        let remains = retrying!(self, self.try_remains())?;
        Ok(remains.iter().map(ToString::to_string).collect())
    }

    async fn inspect(&mut self) -> Result<Inspection> {
        retrying!(self, self.try_inspect())
    }

    fn set_gate(&mut self, gate: Arc<dyn Gate>) {
        self.root.set_gate(gate);
    }

    fn cache(&self) -> Option<Cache> {
        self.unchanged.clone().or_else(|| self.memory.encode())
    }
}
