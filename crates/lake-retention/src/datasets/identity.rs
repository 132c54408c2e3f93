//! Checks that the table at a dataset's path is the dataset's own, and writes into a table that it is registered.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, IdOwner, TimeColumnSetting};
use lake_engine::{Capability, FactsOptions, Table};

use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// What a hold is called in a table. These names are a stored format.
pub(crate) fn tag_name(is_of_environment: bool) -> &'static str {
    if is_of_environment { "environment" } else { "dataset" }
}

/// A failure costs nothing while the table has its history, and then only makes rows count as younger.
pub(crate) async fn record_write_times(table: &mut dyn Table) {
    if let Some(table) = table.lifecycle()
        && let Err(error) = table.record_write_times().await
    {
        tracing::warn!(%error, "could not store when the table's rows were written");
    }
}

impl Retention {
    /// If the table's id belongs to another dataset, or to a table that was unregistered or dropped: whose it is.
    pub(crate) async fn other_owner(&self, dataset: &Dataset, table_id: Option<&str>) -> Result<Option<String>> {
        let Some(table_id) = table_id.filter(|id| Some(*id) != dataset.table_id.as_deref()) else { return Ok(None) };
        Ok(match self.catalog.view().await?.owner_of(table_id).await? {
            Some(IdOwner::Dataset(other)) => (other.id != dataset.id).then(|| other.id.to_string()),
            Some(IdOwner::Retired(other)) => Some(other.id.to_string()),
            Some(IdOwner::Unregistered) => Some("an unregistered table".to_owned()),
            None => None,
        })
    }

    /// Brings the dataset and its table's id into line. If another table has taken its place, the dataset is made to wait
    /// for an operator, and is returned as it then is.
    pub(crate) async fn identify(
        &self,
        table: &mut dyn Table,
        dataset: &Dataset,
        found: Option<&str>,
    ) -> Result<Option<Dataset>> {
        let Some(table) = table.copies().filter(|_| found.is_none() || found != dataset.table_id.as_deref()) else {
            return Ok(None);
        };
        let (other, is_replaced) = (self.other_owner(dataset, found).await?, dataset.table_id.is_some());
        let swapped_with = other.clone().filter(|_| is_replaced);
        let mut waiting = None;
        // The wait is stored before the id changes, since the old id is all that shows the swap.
        if let Some(other) = swapped_with {
            let (original, mut change) = (self.original_of(found).await?, self.change().await?);
            let mut registration = change.dataset(&dataset.id).await?.registration;
            let column =
                registration.time_column.take().map(|column| format!(", whose time column was `{}`", column.name));
            registration.flag =
                Some(format!("the table of {other} has taken the place of its own{}", column.unwrap_or_default()));
            registration.copy_of = Some(other);
            change.register(&dataset.id, &registration).await?;
            if let Some(original) = original {
                original.pass_on_to(&mut change, &dataset.id).await?;
            }
            waiting = Some(change.dataset(&dataset.id).await?);
            change.commit().await?;
        }
        let id = match found.filter(|_| other.is_none()) {
            Some(id) => id.to_owned(),
            None => match table.renew_id().await {
                Ok(id) => id,
                Err(error) => {
                    tracing::warn!(%error, "could not give the table an id, so its settings would not follow a rename");
                    return Ok(waiting);
                }
            },
        };
        let mut change = self.change().await?;
        change.set_table_id(&dataset.id, &id).await?;
        if is_replaced {
            change.join_open_forgets(dataset, None).await?;
        }
        change.commit().await?;
        Ok(waiting)
    }

    /// Gives newly registered tables their id, the mark of sweeps and the tags of their holds. Where that fails, the next
    /// sweep does.
    pub(crate) async fn mark_tables(&self, datasets: Vec<&Dataset>) {
        let mark = |dataset| async move {
            let mut table = self.open(dataset).await?;
            for hold in &dataset.holds {
                table.holds().ok_or(Capability::Holds)?.hold(tag_name(hold.is_of_environment())).await?;
            }
            let facts = table.current_facts(&FactsOptions::default()).await?;
            if facts.change_blocker.is_none() {
                self.identify(table.as_mut(), dataset, facts.table_id.as_deref()).await?;
                if let Some(marks) = table.sweep_marks().filter(|_| facts.sweep_mark.is_none()) {
                    marks.mark_as_swept().await?;
                }
                let is_by_written =
                    dataset.registration.time_column.as_ref().is_some_and(TimeColumnSetting::is_written);
                if is_by_written || dataset.policy.drop_when_idle_days.is_some() {
                    record_write_times(table.as_mut()).await;
                }
            }
            Ok::<_, Error>(())
        };
        let marks: Vec<_> = datasets.into_iter().map(mark).collect();
        let results: Vec<_> = stream::iter(marks).buffer_unordered(READS_AT_ONCE).collect().await;
        for error in results.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "could not mark a table as registered");
        }
    }

    /// Hands the cleanup of tables that were unregistered back to `maintain`. A table that is gone needs nothing.
    pub(crate) async fn unmark_tables(&self, datasets: Vec<&Dataset>) {
        let unmark = |dataset| async move {
            if let Ok(mut table) = self.open_with(dataset, None, None).await
                && let Some(marks) = table.sweep_marks()
                && let Err(error) = marks.unmark().await
            {
                tracing::warn!(%error, "could not remove the mark of sweeps from a table");
            }
        };
        let unmarks: Vec<_> = datasets.into_iter().map(unmark).collect();
        stream::iter(unmarks).buffer_unordered(READS_AT_ONCE).collect::<()>().await;
    }
}
