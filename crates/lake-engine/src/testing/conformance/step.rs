//! The steps as values, for the promises that hold for many of them: idle and stopped.

use std::time::Duration;

use super::suite::{Suite, before, day, provenance, with_ids};
use crate::{Capability, Error, Expired, Group, Location, PartId, Provenance, Result, RowRules, Table, Work};

pub(super) enum Step {
    /// Expires the rows before this day, in a run that can be undone.
    Expire(i64),
    Compact(Vec<Group>),
    RefreshIndices,
    Move(Vec<PartId>, Location),
    Recall,
    Adopt,
    /// With no grace period.
    CleanUp,
    Reconcile,
    Undo(Expired),
    Scrub,
    /// Forgets the row with this id.
    Forget(i64),
}

impl Step {
    /// The name of its method.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Expire(_) => "expire",
            Self::Compact(_) => "compact",
            Self::RefreshIndices => "refresh_indices",
            Self::Move(..) => "move_to_tier",
            Self::Recall => "recall",
            Self::Adopt => "adopt",
            Self::CleanUp => "clean_up",
            Self::Reconcile => "reconcile",
            Self::Undo(_) => "undo",
            Self::Scrub => "scrub",
            Self::Forget(_) => "forget",
        }
    }

    /// Returns whether the step reports any work.
    pub(super) async fn run(&self, table: &mut dyn Table) -> Result<bool> {
        let work = match self {
            Self::Expire(cutoff) => {
                let run = Provenance::new(format!("before-day-{cutoff}"), Some(day(*cutoff)));
                table.expire(&before(day(*cutoff)), &run).await?
            }
            Self::Compact(groups) => table.compact(groups, &provenance()).await?,
            Self::RefreshIndices => table.refresh_indices(&provenance()).await?,
            Self::Move(parts, tier) => {
                table.cold_tier().ok_or(Capability::ColdTier)?.move_to_tier(parts, tier, &provenance()).await?
            }
            Self::Recall => table.cold_tier().ok_or(Capability::ColdTier)?.recall(&provenance()).await?,
            Self::Adopt => return table.cold_tier().ok_or(Capability::ColdTier)?.adopt(&provenance()).await,
            Self::CleanUp => table.clean_up(Duration::ZERO).await?,
            Self::Reconcile => table.reconcile().await?,
            Self::Undo(expired) => {
                return Ok(table.undoing().ok_or(Capability::Undo)?.undo(expired, &[], &RowRules::default()).await? > 0);
            }
            Self::Scrub => table.erasure().ok_or(Capability::Erasure)?.scrub(&provenance()).await?,
            Self::Forget(id) => {
                return Ok(table
                    .forgetting()
                    .ok_or(Capability::Forget)?
                    .forget(&[with_ids(&[*id])], &RowRules::default(), &provenance())
                    .await?
                    != [0]);
            }
        };
        Ok(work != Work::default())
    }
}

impl Suite<'_> {
    /// Runs a step that has nothing to do.
    pub(super) async fn assert_idle(&self, location: &Location, table: &mut dyn Table, step: &Step) -> Result<()> {
        let (name, old) = (step.name(), self.state(location).await?);
        assert!(!step.run(table).await?, "{name} must report no work when it has nothing to do");
        assert_eq!(self.state(location).await?, old, "{name} must change nothing when it has nothing to do");
        Ok(())
    }

    /// Runs a step that `cause` must stop, and returns the reason that it gives.
    pub(super) async fn assert_stopped(
        &self,
        location: &Location,
        table: &mut dyn Table,
        step: &Step,
        cause: &str,
    ) -> Result<String> {
        let (name, old) = (step.name(), self.state(location).await?);
        let reason = match step.run(table).await {
            Err(Error::Stopped { reason }) => reason,
            Err(error @ Error::Unsupported { .. }) => return Err(error),
            other => panic!("{cause} must end {name} with Error::Stopped, but it gave {other:?}"),
        };
        assert_eq!(self.state(location).await?, old, "{name} must change nothing when {cause} stops it");
        Ok(reason)
    }
}
