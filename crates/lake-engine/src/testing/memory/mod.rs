use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;

use super::{Fixture, Row, TIME_COLUMN};
use crate::{
    Cache, Column, ColumnKind, Discovered, Error, Expiry, Facts, FactsOptions, Fate, Group, Location, Part, PartId,
    Pin, Provenance, Result, Snapshot, Table, TableEngine, TimeRange, Timestamp, Work, wall_clock,
};

const ROW_BYTES: u64 = 100;
const RETAINED: usize = 10;

/// An engine whose tables live in memory, and its own [`Fixture`]. Clones share the tables.
///
/// It keeps ten snapshots, and counts 100 bytes for each row.
#[derive(Clone, Debug, Default)]
pub struct MemoryEngine {
    tables: Arc<Mutex<BTreeMap<Location, History>>>,
}

#[derive(Debug, Default)]
struct History {
    versions: Vec<Version>,
    next_part: u64,
    holds: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
struct Version {
    number: u64,
    made_at: Timestamp,
    tags: Vec<Pin>,
    has_index: bool,
    parts: BTreeMap<PartId, Stored>,
}

#[derive(Clone, Debug, Default)]
struct Stored {
    live: Vec<Row>,
    deleted: Vec<Row>,
    indexed: bool,
}

impl Stored {
    fn bytes(&self) -> u64 {
        (self.live.len() + self.deleted.len()) as u64 * ROW_BYTES
    }
}

fn is_due(row: &Row, expiry: Option<&Expiry>) -> bool {
    row.time.zip(expiry).is_some_and(|(time, expiry)| time < expiry.cutoff)
}

fn columns() -> Vec<Column> {
    vec![Column::new("id", ColumnKind::Number, "integer"), Column::new(TIME_COLUMN, ColumnKind::Timestamp, "timestamp")]
}

fn check(expiry: &Expiry) -> Result<()> {
    expiry.column.position_in(&columns())?;
    if expiry.column.name == TIME_COLUMN {
        return Ok(());
    }
    Err(Error::BadTimeColumn { name: expiry.column.name.clone(), reason: "holds no times".into(), columns: columns() })
}

impl History {
    fn current(&self) -> Version {
        self.versions.last().cloned().unwrap_or_default()
    }

    fn commit(&mut self, version: Version) {
        self.versions.push(Version { number: version.number + 1, made_at: wall_clock(), tags: Vec::new(), ..version });
    }

    fn add_part(&mut self, version: &mut Version, part: Stored) {
        version.parts.insert(PartId(self.next_part), part);
        self.next_part += 1;
    }

    fn delete(&mut self, matches: impl Fn(&Row) -> bool) -> u64 {
        let mut next = self.current();
        let mut count = 0;
        for part in next.parts.values_mut() {
            count += part.live.iter().filter(|row| matches(row)).count() as u64;
            part.deleted.extend(part.live.extract_if(.., |row| matches(row)));
        }
        next.parts.retain(|_, part| !part.live.is_empty());
        if count > 0 {
            self.commit(next);
        }
        count
    }

    fn snapshots(&self, expiry: Option<&Expiry>) -> Vec<Snapshot> {
        let count = self.versions.len();
        let mut snapshots: Vec<_> = (self.versions.iter().enumerate())
            .map(|(position, version)| Snapshot {
                id: version.number.to_string(),
                superseded_at: self.versions.get(position + 1).map(|next| next.made_at),
                spared_for: (position + 1 + RETAINED).saturating_sub(count) as u64,
                pins: version.tags.clone(),
                ..Snapshot::default()
            })
            .collect();
        let mut last_to_go_first: Vec<_> = (0..count).rev().collect();
        last_to_go_first[1..].sort_by_key(|&position| self.versions[position].tags.is_empty());
        let mut seen = BTreeSet::new();
        for position in last_to_go_first {
            for (_, part) in self.versions[position].parts.iter().filter(|(id, _)| seen.insert(**id)) {
                let expired = part.live.iter().chain(&part.deleted).filter(|row| is_due(row, expiry)).count();
                snapshots[position].bytes += part.bytes();
                snapshots[position].expired_bytes += expired as u64 * ROW_BYTES;
            }
        }
        snapshots
    }
}

impl MemoryEngine {
    fn tables(&self) -> MutexGuard<'_, BTreeMap<Location, History>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, location: &Location, change: impl FnOnce(&mut History) -> T) -> Result<T> {
        self.tables().get_mut(location).map(change).ok_or_else(|| Error::NotFound { location: location.to_string() })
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
        Ok(self.tables().keys().filter_map(found).collect())
    }

    async fn open(&self, location: &Location, _cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.with(location, |_| ())?;
        Ok(Box::new(MemoryTable { engine: self.clone(), location: location.clone() }))
    }
}

struct MemoryTable {
    engine: MemoryEngine,
    location: Location,
}

impl MemoryTable {
    fn unless_held(&self) -> Result<()> {
        let is_free = self.engine.with(&self.location, |history| history.holds.is_empty())?;
        if is_free { Ok(()) } else { Err(Error::Stopped { reason: "the table is on hold".to_owned() }) }
    }
}

