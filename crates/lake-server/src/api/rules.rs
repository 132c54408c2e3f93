use axum::body::Bytes;
use axum::extract::Path;
use lake_catalog::{Rule, Target};
use lake_retention::{RemoveRule, RuleReport, SettingsPart};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::etag::{Conditions, Tagged, tag};
use super::input::{Confirm, DatasetPath, EnvironmentPath, body_without};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct RuleList {
    rules: Vec<Rule>,
}

/// A rule.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRule {
    /// The filter that chooses its rows.
    #[serde(rename = "where")]
    filter: String,
    /// How long they live, from 1 to 3650.
    keep_days: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RulePath {
    /// The rule's name.
    rule: String,
}

async fn list(caller: &Caller, target: Target) -> Result<Tagged<RuleList>> {
    let retention = caller.reading(Some(target.environment()))?;
    let tag = tag(&retention, &target, SettingsPart::Rules).await?;
    Ok(Tagged(RuleList { rules: retention.rules(Some(&target)).await? }, tag))
}

async fn set(
    caller: &Caller,
    target: Target,
    name: &str,
    conditions: Conditions,
    bytes: &[u8],
) -> Result<Tagged<RuleReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    let NewRule { filter, keep_days } = body_without(bytes, &["name", "scope", "is_optional"])?;
    let edit = retention.rule(target.clone(), name, &filter, keep_days).await?;
    conditions.apply(&retention, edit, target, SettingsPart::Rules).await
}

async fn remove(caller: &Caller, target: Target, name: String, conditions: Conditions) -> Result<Tagged<RuleReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    conditions.apply(&retention, RemoveRule(target.clone(), name), target, SettingsPart::Rules).await
}

/// List the rules of an environment and of its datasets
#[utoipa::path(get, path = "/environments/{env}/rules", params(EnvironmentPath), responses((status = OK, body = RuleList)))]
pub(super) async fn list_rules(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Tagged<RuleList>> {
    list(&caller, Target::Environment(path.name()?)).await
}

/// Add a rule to an environment, or replace the one of that name
#[utoipa::path(put, path = "/environments/{env}/rules/{rule}", params(EnvironmentPath, RulePath, Confirm),
    request_body = NewRule, responses((status = OK, body = RuleReport))
)]
pub(super) async fn set_rule(
    caller: Caller,
    (Path(path), Path(RulePath { rule })): (Path<EnvironmentPath>, Path<RulePath>),
    conditions: Conditions,
    bytes: Bytes,
) -> Result<Tagged<RuleReport>> {
    set(&caller, Target::Environment(path.name()?), &rule, conditions, &bytes).await
}

/// Remove a rule of an environment
#[utoipa::path(delete, path = "/environments/{env}/rules/{rule}", params(EnvironmentPath, RulePath, Confirm), responses(
    (status = OK, body = RuleReport)
))]
pub(super) async fn remove_rule(
    caller: Caller,
    (Path(path), Path(RulePath { rule })): (Path<EnvironmentPath>, Path<RulePath>),
    conditions: Conditions,
) -> Result<Tagged<RuleReport>> {
    remove(&caller, Target::Environment(path.name()?), rule, conditions).await
}

/// List a dataset's rules, with those of its environment
#[utoipa::path(get, path = "/environments/{env}/datasets/{name}/rules", params(DatasetPath), responses(
    (status = OK, body = RuleList)
))]
pub(super) async fn list_dataset_rules(caller: Caller, Path(path): Path<DatasetPath>) -> Result<Tagged<RuleList>> {
    list(&caller, Target::Dataset(path.id()?)).await
}

/// Add a rule to a dataset, or replace the one of that name
#[utoipa::path(put, path = "/environments/{env}/datasets/{name}/rules/{rule}", params(DatasetPath, RulePath, Confirm),
    request_body = NewRule, responses((status = OK, body = RuleReport))
)]
pub(super) async fn set_dataset_rule(
    caller: Caller,
    (Path(path), Path(RulePath { rule })): (Path<DatasetPath>, Path<RulePath>),
    conditions: Conditions,
    bytes: Bytes,
) -> Result<Tagged<RuleReport>> {
    set(&caller, Target::Dataset(path.id()?), &rule, conditions, &bytes).await
}

/// Remove a rule of a dataset
#[utoipa::path(delete, path = "/environments/{env}/datasets/{name}/rules/{rule}", params(DatasetPath, RulePath, Confirm),
    responses((status = OK, body = RuleReport))
)]
pub(super) async fn remove_dataset_rule(
    caller: Caller,
    (Path(path), Path(RulePath { rule })): (Path<DatasetPath>, Path<RulePath>),
    conditions: Conditions,
) -> Result<Tagged<RuleReport>> {
    remove(&caller, Target::Dataset(path.id()?), rule, conditions).await
}
