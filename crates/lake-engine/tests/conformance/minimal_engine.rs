//! The smallest engine, with its fixture: it has only the nine methods that have no default.
//!
//! It stands for code that lake cannot change. If it stops compiling or passing the suite, fix lake and not this file.
//! It uses only `lake_engine` and `std`, because other tests include it by path or copy it out of the workspace.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lake_engine::testing::{Fixture, Row, TIME_COLUMN};
use lake_engine::{
    Cache, Column, ColumnKind, Discovered, Error, Expiry, Facts, FactsOptions, Fate, Group, Location, Part, PartId,
    Pin, Provenance, Result, Snapshot, Table, TableEngine, TimeRange, Timestamp, Work, async_trait, wall_clock,
};

const VERSION_COUNT: usize = 3;

/// A copy-on-write engine in memory: each version stores all of its rows again, at one byte each.
#[derive(Clone, Default)]
pub(crate) struct MinimalEngine(Arc<Mutex<BTreeMap<Location, Vec<Version>>>>);

#[derive(Clone, Default)]
struct Version {
    number: u64,
    made_at: Timestamp,
    tags: Vec<Pin>,
    content: Content,
}

#[derive(Clone, Default, PartialEq)]
struct Content {
    chunks: BTreeMap<u64, Chunk>,
    chunks_made: u64,
    has_index: bool,
}

#[derive(Clone, PartialEq)]
struct Chunk {
    rows: Vec<Row>,
    is_indexed: bool,
}

impl Content {
    fn add(&mut self, chunk: Chunk) {
        self.chunks_made += 1;
        self.chunks.insert(self.chunks_made, chunk);
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.chunks.values().flat_map(|chunk| &chunk.rows)
    }

    fn remove(&mut self, goes: impl Fn(&Row) -> bool) -> u64 {
        let count = self.rows().filter(|row| goes(row)).count();
        self.chunks.values_mut().for_each(|chunk| chunk.rows.retain(|row| !goes(row)));
        self.chunks.retain(|_, chunk| !chunk.rows.is_empty());
        count as u64
    }

    fn index_new_rows(&mut self) -> u64 {
        let mut count = 0;
        for chunk in self.chunks.values_mut().filter(|chunk| self.has_index && !chunk.is_indexed) {
            chunk.is_indexed = true;
            count += chunk.rows.len() as u64;
        }
        count
    }
}

impl MinimalEngine {
    fn tables<T>(&self, work: impl FnOnce(&mut BTreeMap<Location, Vec<Version>>) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn versions<T>(&self, table: &Location, work: impl FnOnce(&mut Vec<Version>) -> T) -> Result<T> {
        let found = self.tables(|tables| tables.get_mut(table).map(work));
        found.ok_or_else(|| Error::NotFound { location: table.to_string() })
    }

    /// Makes a version if `edit` changes anything.
    fn edit<T>(&self, table: &Location, edit: impl FnOnce(&mut Content) -> T) -> Result<T> {
        self.versions(table, |versions| {
            let current = &versions[versions.len() - 1];
            let (number, mut content) = (current.number + 1, current.content.clone());
            let outcome = edit(&mut content);
            if content != current.content {
                versions.push(Version { number, made_at: wall_clock(), tags: Vec::new(), content });
            }
            outcome
        })
    }
}

#[async_trait]
impl TableEngine for MinimalEngine {
    async fn locate(&self, uri: &str) -> Result<Location> {
        Ok(Location::new(uri.trim_end_matches('/')))
    }

    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>> {
        let prefix = format!("{root}/");
        let found = |table: &Location| Some(Discovered::new(table.as_str().strip_prefix(&prefix)?, table.clone()));
        Ok(self.tables(|tables| tables.keys().filter_map(found).collect()))
    }

