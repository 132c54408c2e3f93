use std::collections::BTreeSet;

use lake_catalog::{
    Change, DatasetId, EnvName, EraseAfter, Policy, PolicyChange, PolicySource, RetentionWindow, Target, View,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::consent::Edit;
use crate::notices::Notice;
use crate::{Result, Retention};

/// The range that the hot days and the cold days must be in.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Bounds {
    /// The fewest days.
    pub min: u32,
    /// The most days.
    pub max: u32,
}

/// The policy in effect for an environment or a dataset.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct PolicyView {
    /// The policy.
    #[serde(flatten)]
    pub policy: Policy,
    /// Whether no policy is set, so that the defaults apply.
    pub is_default: bool,
    /// What may be set.
    pub bounds: Bounds,
    /// Where data older than `hot_days` goes. With none, nothing moves.
    pub cold_tier: Option<String>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    #[schema(value_type = crate::notices::WarningKeys)]
    pub notices: Vec<Notice>,
}

async fn in_effect(view: &mut View, target: &Target) -> Result<PolicyView> {
    let (policy, cold_tier) = (view.policy(target).await?, view.environment(target.environment()).await?.cold_tier);
    let bounds = Bounds { min: RetentionWindow::MIN_DAYS, max: RetentionWindow::MAX_DAYS };
    Ok(PolicyView {
        is_default: policy.source == PolicySource::Default,
        policy,
        bounds,
        cold_tier,
        notices: Vec::new(),
    })
}

/// The datasets within `target` whose expired and deleted rows sweeps erase.
async fn erased(view: &mut View, target: &Target) -> Result<BTreeSet<DatasetId>> {
    let datasets = view.datasets(Some(target)).await?.into_iter();
    Ok(datasets.filter(|dataset| dataset.policy.erase_after_days.is_some()).map(|dataset| dataset.id).collect())
}

/// The policy after a change, and the datasets that erasure reaches now and did not reach `before`.
async fn after_change(
    view: &mut View,
    target: &Target,
    before: &BTreeSet<DatasetId>,
) -> Result<(PolicyView, Vec<DatasetId>)> {
    let reached: Vec<_> = erased(view, target).await?.difference(before).cloned().collect();
    let mut now = in_effect(view, target).await?;
    now.notices.extend(Notice::erasure_starts(&Vec::from_iter(reached.iter().map(DatasetId::to_string))));
    Ok((now, reached))
}

impl Retention {
    /// The policy in effect.
    pub async fn policy(&self, target: &Target) -> Result<PolicyView> {
        in_effect(&mut self.catalog.view().await?, target).await
    }
}

/// Sets an environment's policy or a dataset's override.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetPolicy {
    /// The environment or the dataset.
    pub target: Target,
    /// The hot and cold days. With none, the days in effect stay.
    pub window: Option<RetentionWindow>,
    /// The deadline for erasure. With none, the one in effect stays.
    pub erase_after: Option<EraseAfter>,
    /// Further parts to set, each on its own. `window` and `erase_after` take their place where both are given.
    pub parts: PolicyChange,
}

impl SetPolicy {
    /// Sets the days, if any are given, and leaves erasure as it is.
    pub fn new(target: Target, window: impl Into<Option<RetentionWindow>>) -> Self {
        Self { target, window: window.into(), erase_after: None, parts: PolicyChange::default() }
    }
}

/// What [`SetPolicy`] did.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct SetReport {
    /// The policy now in effect.
    #[serde(flatten)]
    pub now: PolicyView,
    /// The datasets that it applies to.
    pub attached: u64,
    /// The environment's datasets that keep their own override.
    pub overrides: Vec<DatasetId>,
    /// The datasets for which the change has turned erasure on.
    pub newly_erased: Vec<DatasetId>,
}

impl Edit for SetPolicy {
    type Report = SetReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.target.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<SetReport> {
        let before = erased(change, &self.target).await?;
        let mut parts = self.parts.with(self.window, self.erase_after);
        if parts == PolicyChange::default() {
            parts = parts.with(Some(change.policy(&self.target).await?.window), None);
        }
        change.change_policy(&self.target, &parts).await?;
        let (attached, overrides) = reach(change, &self.target).await?;
        let (mut now, newly_erased) = after_change(change, &self.target, &before).await?;
        now.notices.extend(Notice::nothing_expires(&change.datasets(Some(&self.target)).await?));
        Ok(SetReport { now, attached, overrides, newly_erased })
    }
}

/// Clears an environment's policy or a dataset's override. Clearing twice is no error.
#[derive(Clone, Debug)]
pub struct ClearPolicy(pub Target);

/// What [`ClearPolicy`] did.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ClearReport {
    /// Whether there was anything to clear.
    pub cleared: bool,
    /// The datasets that it had applied to.
    pub detached: u64,
    /// The environment's datasets that keep their own override.
    pub overrides: Vec<DatasetId>,
    /// The datasets for which the change has turned erasure on.
    pub newly_erased: Vec<DatasetId>,
    /// The policy now in effect.
    #[serde(flatten)]
    pub now: PolicyView,
}

impl Edit for ClearPolicy {
    type Report = ClearReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.0.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<ClearReport> {
        let before = erased(change, &self.0).await?;
        let cleared = change.set_policy(&self.0, None).await?;
        let (reached, overrides) = reach(change, &self.0).await?;
        let (now, newly_erased) = after_change(change, &self.0, &before).await?;
        Ok(ClearReport { cleared, detached: if cleared { reached } else { 0 }, overrides, newly_erased, now })
    }
}

/// How many datasets the target's own policy governs, and which ones it does not.
async fn reach(view: &mut View, target: &Target) -> Result<(u64, Vec<DatasetId>)> {
    if let Target::Dataset(_) = target {
        return Ok((1, Vec::new()));
    }
    let (overridden, attached): (Vec<_>, Vec<_>) = view
        .datasets(Some(target))
        .await?
        .into_iter()
        .partition(|dataset| dataset.policy.source == PolicySource::Dataset);
    Ok((attached.len() as u64, overridden.into_iter().map(|dataset| dataset.id).collect()))
}
