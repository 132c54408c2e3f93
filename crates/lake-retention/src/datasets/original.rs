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

    /// Whether `location` is another name for the dataset's table, as a path is for a namespace's table.
    pub(crate) async fn has_its_files_at(&self, dataset: &Dataset, location: &Location) -> Result<bool> {
        let own = Location::new(&dataset.registration.uri);
        if own == *location || ![&own, location].iter().any(|one| is_in_a_namespace(one.as_str())) {
            return Ok(false);
        }
        match self.engine.files_of(&own).await {
            Err(EngineError::NotFound { .. } | EngineError::NotATable { .. }) => Ok(false),
            files => Ok(files?.place() == self.engine.files_of(location).await?.place()),
        }
    }

    /// The dataset that has this very table under another name. It would otherwise pass for a copy.
    pub(crate) async fn first_name(&self, location: &Location, table_id: Option<&str>) -> Result<Option<FirstName>> {
        let Some(id) = table_id else { return Ok(None) };
        let Some(IdOwner::Dataset(dataset)) = self.catalog.view().await?.owner_of(id).await? else { return Ok(None) };
        let is_twice = self.has_its_files_at(&dataset, location).await?;
        Ok(is_twice.then(|| FirstName { id: dataset.id, uri: dataset.registration.uri, second: location.clone() }))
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

#[derive(Clone, Debug)]
pub(crate) struct FirstName {
    id: DatasetId,
    uri: String,
    second: Location,
}

impl FirstName {
    /// A dataset goes from its path to a namespace that lists it, since that may have to make its commits.
    pub(crate) fn gives_way(&self) -> bool {
        !is_in_a_namespace(&self.uri)
    }

    pub(crate) fn refusal(&self) -> Error {
        let Self { id, uri, second } = self;
        let advice = if self.gives_way() {
            "It moves there once lake follows the namespace"
        } else {
            "Exclude it here, or unregister that"
        };
        let message = format!("{second} is the table of `{id}`, which is registered as {uri}. {advice}");
        lake_catalog::Error::Taken { message }.into()
    }
}
