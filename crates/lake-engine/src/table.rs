use std::time::Duration;

use async_trait::async_trait;

use crate::{
    Cache, ColdTier, Column, Copies, Erasure, Expiry, Facts, FactsOptions, Forget, Group, Holds, Inspect, Lifecycle,
    Provenance, Recovery, Result, Rules, SweepMarks, Undo, Work,
};

/// An open table that other programs may be writing to.
///
/// Every method acts on the table as it is when called, and no call changes what a later one means. Every step is safe to
/// kill and to repeat, and makes no snapshot when it has nothing to do. The same holds for the capabilities.
#[async_trait]
pub trait Table: Send {
    /// The table's columns, nested ones included.
    async fn columns(&mut self) -> Result<Vec<Column>>;

    /// Describes the table without writing to it.
    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts>;

    /// The facts that merging parts and refreshing indices need, at a cost that does not grow with the table's history.
    ///
    /// An engine may leave out every snapshot but the current one, the stored bytes, the notices, and what concerns cold
    /// tiers or erasure. The default leaves out nothing.
    async fn current_facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.facts(options).await
    }

    /// Deletes exactly the rows whose time is before the cutoff. A null or unreadable time is never before it.
    ///
    /// If other writers keep changing some parts, it may expire the others and leave those to the next call.
    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work>;

    /// Rewrites each group without its deleted rows: as one part, unless that would take too much memory.
    ///
    /// A group that no longer fits the table, or that other writers keep changing, is left out. An engine may rewrite the
    /// unchanged parts of a large one instead.
    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work>;

    /// Adds the rows that an index lacks to that index, and does what [`Facts::indices_need_refresh`] stands for.
    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work>;

    /// Removes each snapshot whose fate is [`Fate::Removed`](crate::Fate::Removed), and the files that only they name.
    ///
    /// `grace` keeps each snapshot that was superseded less than that long ago, by the real clock.
    async fn clean_up(&mut self, grace: Duration) -> Result<Work>;

    /// Removes what removed snapshots have left outside the table: their external records and their cold files.
    ///
    /// The default does nothing, which is right for an engine that keeps nothing outside its tables.
    async fn reconcile(&mut self) -> Result<Work> {
        Ok(Work::default())
    }

    /// What to pass to the next [`TableEngine::open`](crate::TableEngine::open) of this table.
    fn cache(&self) -> Option<Cache> {
        None
    }

    /// Moving parts to a cold tier and back.
    fn cold_tier(&mut self) -> Option<&mut dyn ColdTier> {
        None
    }

    /// Holds that the table itself records.
    fn holds(&mut self) -> Option<&mut dyn Holds> {
        None
    }

    /// Putting expired rows back.
    fn undoing(&mut self) -> Option<&mut dyn Undo> {
        None
    }

    /// Removing deleted rows from every file.
    fn erasure(&mut self) -> Option<&mut dyn Erasure> {
        None
    }

    /// Deleting rows by their values.
    fn forgetting(&mut self) -> Option<&mut dyn Forget> {
        None
    }

    /// Rows with different lifetimes.
    fn rules(&mut self) -> Option<&mut dyn Rules> {
        None
    }

    /// Checking the table's files.
    fn inspection(&mut self) -> Option<&mut dyn Inspect> {
        None
    }

    /// The table's history, a rollback and a repair.
    fn recovery(&mut self) -> Option<&mut dyn Recovery> {
        None
    }

    /// Ages by commit, and removing the table.
    fn lifecycle(&mut self) -> Option<&mut dyn Lifecycle> {
        None
    }

    /// What the table shares with its copies and clones.
    fn copies(&mut self) -> Option<&mut dyn Copies> {
        None
    }

    /// What sweeps leave in the table for its maintenance.
    fn sweep_marks(&mut self) -> Option<&mut dyn SweepMarks> {
        None
    }
}
