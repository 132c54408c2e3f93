//! Placing and releasing holds. The catalog is changed first either way, so a kill leaves at worst too much held.

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, Hold, Target};
use lake_engine::Facts;
use serde::Serialize;

use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention, format};

/// What a hold is called in a table. These names are a stored format.
fn pin_name(of_environment: bool) -> &'static str {
    if of_environment { "environment" } else { "dataset" }
}

/// The pins that the dataset's holds should have in its table, and do not.
pub(crate) fn missing_pins(dataset: &Dataset, facts: &Facts) -> Vec<&'static str> {
    let wanted = dataset.holds.iter().map(|hold| pin_name(hold.is_of_environment()));
    wanted.filter(|name| !facts.holds.iter().any(|found| found == name)).collect()
}

/// For each pin in the table that stands for no hold, what that means and how to end it.
pub(crate) fn stray_pins(dataset: &Dataset, facts: &Facts) -> Vec<(String, String)> {
    let is_known = |name: &&String| dataset.holds.iter().any(|hold| pin_name(hold.is_of_environment()) == *name);
    let stray = |name: &String| {
        let scope = if name == pin_name(true) { dataset.id.environment().to_string() } else { dataset.id.to_string() };
        let what = format!(
            "the table has the tag of a hold on the {name} that this catalog does not know, so nothing is deleted"
        );
        (what, format!("run `lake hold release {scope}` if it is no longer needed"))
    };
    facts.holds.iter().filter(|name| !is_known(name)).map(stray).collect()
}

/// Why nothing is deleted from the dataset, each as a sentence. It is empty unless something holds it.
pub(crate) fn reasons(dataset: &Dataset, facts: &Facts) -> Vec<String> {
    let strays = stray_pins(dataset, facts).into_iter().map(|(what, mend)| format!("{what}; {mend}"));
    dataset.holds.iter().map(format::hold).chain(strays).collect()
}

/// What [`Retention::add_hold`] or [`Retention::release_hold`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HoldReport {
    /// The hold. A release that found none has none.
    pub hold: Option<Hold>,
    /// The tables that now have its tag, or that have lost it.
    pub tables: u64,
    /// The tables whose tag could not be changed. The catalog was changed all the same.
    pub errors: Vec<HoldFailure>,
}

/// A table whose tag could not be changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HoldFailure {
    /// Its dataset.
    pub dataset: DatasetId,
    /// Why not.
    pub error: String,
}

impl Retention {
    /// Stops all deletion from the target, waits for the sweeps that are at work on it, and pins its tables.
    pub async fn add_hold(&self, target: &Target, reason: &str) -> Result<HoldReport> {
        let mut change = self.change().await?;
        let hold = change.add_hold(target, reason).await?;
        change.commit().await?;
        self.set_pins(target, Some(hold), true).await
    }

    /// Ends the target's own hold. It also removes a pin that an earlier release has left.
    pub async fn release_hold(&self, target: &Target) -> Result<HoldReport> {
        let mut change = self.change().await?;
        let hold = change.release_hold(target).await?;
        change.commit().await?;
        self.set_pins(target, hold, false).await
    }

    async fn set_pins(&self, target: &Target, hold: Option<Hold>, held: bool) -> Result<HoldReport> {
        self.catalog.wait_for_sweeps(target).await?;
        let name = pin_name(matches!(target, Target::Environment(_)));
        let set = |dataset: Dataset| async move {
            let change = async {
                let mut table = self.open(&dataset).await?;
                Ok(if held { table.hold(name).await.map(|()| true)? } else { table.release(name).await? })
            };
            match change.await {
                Err(Error::Engine { source: lake_engine::Error::NotFound { .. } }) if !held => Ok(false),
                changed => changed.map_err(|error| HoldFailure { dataset: dataset.id, error: error.to_string() }),
            }
        };
        let datasets = self.catalog.view().await?.datasets(Some(target)).await?;
        let results: Vec<_> = stream::iter(datasets).map(set).buffered(READS_AT_ONCE).collect().await;
        let tables = results.iter().filter(|result| matches!(result, Ok(true))).count() as u64;
        Ok(HoldReport { hold, tables, errors: results.into_iter().filter_map(Result::err).collect() })
    }
}
