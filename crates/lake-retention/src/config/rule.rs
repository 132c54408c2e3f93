//! Adds, lists and removes rules.

use lake_catalog::{Change, EnvName, Rule, Target};
use serde::Serialize;
use utoipa::ToSchema;

use super::consent::Edit;
use super::filters::{CheckedFilter, Unaffected};
use crate::notices::Notice;
use crate::{Result, Retention};

/// Adds a rule, in place of any of its scope that has its name. Made by [`Retention::rule`].
#[derive(Clone, Debug)]
pub struct AddRule {
    target: Target,
    rule: Rule,
    checked: CheckedFilter,
}

/// Removes one of the target's own rules, by its name.
#[derive(Clone, Debug)]
pub struct RemoveRule(pub Target, pub String);

/// What [`AddRule`] or [`RemoveRule`] did.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct RuleReport {
    /// The rule that was added or removed.
    pub rule: Rule,
    /// False if it was there already.
    pub changed: bool,
    /// The rules that the target has now, inherited ones first.
    pub rules: Vec<Rule>,
    /// The datasets of the environment to which an added rule does not apply.
    pub does_not_apply_to: Vec<Unaffected>,
    /// What the operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    #[schema(value_type = crate::notices::WarningKeys)]
    pub notices: Vec<Notice>,
}

impl Retention {
    /// Checks a rule, and its filter against the target's tables.
    pub async fn rule(&self, target: Target, name: &str, filter: &str, keep_days: i64) -> Result<AddRule> {
        let rule = Rule::new(&target, name, filter, keep_days)?;
        self.catalog.view().await?.environment(target.environment()).await?.ensure_changeable()?;
        Ok(AddRule { checked: self.check_filter(&target, filter, false).await?, target, rule })
    }

    /// A dataset's rules with those that it inherits, an environment's with those of its datasets, or all.
    pub async fn rules(&self, scope: Option<&Target>) -> Result<Vec<Rule>> {
        let (mut view, mut rules) = (self.catalog.view().await?, Vec::new());
        let datasets = view.datasets(scope).await?;
        for environment in view.environments().await? {
            if scope.is_none_or(|scope| *scope.environment() == environment.name) {
                let own = datasets.iter().filter(|dataset| *dataset.id.environment() == environment.name);
                rules.extend(
                    environment.filters.rules.iter().chain(own.flat_map(|one| &one.own_filters.rules)).cloned(),
                );
            }
        }
        Ok(rules)
    }
}

async fn report(
    change: &mut Change,
    target: &Target,
    rule: Rule,
    changed: bool,
    checked: CheckedFilter,
) -> Result<RuleReport> {
    let CheckedFilter { unaffected, mut notices, .. } = checked;
    let rules = match target {
        Target::Environment(_) => change.filters(target).await?.rules.clone(),
        Target::Dataset(id) => {
            let dataset = change.dataset(id).await?;
            notices.extend(Notice::rules_need_a_time_column(&dataset));
            dataset.rules().cloned().collect()
        }
    };
    Ok(RuleReport { rule, changed, rules, does_not_apply_to: unaffected, notices })
}

impl Edit for AddRule {
    type Report = RuleReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.target.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<RuleReport> {
        self.checked.note_columns(change, &self.target).await?;
        let changed = change.add_rule(&self.rule).await?;
        report(change, &self.target, self.rule.clone(), changed, self.checked.clone()).await
    }
}

impl Edit for RemoveRule {
    type Report = RuleReport;

    fn environments(&self) -> Vec<&EnvName> {
        vec![self.0.environment()]
    }

    async fn write(&self, change: &mut Change) -> Result<RuleReport> {
        let rule = change.remove_rule(&self.0, &self.1).await?;
        report(change, &self.0, rule, true, CheckedFilter::default()).await
    }
}
