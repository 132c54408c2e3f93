//! Makes an edit only if the settings are still those that its author saw.

use lake_catalog::{Change, EnvName, Target};
use lake_engine::Location;

use super::consent::Edit;
use super::settings::{Part, Settings};
use crate::{Error, Result};

/// What the author saw.
#[derive(Clone, Debug)]
pub enum Expected {
    /// They did not say.
    Anything,
    /// These values.
    Values(Settings),
    /// Settings with one of these [tags](Settings::tag).
    Tags(Vec<String>),
}

/// An edit that fails with [`Error::Stale`] unless a part of its target's settings is as expected. Its report comes with
/// that part's new tag.
pub struct Guarded<E> {
    /// The edit.
    pub edit: E,
    /// What it is for.
    pub target: Target,
    /// The settings that it changes.
    pub part: Part,
    /// How they must be.
    pub expected: Expected,
}

impl<E: Edit> Edit for Guarded<E> {
    type Report = (E::Report, String);

    fn environments(&self) -> Vec<&EnvName> {
        self.edit.environments()
    }

    fn cold_tiers(&self) -> Vec<(&EnvName, &Location)> {
        self.edit.cold_tiers()
    }

    async fn write(&self, change: &mut Change) -> Result<Self::Report> {
        let now = Settings::read(change, &self.target, self.part).await?;
        match &self.expected {
            Expected::Values(seen) if *seen != now => {
                return Err(Error::Stale { changes: seen.changes_to(&now, &self.target.to_string(), false) });
            }
            Expected::Tags(tags) if !tags.contains(&now.tag()) => return Err(Error::Stale { changes: Vec::new() }),
            _ => {}
        }
        let report = self.edit.write(change).await?;
        Ok((report, Settings::read(change, &self.target, self.part).await?.tag()))
    }
}