    async fn open(&self, location: &Location, _cache: Option<Cache>) -> Result<Box<dyn Table>> {
        self.versions(location, |_| ())?;
        Ok(Box::new(OpenTable { engine: self.clone(), location: location.clone() }))
    }
}

struct OpenTable {
    engine: MinimalEngine,
    location: Location,
}

fn columns() -> Vec<Column> {
    vec![Column::new("id", ColumnKind::Other, "key"), Column::new(TIME_COLUMN, ColumnKind::Timestamp, "instant")]
}

fn is_due(row: &Row, expiry: Option<&Expiry>) -> bool {
    row.time.zip(expiry).is_some_and(|(time, expiry)| time < expiry.cutoff)
}

fn describe(versions: &[Version], expiry: Option<&Expiry>) -> Facts {
    let mut facts = Facts::default();
    for (position, version) in versions.iter().enumerate() {
        let mut snapshot = Snapshot::default();
        snapshot.id = version.number.to_string();
        snapshot.superseded_at = versions.get(position + 1).map(|next| next.made_at);
        snapshot.spared_for = (position + 1 + VERSION_COUNT).saturating_sub(versions.len()) as u64;
        snapshot.pins = version.tags.clone();
        snapshot.bytes = version.content.rows().count() as u64;
        snapshot.expired_bytes = version.content.rows().filter(|row| is_due(row, expiry)).count() as u64;
        facts.stored_bytes += snapshot.bytes;
        facts.snapshots.push(snapshot);
    }
    let current = &versions[versions.len() - 1].content;
    for (id, chunk) in &current.chunks {
        let mut part = Part::default();
        part.id = PartId(*id);
        part.rows = chunk.rows.len() as u64;
        part.bytes = part.rows;
        part.unindexed_rows = if current.has_index && !chunk.is_indexed { part.rows } else { 0 };
        part.merge_class = Some(chunk.is_indexed.into());
        if expiry.is_some() {
            let times = chunk.rows.iter().filter_map(|row| row.time);
            part.time = times.clone().min().zip(times.clone().max()).map(|(min, max)| TimeRange { min, max });
            part.null_times = part.rows - times.count() as u64;
            part.due_rows = chunk.rows.iter().filter(|row| is_due(row, expiry)).count() as u64;
        }
        facts.parts.push(part);
    }
    facts.indices.extend(current.has_index.then(|| "by_id".to_owned()));
    facts
}

#[async_trait]
impl Table for OpenTable {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        Ok(columns())
    }

    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        if let Some(expiry) = &options.expiry {
            expiry.column.position_in(&columns())?;
        }
        self.engine.versions(&self.location, |versions| describe(versions, options.expiry.as_ref()))
    }

    async fn expire(&mut self, expiry: &Expiry, _provenance: &Provenance) -> Result<Work> {
        expiry.column.position_in(&columns())?;
        let mut work = Work::default();
        work.rows_expired =
            self.engine.edit(&self.location, |content| content.remove(|row| is_due(row, Some(expiry))))?;
        Ok(work)
    }

    async fn compact(&mut self, groups: &[Group], _provenance: &Provenance) -> Result<Work> {
        self.engine.edit(&self.location, |content| {
            let mut work = Work::default();
            for group in groups {
                if !group.parts.iter().all(|id| content.chunks.contains_key(&id.0)) {
                    continue;
                }
                let mut merged = Chunk { rows: Vec::new(), is_indexed: true };
                for chunk in group.parts.iter().filter_map(|id| content.chunks.remove(&id.0)) {
                    merged.is_indexed &= chunk.is_indexed;
                    merged.rows.extend(chunk.rows);
                }
                work.parts_compacted += group.parts.len() as u64;
                work.bytes_written += merged.rows.len() as u64;
                content.add(merged);
            }
            work
        })
    }

    async fn refresh_indices(&mut self, _provenance: &Provenance) -> Result<Work> {
        let mut work = Work::default();
        work.rows_indexed = self.engine.edit(&self.location, Content::index_new_rows)?;
        Ok(work)
    }

    async fn clean_up(&mut self, grace: Duration) -> Result<Work> {
        self.engine.versions(&self.location, |versions| {
            let (fates, work) = describe(versions, None).forecast_cleanup(0, 0, grace, wall_clock());
            let mut stays = fates.iter().map(|(_, fate)| *fate != Fate::Removed);
            versions.retain(|_| stays.next() == Some(true));
            work
        })
    }
}

#[async_trait]
impl Fixture for MinimalEngine {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        let table = Location::new(format!("{root}/{name}"));
        self.tables(|tables| tables.insert(table.clone(), vec![Version::default()]));
        Ok(table)
    }

    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()> {
        self.edit(table, |content| content.add(Chunk { rows: rows.to_vec(), is_indexed: false }))
    }

    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()> {
        self.edit(table, |content| content.remove(|row| ids.contains(&row.id))).map(drop)
    }

    async fn index(&self, table: &Location) -> Result<()> {
        self.edit(table, |content| {
            content.has_index = true;
            content.index_new_rows();
        })
    }

    async fn tag(&self, table: &Location, name: &str) -> Result<()> {
        self.versions(table, |versions| {
            let current = versions.len() - 1;
            versions[current].tags.push(Pin::Tag(name.to_owned()));
        })
    }

    async fn ids(&self, table: &Location) -> Result<Vec<i64>> {
        let mut ids: Vec<_> = self.edit(table, |content| content.rows().map(|row| row.id).collect())?;
        ids.sort_unstable();
        Ok(ids)
    }
}
