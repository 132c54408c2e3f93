//! A sweep, and what must be true after it.

use std::num::NonZeroUsize;
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::ErasureState;
use lake_engine::Timestamp;
use lake_engine::testing::Fixture;
use lake_retention::{SweepOptions, SweepReport};

use super::{CAP_ROWS, Estate, FLOOD, IDLE_DAYS, Model, table_of};

impl Model {
    pub(super) fn keeps(&self, id: i64) -> bool {
        self.is_held || self.is_unregistered || Some(id) < self.held_below
    }
}

impl Estate {
    pub(super) async fn run_sweep(&self, dry_run: bool) -> SweepReport {
        let mut options = SweepOptions::new(self.now);
        (options.now_is_confirmed, options.dry_run) = (self.releases_brakes, dry_run);
        (options.grace, options.jobs) = (Some(Duration::ZERO), NonZeroUsize::MIN);
        self.setup.retention.sweep(options, |_, _| ()).await.unwrap()
    }

    /// Whether a row may go from a table that then has `left` rows.
    fn explains(&self, model: &Model, id: i64, time: Timestamp, left: usize) -> bool {
        let cutoff = self.now - TimeDelta::days(model.days.unwrap_or(self.environment_days));
        let is_forgotten = self.forgets.values().any(|person| *person == id);
        let is_capped = self.is_capped && left + self.forgets.len() >= CAP_ROWS && time < self.now - TimeDelta::days(1);
        self.is_idle(model)
            || if FLOOD.contains(&id) { self.is_flood_agreed } else { time < cutoff || is_forgotten || is_capped }
    }

    fn is_idle(&self, model: &Model) -> bool {
        self.drops_when_idle && self.now - model.last_write > TimeDelta::days(IDLE_DAYS)
    }

    /// Sweeps, checks every table against its model, and returns how many rows have gone.
    pub(super) async fn sweep(&mut self) -> u64 {
        self.story.push("sweep".to_owned());
        for swept in self.run_sweep(false).await.datasets {
            self.story.extend(swept.error.iter().map(|error| format!("  {}: {error}", swept.dataset)));
            self.story.extend(swept.notices.iter().map(|notice| format!("  {}: {:?}", swept.dataset, notice.kind)));
        }
        let mut gone = 0;
        for (table, mut model) in self.tables.clone() {
            let Ok(live) = self.setup.memory.ids(&table).await else {
                let is_free = !model.is_held && !model.is_unregistered && model.held_below.is_none();
                self.require(self.is_idle(&model) && model.rows.is_empty() && is_free, format!("{table} has gone"));
                self.tables.remove(&table);
                continue;
            };
            let went: Vec<_> = model.rows.extract_if(.., |id, _| live.binary_search(id).is_err()).collect();
            for (id, time) in &went {
                let may_go = self.explains(&model, *id, *time, live.len()) && !model.keeps(*id);
                self.require(may_go, format!("row {id} of {table} has gone"));
            }
            self.require(live.len() == model.rows.len(), format!("{table} has gained a row"));
            gone += went.len() as u64;
            model.gone.extend(went);
            self.tables.insert(table, model);
        }
        self.check_finished_forgets().await;
        gone
    }

    async fn check_finished_forgets(&mut self) {
        for (request, person) in self.forgets.clone() {
            let erasure = self.setup.retention.catalog().view().await.unwrap().erasure(request, None).await.unwrap();
            if erasure.state != ErasureState::Done {
                continue;
            }
            for table in self.datasets().await.iter().map(table_of) {
                let stored = self.setup.memory.stored_ids(&table).await.unwrap_or_default();
                self.require(
                    !stored.contains(&person),
                    format!("erasure {request} is done, and {table} stores its row"),
                );
            }
            self.forgets.remove(&request);
        }
    }
}
