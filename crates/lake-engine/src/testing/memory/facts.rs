//! Describes a table.

use std::collections::BTreeSet;

use super::history::{History, ROW_BYTES, StoredPart, Version};
use crate::testing::{Row, TIME_COLUMN};
use crate::{
    Column, ColumnKind, Error, Expiry, Facts, FactsOptions, Part, PartId, Pin, Result, Snapshot, TimeRange, wall_clock,
};

/// The engine's version count.
const RETAINED: usize = 10;

pub(super) fn columns() -> Vec<Column> {
    vec![Column::new("id", ColumnKind::Number, "integer"), Column::new(TIME_COLUMN, ColumnKind::Timestamp, "timestamp")]
}

pub(super) fn check_time_column(expiry: &Expiry) -> Result<()> {
    if expiry.column.is_written() {
        return Ok(());
    }
    expiry.column.position_in(&columns())?;
    if expiry.column.name == TIME_COLUMN {
        return Ok(());
    }
    Err(Error::BadTimeColumn { name: expiry.column.name.clone(), reason: "holds no times".into(), columns: columns() })
}

impl History {
    fn is_due(&self, row: &Row, expiry: Option<&Expiry>) -> bool {
        expiry.is_some_and(|expiry| self.time_of(row, expiry).is_some_and(|time| time < expiry.cutoff))
    }

    pub(super) fn facts(&self, options: &FactsOptions) -> Result<Facts> {
        let expiry = options.expiry.as_ref();
        expiry.map(check_time_column).transpose()?;
        let (current, named, now) = (self.current(), self.named_files(), wall_clock());
        let orphans = self.orphans.iter().map(|(orphan, _)| orphan);
        let orphan_bytes = orphans.clone().map(|orphan| orphan.bytes).sum();
        let cold_files = self.files.iter().filter(|(id, _)| id.is_cold);
        let mut needed = self.versions.iter().filter(|version| !self.pins(version).is_empty()).chain([current]);
        Ok(Facts {
            parts: current.parts.iter().map(|(id, stored)| self.part(*id, stored, options)).collect(),
            snapshots: self.snapshots(expiry),
            table_id: self.id.clone(),
            changed_at: Some(current.made_at),
            last_write_at: options.last_write.then_some(self.last_write_at),
            holds: self.holds.keys().cloned().collect(),
            last_scrub: Some(current.scrubbed_at).filter(|serial| *serial > 0),
            indices: current.has_index.then(|| "id_idx".to_owned()).into_iter().collect(),
            stored_bytes: self.files.values().map(|file| file.bytes()).sum::<u64>() + orphan_bytes,
            stored_cold_bytes: cold_files.clone().map(|(_, file)| file.bytes()).sum(),
            needs_cold_tier: needed.any(|version| version.parts.values().any(|part| part.file.is_cold)),
            leftovers_due: orphans.clone().map(|orphan| orphan.due).min(),
            leftover_bytes: orphan_bytes,
            leftover_bytes_due: orphans.filter(|orphan| orphan.due <= now).map(|orphan| orphan.bytes).sum(),
            unreconciled: self.owns_cold_files() && cold_files.clone().any(|(id, _)| !named.contains(id)),
            ..Facts::default()
        })
    }

    fn part(&self, id: PartId, stored: &StoredPart, options: &FactsOptions) -> Part {
        let (expiry, rows, is_cold) = (options.expiry.as_ref(), stored.live.len() as u64, stored.file.is_cold);
        let times = stored.live.iter().filter_map(|row| self.time_of(row, expiry?));
        let may_move = options.cold_tier.is_some() && !is_cold && self.owns_cold_files();
        Part {
            id,
            rows,
            deleted_rows: stored.deleted.len() as u64,
            bytes: stored.bytes(),
            cold_bytes: if is_cold { stored.bytes() } else { 0 },
            movable_bytes: if may_move { stored.bytes() } else { 0 },
            time: times.clone().min().zip(times.clone().max()).map(|(min, max)| TimeRange { min, max }),
            due_rows: stored.live.iter().filter(|row| self.is_due(row, expiry)).count() as u64,
            null_times: expiry.map_or(0, |_| rows - times.count() as u64),
            unindexed_rows: if self.current().has_index && !stored.indexed { rows } else { 0 },
            merge_class: (!is_cold).then_some(stored.indexed.into()),
            ..Part::default()
        }
    }

    fn pins(&self, version: &Version) -> Vec<Pin> {
        let holds = self.holds.iter().filter(|(_, number)| **number == version.number);
        version.tags.iter().cloned().chain(holds.map(|(name, _)| Pin::Tag(format!("lake-hold-{name}")))).collect()
    }

    /// Counts each file under the snapshot that will be the last to name it.
    pub(super) fn snapshots(&self, expiry: Option<&Expiry>) -> Vec<Snapshot> {
        let count = self.versions.len();
        let mut snapshots: Vec<_> = (self.versions.iter().enumerate())
            .map(|(position, version)| Snapshot {
                id: version.number.to_string(),
                serial: Some(version.number),
                superseded_at: self.versions.get(position + 1).map(|next| next.made_at),
                spared_for: (position + 1 + RETAINED).saturating_sub(count) as u64,
                has_remains: version.number < self.current().scrubbed_at,
                pins: self.pins(version),
                ..Snapshot::default()
            })
            .collect();
        let mut last_to_go_first: Vec<_> = (0..count).rev().collect();
        last_to_go_first[1..].sort_by_key(|&position| snapshots[position].pins.is_empty());
        let mut seen = BTreeSet::new();
        for position in last_to_go_first {
            for part in self.versions[position].parts.values().filter(|part| seen.insert(part.file)) {
                let expired = part.stored_rows().filter(|row| self.is_due(row, expiry)).count();
                snapshots[position].bytes += part.bytes();
                snapshots[position].expired_bytes += expired as u64 * ROW_BYTES;
            }
        }
        snapshots
    }
}
