//! The history, rollbacks and repairs. A lost file cannot be made again, so its rows are dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::forget;
use super::history::{Change, History, StoredPart, Version};
use super::rules::Judge;
use super::table::MemoryTable;
use crate::testing::Row;
use crate::{
    HistoryEntry, Pin, Point, Provenance, Recovery, Repair, RepairAction, RepairOptions, Result, Rollback,
    RollbackOptions,
};

fn rows_of(version: &Version) -> impl Iterator<Item = &Row> {
    version.parts.values().flat_map(|part| &part.live)
}

impl History {
    fn entry(&self, position: usize) -> HistoryEntry {
        let (version, count) = (&self.versions[position], |version| rows_of(version).count() as i64);
        let previous = self.versions[..position].last().filter(|previous| previous.number + 1 == version.number);
        let tag = |pin: &Pin| if let Pin::Tag(name) = pin { Some(name.clone()) } else { None };
        let operation = match version.change {
            Change::Other => "write",
            Change::Delete => "delete",
            Change::Expire(..) => "expire",
            Change::Undo(_) => "undo",
            Change::Rollback => "rollback",
        };
        HistoryEntry {
            serial: version.number,
            first_serial: version.number,
            at: version.made_at,
            operation: operation.to_owned(),
            writer: "memory".to_owned(),
            run_id: None,
            rows: Some(count(version) as u64),
            rows_change: previous.map(|previous| count(version) - count(previous)),
            tags: version.tags.iter().filter_map(tag).collect(),
        }
    }

    fn is_whole(&self, version: &Version) -> bool {
        version.parts.values().all(|part| self.files.contains_key(&part.file))
    }

    fn repair(&mut self, options: &RepairOptions) -> Result<Repair> {
        let (mut next, mut repair) = (Version { change: Change::Delete, ..self.next() }, Repair::default());
        let is_lost = |_: &_, part: &mut StoredPart| !self.files.contains_key(&part.file);
        repair.rows_lost = next.parts.extract_if(.., is_lost).map(|(_, part)| part.live.len() as u64).sum();
        if self.versions.iter().all(|version| self.is_whole(version)) {
            return Ok(repair);
        }
        if options.is_held || !self.holds.is_empty() {
            return Err(self.refusal("a repair would lose rows that are held"));
        }
        repair.loses = true;
        repair.actions.push(RepairAction::new("retire_versions", "retire the versions that have lost a file"));
        if !options.dry_run {
            if options.max_rows_lost < Some(repair.rows_lost) {
                return Err(self.refusal("a repair would lose more than was agreed to"));
            }
            if repair.rows_lost > 0 {
                self.commit(next);
            }
            self.versions = self.versions.iter().filter(|version| self.is_whole(version)).cloned().collect();
        }
        Ok(repair)
    }

    fn roll_back(&mut self, options: &RollbackOptions) -> Result<Rollback> {
        forget::check(&options.forgotten)?;
        let (judge, from) = (Judge::new(Arc::new(options.rules.clone()))?, self.current().number);
        let target = self.versions.iter().rfind(|version| match &options.to {
            Point::Serial(number) => version.number == *number,
            Point::Tag(name) => version.tags.contains(&Pin::Tag(name.clone())),
            Point::Time(time) => version.made_at <= *time,
        });
        let target = target.filter(|target| self.is_whole(target));
        let target = target.ok_or_else(|| self.refusal("it has no such version that is whole"))?;
        let (mut next, mut done) = (target.clone(), Rollback { from, to: target.number, ..Rollback::default() });
        for part in next.parts.values_mut() {
            let is_forgotten = |row: &mut Row| forget::is_chosen(row, &options.forgotten) && !judge.is_held(row);
            let rows: Vec<_> = part.live.extract_if(.., is_forgotten).collect();
            done.rows_forgotten += rows.len() as u64;
            part.deleted.extend(rows);
        }
        let [now, then] =
            [self.current(), &next].map(|version| BTreeSet::from_iter(rows_of(version).map(|row| row.id)));
        (done.rows, done.rows_returned) = (then.len() as u64, then.difference(&now).count() as u64);
        let lost: Vec<_> = self.live_rows().filter(|row| !then.contains(&row.id)).collect();
        (done.rows_lost, done.serial) = (lost.len() as u64, from + u64::from(done.to != from));
        done.forgets = self.forgets.iter().filter(|(_, at)| **at >= done.to).map(|(key, _)| key.clone()).collect();
        if lost.iter().any(|row| options.is_held || !self.holds.is_empty() || judge.is_held(row)) {
            return Err(self.refusal("a rollback would lose rows that are held"));
        }
        if !options.dry_run && done.to != from {
            if options.from.is_some_and(|expected| expected != from)
                || done.forgets.iter().any(|key| !options.known_forgets.contains(key))
            {
                return Err(self.refusal("the table has changed, or rows have been forgotten since that version"));
            }
            self.commit(Version { number: done.serial, change: Change::Rollback, tags: Vec::new(), ..next });
        }
        Ok(done)
    }
}

#[async_trait]
impl Recovery for MemoryTable {
    async fn history(&mut self, before: u64, limit: usize, _folds: bool) -> Result<Vec<HistoryEntry>> {
        self.with(|history| {
            let end = history.versions.partition_point(|version| version.number < before);
            (0..end).rev().take(limit).map(|position| history.entry(position)).collect()
        })
    }

    async fn repair(&mut self, options: &RepairOptions, _provenance: &Provenance) -> Result<Repair> {
        self.writing_step(|history| history.repair(options)).await
    }

    async fn roll_back(&mut self, options: &RollbackOptions, _provenance: &Provenance) -> Result<Rollback> {
        self.writing_step(|history| history.roll_back(options)).await
    }

    async fn mark_forget(&mut self, request: &str) -> Result<()> {
        self.with(|history| {
            let current = history.current().number;
            history.forgets.entry(request.to_owned()).or_insert(current);
        })
    }
}
