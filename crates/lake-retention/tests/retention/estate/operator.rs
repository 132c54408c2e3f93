//! What an operator does. Each question gets a yes.

use std::path::Path;

use lake_catalog::{Dataset, Target};
use lake_engine::TimeColumn;
use lake_engine::testing::Fixture;
use lake_retention::{
    Consent, DatasetSettings, Edit, Error, ForgetRequest, PolicyFile, ReleaseFilteredHold, ReleaseHold,
};

use super::{DAYS, Estate, FLOOD, PEOPLE, table_of};
use crate::setup::{keep, time_column};

impl Estate {
    /// Makes an edit, and returns the rows that its question has shown.
    async fn answer<E: Edit>(&mut self, edit: &E) -> (E::Report, u64) {
        let retention = &self.setup.retention;
        match retention.apply(edit, &Consent::None, self.now).await {
            Err(Error::NeedsConfirmation { question }) => {
                let rows = question.rows_deleted();
                self.is_flood_agreed |= rows >= FLOOD.count() as u64;
                (retention.apply(edit, &Consent::To(question), self.now).await.unwrap(), rows)
            }
            made => (made.unwrap(), 0),
        }
    }

    /// Lets all that protects the dataset go, apart from its days. Returns the rows that the questions have shown.
    pub(super) async fn release(&mut self, dataset: &Dataset) -> u64 {
        let target = Target::Dataset(dataset.id.clone());
        let (released, mut shown) = self.answer(&ReleaseHold(target.clone())).await;
        self.setup.retention.remove_hold_tags(&target, released).await.unwrap();
        for id in dataset.own_filters.holds.iter().filter_map(|hold| hold.id) {
            shown += self.answer(&ReleaseFilteredHold(target.clone(), id)).await.1;
        }
        let Some(model) = self.tables.get_mut(&table_of(dataset)) else { return 0 };
        (model.is_held, model.held_below) = (false, None);
        if dataset.registration.copy_of.is_some() {
            (model.days, model.is_unregistered) = (None, false);
            let mut settings = DatasetSettings::default();
            settings.time_column = Some(if self.ages_by_written { Some(TimeColumn::written()) } else { time_column() });
            let edit = self.setup.retention.update(dataset.id.clone(), settings).await.unwrap();
            shown += self.answer(&edit).await.1;
        }
        shown
    }

    /// Exports the policy file, changes the environment's days and cap in it, and applies it.
    async fn apply_file(&mut self, days: i64, is_capped: bool) -> u64 {
        let text = self.setup.retention.export(None).await.unwrap().replace("max_bytes = \"800B\"\n", "");
        let cap = if is_capped { "max_bytes = \"800B\"\n" } else { "" };
        let old = format!("keep = \"{}d\"\n", self.environment_days);
        self.require(text.contains(&old), format!("the file lacks the environment's days: {text}"));
        let text = text.replacen(&old, &format!("keep = \"{days}d\"\n{cap}"), 1);
        let file = PolicyFile::read("lake.toml", Path::new(""), text.as_bytes(), &text, &|_| unreachable!()).unwrap();
        let edit = self.setup.retention.policy_file(&file).await.unwrap();
        (self.environment_days, self.is_capped) = (days, is_capped);
        self.answer(&edit).await.1
    }

    async fn undo(&mut self, dataset: &Dataset) {
        let (retention, table) = (&self.setup.retention, table_of(dataset));
        let Ok(undo) = retention.plan_undo(&dataset.id, None, self.now).await else { return };
        let Ok(report) = retention.undo(undo, self.now).await else { return };
        let (live, mut model) = (self.setup.memory.ids(&table).await.unwrap(), self.tables[&table].clone());
        let back: Vec<_> = model.gone.extract_if(.., |id, _| live.contains(id)).collect();
        self.require(back.len() as u64 == report.rows_restored, format!("{} rows are back", back.len()));
        for (id, _) in &back {
            self.require(!self.forgotten.contains(id) || model.keeps(*id), format!("forgotten row {id} is back"));
        }
        if !back.is_empty() {
            model.last_write = self.now;
        }
        model.rows.extend(back);
        self.tables.insert(table, model);
    }

    async fn forget(&mut self, person: i64) {
        let retention = &self.setup.retention;
        let request = ForgetRequest::new("prod".parse().unwrap(), ["id"], vec![person.to_string()]);
        let report = retention.forget(retention.plan_forget(request, None).await.unwrap()).await.unwrap();
        self.forgets.insert(report.erasure.unwrap(), person);
        self.forgotten.insert(person);
    }

    /// Returns the rows that the operator was told the next sweep would delete, if it is only those.
    pub(super) async fn operator(&mut self) -> Option<u64> {
        let dataset = self.any_dataset().await?;
        let (target, table) = (Target::Dataset(dataset.id.clone()), table_of(&dataset));
        let (is_copy, retention) = (dataset.registration.copy_of.is_some(), self.setup.retention.clone());
        let (action, number) = (if is_copy { 0 } else { self.roll(10) }, self.roll(PEOPLE as u64) as i64);
        self.story.push(format!("operator {action} with {number} on {} at {table}", dataset.id));
        // A braked table keeps the rows that a question counts, and an edit may release others.
        let is_calm = self.forgets.is_empty()
            && self.datasets().await.iter().all(|dataset| !dataset.sweep_state.braked)
            && self.tables.values().all(|model| !model.rows.contains_key(&FLOOD.start));
        let model = self.tables.get_mut(&table)?;
        let shown = match action {
            0 | 1 => {
                // A table may bring the tag of its hold to a dataset that has none.
                let has_own_tag = dataset.is_held() == model.is_held;
                Some(self.release(&dataset).await).filter(|_| has_own_tag && !is_copy)
            }
            2 => {
                model.days = Some(DAYS + 5 * number);
                Some(self.answer(&keep(&target.to_string(), DAYS + 5 * number)).await.1)
            }
            3 => {
                model.is_held = retention.add_hold(&target, "a case").await.is_ok();
                Some(0)
            }
            4 => {
                retention.add_filtered_hold(&target, &format!("id < {number}"), "a case").await.unwrap();
                model.held_below = model.held_below.max(Some(number));
                // The cap takes other rows in place of the held ones.
                Some(0).filter(|_| !self.is_capped)
            }
            5 => {
                model.is_unregistered = retention.unregister(&dataset.id, false).await.is_ok();
                Some(0)
            }
            6 => Some(self.apply_file(DAYS - number, number % 2 == 0).await),
            7 => {
                self.wait(number);
                let forecast = self.run_sweep(true).await.datasets.iter().map(|one| one.work.rows_expired).sum();
                return Some(forecast).filter(|_| self.forgets.is_empty());
            }
            8 => {
                self.undo(&dataset).await;
                None
            }
            _ => {
                self.forget(number).await;
                None
            }
        };
        shown.filter(|_| is_calm)
    }
}