#[async_trait]
impl Table for MemoryTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        Ok(columns())
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        let expiry = options.expiry.as_ref();
        expiry.map(check).transpose()?;
        self.engine.with(&self.location, |history| {
            let current = history.current();
            let describe = |(id, stored): (&PartId, &Stored)| {
                let rows = stored.live.len() as u64;
                let times = stored.live.iter().filter_map(|row| row.time).filter(|_| expiry.is_some());
                Part {
                    id: *id,
                    rows,
                    deleted_rows: stored.deleted.len() as u64,
                    bytes: stored.bytes(),
                    time: times.clone().min().zip(times.clone().max()).map(|(min, max)| TimeRange { min, max }),
                    due_rows: stored.live.iter().filter(|row| is_due(row, expiry)).count() as u64,
                    null_times: expiry.map_or(0, |_| rows - times.count() as u64),
                    unindexed_rows: if current.has_index && !stored.indexed { rows } else { 0 },
                    merge_class: Some(stored.indexed.into()),
                    ..Part::default()
                }
            };
            let snapshots = history.snapshots(expiry);
            Facts {
                parts: current.parts.iter().map(describe).collect(),
                indices: current.has_index.then(|| "id_idx".to_owned()).into_iter().collect(),
                stored_bytes: snapshots.iter().map(|snapshot| snapshot.bytes).sum(),
                snapshots,
                holds: history.holds.iter().cloned().collect(),
                ..Facts::default()
            }
        })
    }

    async fn expire(&mut self, expiry: &Expiry, _provenance: &Provenance) -> Result<Work> {
        check(expiry)?;
        self.unless_held()?;
        let rows_expired =
            self.engine.with(&self.location, |history| history.delete(|row| is_due(row, Some(expiry))))?;
        Ok(Work { rows_expired, ..Work::default() })
    }

    async fn compact(&mut self, groups: &[Group], _provenance: &Provenance) -> Result<Work> {
        self.engine.with(&self.location, |history| {
            let (mut next, mut work) = (history.current(), Work::default());
            for group in groups {
                let Some(sources) = group.parts.iter().map(|id| next.parts.get(id)).collect::<Option<Vec<_>>>() else {
                    continue;
                };
                let indexed = sources.iter().all(|part| part.indexed);
                if sources.iter().any(|part| part.indexed != indexed) || sources.is_empty() {
                    continue;
                }
                let live = sources.iter().flat_map(|part| part.live.clone()).collect();
                let merged = Stored { live, deleted: Vec::new(), indexed };
                work.parts_compacted += sources.len() as u64;
                work.bytes_written += merged.bytes();
                next.parts.retain(|id, _| !group.parts.contains(id));
                history.add_part(&mut next, merged);
            }
            if work.parts_compacted > 0 {
                history.commit(next);
            }
            work
        })
    }

    async fn refresh_indices(&mut self, _provenance: &Provenance) -> Result<Work> {
        self.engine.with(&self.location, |history| {
            let (mut next, mut work) = (history.current(), Work::default());
            for part in next.parts.values_mut().filter(|part| next.has_index && !part.indexed) {
                part.indexed = true;
                work.rows_indexed += part.live.len() as u64;
            }
            if work.rows_indexed > 0 {
                history.commit(next);
            }
            work
        })
    }

    async fn hold(&mut self, name: &str) -> Result<()> {
        self.engine.with(&self.location, |history| _ = history.holds.insert(name.to_owned()))
    }

    async fn release(&mut self, name: &str) -> Result<bool> {
        self.engine.with(&self.location, |history| history.holds.remove(name))
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.unless_held()?;
        self.engine.with(&self.location, |history| {
            let facts = Facts { snapshots: history.snapshots(None), ..Facts::default() };
            let (fates, work) = facts.forecast_cleanup(0, 0, grace, wall_clock());
            let mut removed = fates.iter().map(|(_, fate)| *fate == Fate::Removed);
            history.versions.retain(|_| removed.next() == Some(false));
            work
        })
    }
}

#[async_trait]
impl Fixture for MemoryEngine {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        let location = Location::new(format!("{root}/{name}"));
        let mut history = History::default();
        history.commit(Version::default());
        self.tables().insert(location.clone(), history);
        Ok(location)
    }

    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()> {
        self.with(table, |history| {
            let mut next = history.current();
            history.add_part(&mut next, Stored { live: rows.to_vec(), ..Stored::default() });
            history.commit(next);
        })
    }

    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()> {
        self.with(table, |history| history.delete(|row| ids.contains(&row.id))).map(drop)
    }

    async fn index(&self, table: &Location) -> Result<()> {
        self.with(table, |history| {
            let mut next = Version { has_index: true, ..history.current() };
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
        let current = self.with(table, |history| history.current())?;
        let mut ids: Vec<_> = current.parts.values().flat_map(|part| &part.live).map(|row| row.id).collect();
        ids.sort_unstable();
        Ok(ids)
    }
}
