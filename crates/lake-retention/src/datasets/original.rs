//! What goes with a table to any dataset that gets it or a copy of it, by whichever command: its holds, its open forgets and
//! its brake.

use lake_catalog::{Change, Dataset, DatasetId, IdOwner, Target};
use lake_engine::{Error as EngineError, Location, is_in_a_namespace};

use super::row_rules::note_columns;
use crate::{Error, Result, Retention};

/// The dataset that a table's id belongs to.
#[derive(Clone, Debug)]
pub(crate) struct Original {
    pub(crate) dataset: Box<Dataset>,
    /// Whether this is its very table, whose old path is gone.
    pub(crate) has_moved: bool,
}

impl Retention {
    pub(crate) async fn original_of(&self, table_id: Option<&str>) -> Result<Option<Original>> {
        let Some(id) = table_id else { return Ok(None) };
        let Some(IdOwner::Dataset(dataset)) = self.catalog.view().await?.owner_of(id).await? else { return Ok(None) };
        Ok(Some(Original {
            has_moved: dataset.table_id.as_deref() == table_id && self.is_gone(&dataset).await,
            dataset,
        }))
    }

    /// Fails if the table is registered already under another name, as a namespace's table may be by its path. It would
    /// otherwise pass for a copy.
    pub(crate) async fn refuse_a_second_name(&self, location: &Location, table_id: Option<&str>) -> Result<()> {
        let Some(id) = table_id else { return Ok(()) };
        let Some(IdOwner::Dataset(dataset)) = self.catalog.view().await?.owner_of(id).await? else { return Ok(()) };
        let other = Location::new(&dataset.registration.uri);
        if other == *location || ![&other, location].iter().any(|one| is_in_a_namespace(one.as_str())) {
            return Ok(());
        }
        let its_files = match self.engine.files_of(&other).await {
            Err(EngineError::NotFound { .. } | EngineError::NotATable { .. }) => return Ok(()),
            files => files?,
        };
        if its_files.place() != self.engine.files_of(location).await?.place() {
            return Ok(());
        }
        let message = format!(
            "{location} is the table of `{}`, which is registered as {other}. Exclude it here, or unregister that",
            dataset.id
        );
        Err(lake_catalog::Error::Taken { message }.into())
    }

    pub(crate) async fn is_gone(&self, dataset: &Dataset) -> bool {
        let opened = self.open_with(dataset, None, None).await;
        matches!(opened, Err(Error::Engine { source: EngineError::NotFound { .. } | EngineError::NotATable { .. } }))
    }
}

impl Original {
    pub(crate) async fn pass_on_to(&self, change: &mut Change, id: &DatasetId) -> Result<()> {
        let (original, heir, target) = (&*self.dataset, change.dataset(id).await?, Target::Dataset(id.clone()));
        // The tag of another environment's whole hold comes with the table.
        let whole = original.holds.iter().filter(|hold| !hold.is_of_environment());
        for hold in whole.chain(original.filtered_holds()) {
            match &hold.filter {
                Some(_) if heir.filtered_holds().any(|own| own.filter == hold.filter) => {}
                Some(filter) => drop(change.add_filtered_hold(&target, filter, &hold.reason).await?),
                None => drop(change.add_hold(&target, &hold.reason).await?),
            }
        }
        note_columns(change, id, &original.seen_columns.iter().cloned().collect()).await?;
        change.inherit_brake(id, &original.id).await?;
        change.join_open_forgets(&heir, Some(original)).await?;
        if self.has_moved {
            change.hand_over_forgets(original, id).await?;
        }
        Ok(())
    }
}
