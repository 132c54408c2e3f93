use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use lake_catalog::{EraseAfter, Target};
use lake_engine::wall_clock;
use lake_retention::{ClearPolicy, ClearReport, Consent, PolicyView, Preview, SetPolicy, SetReport, SettingsPart};

use super::etag::{Conditions, Tagged, tag};
use super::input::{Confirm, EnvironmentPath, NewPolicy, Window, body_without};
use crate::access::Caller;
use crate::problem::Result;

pub(super) async fn get(caller: &Caller, target: Target) -> Result<Tagged<PolicyView>> {
    let retention = caller.reading(Some(target.environment()))?;
    let tag = tag(&retention, &target, SettingsPart::Policy).await?;
    Ok(Tagged(retention.policy(&target).await?, tag))
}

pub(super) async fn set(
    caller: &Caller,
    target: Target,
    mut conditions: Conditions,
    bytes: &[u8],
) -> Result<Tagged<SetReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    let mut edit = SetPolicy::new(target.clone(), None);
    edit.parts = body_without::<NewPolicy>(bytes, NewPolicy::READ_ONLY)?.checked()?;
    if edit.parts.erase_after == Some(EraseAfter::OFF) && matches!(conditions.consent, Consent::None) {
        conditions.consent = Consent::EndOfErasure;
    }
    conditions.apply(&retention, edit, target, SettingsPart::Policy).await
}

pub(super) async fn clear(caller: &Caller, target: Target, conditions: Conditions) -> Result<Tagged<ClearReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    conditions.apply(&retention, ClearPolicy(target.clone()), target, SettingsPart::Policy).await
}

/// Show the policy in effect
#[utoipa::path(get, path = "/environments/{env}/retention", params(EnvironmentPath), responses(
    (status = OK, body = PolicyView)
))]
pub(super) async fn get_retention(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Tagged<PolicyView>> {
    get(&caller, Target::Environment(path.name()?)).await
}

/// Set the environment's policy
#[utoipa::path(put, path = "/environments/{env}/retention", params(EnvironmentPath, Confirm),
    request_body = NewPolicy, responses((status = OK, body = SetReport))
)]
pub(super) async fn set_retention(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    conditions: Conditions,
    bytes: Bytes,
) -> Result<Tagged<SetReport>> {
    set(&caller, Target::Environment(path.name()?), conditions, &bytes).await
}

/// Clear the environment's policy, so that the defaults apply
#[utoipa::path(delete, path = "/environments/{env}/retention", params(EnvironmentPath, Confirm), responses(
    (status = OK, body = ClearReport)
))]
pub(super) async fn clear_retention(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    conditions: Conditions,
) -> Result<Tagged<ClearReport>> {
    clear(&caller, Target::Environment(path.name()?), conditions).await
}

/// Count what the next sweep would delete under a proposed window
#[utoipa::path(get, path = "/environments/{env}/retention/preview", params(EnvironmentPath, Window), responses(
    (status = OK, body = Preview)
))]
pub(super) async fn preview_retention(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    Query(window): Query<Window>,
) -> Result<Json<Preview>> {
    let name = path.name()?;
    let retention = caller.reading(Some(&name))?;
    Ok(Json(retention.preview(&Target::Environment(name), window.checked()?, wall_clock()).await?))
}
