//! What other programs do to the tables.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Location, Timestamp};

use super::{Estate, FLOOD, Model, PEOPLE, table_of};

const PATHS: u64 = 6;

impl Estate {
    async fn append(&mut self, table: &Location, rows: BTreeMap<i64, Timestamp>) {
        let new: Vec<_> = rows.iter().map(|(id, time)| Row { id: *id, time: Some(*time) }).collect();
        self.setup.memory.append(table, &new).await.unwrap();
        let model = self.tables.entry(table.clone()).or_default();
        model.rows.extend(rows.into_iter().map(|(id, time)| (id, if self.ages_by_written { self.now } else { time })));
        model.last_write = self.now;
    }

    pub(super) async fn create(&mut self, name: &str) {
        let table = self.setup.memory.create(&Location::new("db"), name).await.unwrap();
        let people: Vec<_> = (0..PEOPLE).filter(|id| !self.forgotten.contains(id)).collect();
        let rows = people.into_iter().map(|id| (id, self.now - TimeDelta::hours(self.roll(2400) as i64))).collect();
        self.tables.insert(table.clone(), Model::default());
        self.append(&table, rows).await;
    }

    /// A copy or a move onto a path that has a table is a swap.
    pub(super) async fn application(&mut self) {
        let ([from, to], action) = ([(); 2].map(|()| format!("t{}", self.roll(PATHS))), self.roll(6));
        self.story
            .push(format!("{} {from} {to}", ["create", "append", "copy", "move", "move", "drop"][action as usize]));
        let [source, target] = [&from, &to].map(|name| Location::new(format!("db/{name}")));
        let Some(model) = self.tables.get(&source).cloned().filter(|_| action > 0 && from != to) else {
            return self.create(&from).await;
        };
        if action == 1 {
            let first = PEOPLE + 3 * self.story.len() as i64;
            return self.append(&source, (first..first + 3).map(|id| (id, self.now)).collect()).await;
        }
        if action < 5 {
            self.setup.memory.copy_table(&source, &target).unwrap();
            self.tables.insert(target, model);
        }
        if action > 2 {
            self.setup.memory.drop_table(&source);
            self.tables.remove(&source);
        }
    }

    /// A bad write adds many rows that are years old to a table that a sweep has cleared.
    pub(super) async fn flood(&mut self) {
        let Some(dataset) = self.any_dataset().await else { return };
        if dataset.sweep_state.baseline.is_some_and(|baseline| baseline.cutoff.is_some()) {
            self.story.push(format!("flood {}", dataset.id));
            self.append(&table_of(&dataset), FLOOD.map(|id| (id, self.now - TimeDelta::days(5000))).collect()).await;
        }
    }

    /// Deletes the rows of the bad write, and says whether there were any.
    pub(super) async fn end_flood(&mut self) -> bool {
        let flooded = self.tables.iter_mut().filter(|(_, model)| model.rows.contains_key(&FLOOD.start));
        let mut found = false;
        for (table, model) in flooded {
            self.setup.memory.delete(table, &Vec::from_iter(FLOOD)).await.unwrap();
            model.rows.retain(|id, _| !FLOOD.contains(id));
            (found, model.last_write) = (true, self.now);
        }
        found
    }

    /// A table is away for one sweep, and then back.
    pub(super) async fn lose_sight_of_a_table(&mut self) {
        let Some(table) = self.any_dataset().await.as_ref().map(table_of) else { return };
        self.story.push(format!("hide {table}"));
        let (model, away, memory) = (self.tables.remove(&table), Location::new("away"), self.setup.memory.clone());
        memory.copy_table(&table, &away).unwrap();
        memory.drop_table(&table);
        self.sweep().await;
        memory.copy_table(&away, &table).unwrap();
        self.tables.extend(model.map(|model| (table, model)));
        self.sweep().await;
    }
}
