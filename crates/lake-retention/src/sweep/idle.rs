//! Keeps too many idle tables from going in one night, and removes the one whose time has come.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, Target};
use lake_engine::{Capability, Error, Location, Table};

use super::dataset::DatasetSweep;
use super::report::DatasetStatus;
use super::worker::Worker;
use crate::Result;
use crate::assess::idle::{Removal, are_too_many};
use crate::assess::{Assessment, Options};
use crate::datasets::entries::settings_of;
use crate::notices::Notice;
use crate::retention::READS_AT_ONCE;

impl Worker {
    /// The brake for a table that is about to be emptied as idle. The first to ask has its environment counted, before any
    /// table of it goes.
    pub(super) async fn brake_for_many_idle(&self, dataset: &Dataset) -> Result<Option<Notice>> {
        let (mut counted, environment, now) =
            (self.too_many_idle.lock().await, dataset.id.environment(), self.options.now);
        if !counted.contains_key(environment) {
            let scope = Target::Environment(environment.clone());
            let mut datasets = match self.run {
                Some(_) => self.retention.catalog.view().await?.datasets(Some(&scope)).await?,
                None => self.retention.datasets_and_new_tables(&scope).await?,
            };
            datasets.retain(|dataset| dataset.policy.drop_when_idle_days.is_some());
            let look = |mut dataset: Dataset| async move {
                // Those that wait already count, or the tables that join them a night later would pass.
                dataset.sweep_state.braked = false;
                // A table that cannot be read loses no row.
                let found = self.retention.assess(&dataset, now, self.options.grace, Options::default()).await.ok();
                let idle_since =
                    found.filter(|found| found.empties_unasked(&dataset)).and_then(|found| found.policy.idle_since);
                (dataset, idle_since)
            };
            let all: Vec<_> = stream::iter(datasets).map(look).buffer_unordered(READS_AT_ONCE).collect().await;
            let going = all.iter().filter(|(_, idle_since)| idle_since.is_some()).count();
            counted.insert(environment.clone(), are_too_many(&all, now).then_some(going));
        }
        Ok(counted[environment].map(|tables| Notice::idle_tables_wait(&dataset.id, Some(tables), now)))
    }
}

impl DatasetSweep {
    /// Returns false if the table stays, as after a write at the last moment.
    pub(super) async fn remove(&self, table: &mut dyn Table, assessment: &mut Assessment) -> Result<bool> {
        let serial = assessment.facts.serial().ok_or(Capability::Lifecycle)?;
        self.note_removal(true).await?;
        let work = match table.lifecycle().ok_or(Capability::Lifecycle)?.remove(serial, assessment.policy.grace).await {
            Err(Error::Refused { reason, .. } | Error::Stopped { reason }) => {
                assessment.removal = Removal::Blocked(reason);
                return self.note_removal(false).await.map(|()| false);
            }
            removed => removed?,
        };
        self.report().set_work(work, DatasetStatus::Swept);
        self.retire_removed().await.map(|()| true)
    }

    /// For a table that is gone after a sweep began to remove it.  It comes back if a write had just saved it.
    pub(super) async fn finish_removal(&self) -> Result<()> {
        let retention = &self.worker.retention;
        retention.engine.finish_removal(&Location::new(&self.dataset.registration.uri)).await?;
        if retention.is_gone(&self.dataset).await {
            self.retire_removed().await
        } else {
            self.note_removal(false).await
        }
    }

    pub(super) async fn note_removal(&self, has_begun: bool) -> Result<()> {
        let mut change = self.worker.retention.change().await?;
        change.note_removal(&self.dataset.id, has_begun).await?;
        Ok(change.commit().await?)
    }

    async fn retire_removed(&self) -> Result<()> {
        let mut change = self.worker.retention.change().await?;
        if let Some(dataset) = change.find_dataset(&self.dataset.id).await? {
            change.record("dataset.removed", &Target::Dataset(dataset.id.clone()), &dataset).await?;
            change.retire(&dataset, &settings_of(&dataset)).await?;
        }
        change.commit().await?;
        let mut report = self.report();
        (report.removed, report.status) = (true, DatasetStatus::Swept);
        report.notices.push(Notice::removed());
        Ok(())
    }
}
