//! Writes the engine's tables as the programs that own them would.

use std::collections::BTreeSet;

use async_trait::async_trait;
use chrono::TimeDelta;

use super::MemoryEngine;
use super::cold_tier::TIER_SCHEME;
use super::history::{Change, File, History, Version};
use crate::testing::{Fixture, Row};
use crate::{Error, Location, Orphan, Pin, Result, wall_clock};

/// How long cleanup spares an orphan, since a writer may be about to commit it.
const ORPHAN_WAIT: TimeDelta = TimeDelta::days(7);

fn location_of(root: &Location, name: &str) -> Location {
    Location::new(format!("{root}/{name}"))
}

fn live_ids(history: &History) -> Vec<i64> {
    let mut ids: Vec<_> = history.live_rows().map(|row| row.id).collect();
    ids.sort_unstable();
    ids
}

#[async_trait]
impl Fixture for MemoryEngine {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        let location = location_of(root, name);
        let history = History::new(location.clone(), self.now());
        self.storage().tables.insert(location.clone(), history);
        Ok(location)
    }

    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()> {
        self.write(table, |history| {
            history.written.extend(rows.iter().map(|row| (row.id, history.last_write_at)));
            let mut next = history.next();
            history.add_part(&mut next, rows.to_vec(), false);
            history.commit(next);
        })
    }

    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()> {
        self.write(table, |history| history.delete(|row| ids.contains(&row.id), |_| Change::Delete)).map(drop)
    }

    async fn index(&self, table: &Location) -> Result<()> {
        self.write(table, |history| {
            let mut next = Version { has_index: true, ..history.next() };
            next.parts.values_mut().for_each(|part| part.indexed = true);
            history.commit(next);
        })
    }

    async fn tag(&self, table: &Location, name: &str) -> Result<()> {
        self.with(table, |history| {
            if let Some(current) = history.versions.last_mut() {
                current.tags.push(Pin::Tag(name.to_owned()));
            }
        })
    }

    async fn ids(&self, table: &Location) -> Result<Vec<i64>> {
        self.with(table, |history| {
            match history.current().parts.values().find(|part| !history.files.contains_key(&part.file)) {
                None => Ok(live_ids(history)),
                Some(part) => Err(Error::Damaged {
                    location: table.to_string(),
                    reason: format!("file {} is missing", part.file.number),
                }),
            }
        })?
    }

    async fn tier_uri(&self, _root: &Location) -> Result<String> {
        Ok(format!("{TIER_SCHEME}cold"))
    }

    async fn rename(&self, table: &Location, root: &Location, name: &str) -> Result<Location> {
        let (mut storage, location) = (self.storage(), location_of(root, name));
        let mut history =
            storage.tables.remove(table).ok_or_else(|| Error::NotFound { location: table.to_string() })?;
        history.location = location.clone();
        storage.tables.insert(location.clone(), history);
        Ok(location)
    }

    async fn stored_ids(&self, table: &Location) -> Result<Vec<i64>> {
        self.with(table, |history| {
            let hot = history.files.iter().filter(|(id, _)| !id.is_cold).map(|(_, file)| file);
            let files = hot.chain(history.orphans.iter().map(|(_, file)| file));
            files.flat_map(|file| file.ids.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
        })
    }

    async fn leave_orphan(&self, table: &Location) -> Result<()> {
        self.with(table, |history| {
            let (file, path) = (File { ids: live_ids(history) }, format!("{table}/orphan-{}", history.orphans.len()));
            let orphan = Orphan { path, bytes: file.bytes(), due: wall_clock() + ORPHAN_WAIT, may_hold_rows: true };
            history.orphans.push((orphan, file));
        })
    }

    async fn lose_file(&self, table: &Location, id: i64) -> Result<()> {
        self.with(table, |history| history.files.retain(|name, file| name.is_cold || !file.ids.contains(&id)))
    }
}
