//! An engine with every capability whose tables live in memory. Each step is a method of [`History`].

mod cold_tier;
mod erasure;
mod facts;
mod fixture;
mod forget;
mod history;
mod inspection;
mod lifecycle;
mod recovery;
mod rules;
mod steps;
mod table;
mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use self::history::History;
use self::table::MemoryTable;
use crate::{
    Cache, ColdTiers, Discovered, Error, Location, OpenOptions, Result, Table, TableEngine, Timestamp, wall_clock,
};

/// An engine whose tables live in memory, and its own [`Fixture`](super::Fixture). Clones share the tables.
///
/// It keeps ten snapshots, and counts 100 bytes for each row. It has every [`Capability`](crate::Capability), and takes any
/// `memory://NAME` as a cold tier.
#[derive(Clone, Debug, Default)]
pub struct MemoryEngine {
    storage: Arc<Mutex<Storage>>,
}

#[derive(Debug, Default)]
struct Storage {
    tables: BTreeMap<Location, History>,
    /// The cold tiers that a probe has created.
    tiers: BTreeSet<Location>,
    clock: Option<Timestamp>,
}

impl MemoryEngine {
    /// Copies a table whole, over any that is at `to`.
    pub fn copy_table(&self, from: &Location, to: &Location) -> Result<()> {
        let mut history = self.with(from, |history| history.clone())?;
        history.location = to.clone();
        self.storage().tables.insert(to.clone(), history);
        Ok(())
    }

    /// Removes a table, if there is one.
    pub fn drop_table(&self, table: &Location) {
        self.storage().tables.remove(table);
    }

    /// Makes this the time of every write from now on. Grace periods still run on the real clock.
    pub fn set_clock(&self, now: Timestamp) {
        self.storage().clock = Some(now);
    }

    fn now(&self) -> Timestamp {
        self.storage().clock.unwrap_or_else(wall_clock)
    }

    /// Makes a change that is not maintenance.
    fn write<T>(&self, location: &Location, change: impl FnOnce(&mut History) -> T) -> Result<T> {
        let now = self.now();
        self.with(location, |history| {
            history.last_write_at = now;
            change(history)
        })
    }

    fn storage(&self) -> MutexGuard<'_, Storage> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, location: &Location, change: impl FnOnce(&mut History) -> T) -> Result<T> {
        let found = self.storage().tables.get_mut(location).map(change);
        found.ok_or_else(|| Error::NotFound { location: location.to_string() })
    }
}

#[async_trait]
impl TableEngine for MemoryEngine {
    async fn locate(&self, uri: &str) -> Result<Location> {
        Ok(Location::new(uri.trim_end_matches('/')))
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        let prefix = format!("{root}/");
        let found = |location: &Location| {
            location.as_str().strip_prefix(&prefix).map(|name| Discovered::new(name, location.clone()))
        };
        Ok(self.storage().tables.keys().filter_map(found).collect())
    }

    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.open_with(location, OpenOptions { cache, ..OpenOptions::default() }).await
    }

    async fn open_with(&self, location: &Location, options: OpenOptions) -> Result<Box<dyn Table>> {
        if let Some(name) = options.engine_options.into_keys().next() {
            return Err(Error::BadOption { name, reason: "is not an option of the in-memory engine".to_owned() });
        }
        self.with(location, |_| ())?;
        Ok(Box::new(MemoryTable { engine: self.clone(), location: location.clone(), gate: options.gate }))
    }

    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        Some(self)
    }
}

#[async_trait]
impl ColdTiers for MemoryEngine {
    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        self.storage().locate_tier(uri)
    }

    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        let mut storage = self.storage();
        let tier = storage.locate_tier(tier.as_str())?;
        storage.tiers.insert(tier);
        Ok(())
    }
}
