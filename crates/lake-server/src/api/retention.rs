use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use lake_catalog::Target;
use lake_engine::wall_clock;
use lake_retention::{ClearPolicy, ClearReport, PolicyView, Preview, SetPolicy, SetReport};

use super::input::{Confirm, EnvironmentPath, NewPolicy, Window, body};
use crate::access::Caller;
use crate::problem::Result;

pub(super) async fn get(caller: &Caller, target: Target) -> Result<Json<PolicyView>> {
    Ok(Json(caller.reading(Some(target.environment()))?.policy(&target).await?))
}

pub(super) async fn set(caller: &Caller, target: Target, confirm: &Confirm, bytes: &[u8]) -> Result<Json<SetReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    let mut edit = SetPolicy::new(target, None);
    edit.parts = body::<NewPolicy>(bytes)?.checked()?;
    Ok(Json(retention.apply(&edit, &confirm.consent(), wall_clock()).await?))
}

pub(super) async fn clear(caller: &Caller, target: Target, confirm: &Confirm) -> Result<Json<ClearReport>> {
    let retention = caller.changing(Some(target.environment()))?;
    Ok(Json(retention.apply(&ClearPolicy(target), &confirm.consent(), wall_clock()).await?))
}

/// Show the policy in effect
#[utoipa::path(get, path = "/environments/{env}/retention", params(EnvironmentPath), responses(
    (status = OK, body = PolicyView)
))]
pub(super) async fn get_retention(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Json<PolicyView>> {
    get(&caller, Target::Environment(path.name()?)).await
}

/// Set the environment's policy
#[utoipa::path(put, path = "/environments/{env}/retention", params(EnvironmentPath, Confirm),
    request_body = NewPolicy, responses((status = OK, body = SetReport))
)]
pub(super) async fn set_retention(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    Query(confirm): Query<Confirm>,
    bytes: Bytes,
) -> Result<Json<SetReport>> {
    set(&caller, Target::Environment(path.name()?), &confirm, &bytes).await
}

/// Clear the environment's policy, so that the defaults apply
#[utoipa::path(delete, path = "/environments/{env}/retention", params(EnvironmentPath, Confirm), responses(
    (status = OK, body = ClearReport)
))]
pub(super) async fn clear_retention(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    Query(confirm): Query<Confirm>,
) -> Result<Json<ClearReport>> {
    clear(&caller, Target::Environment(path.name()?), &confirm).await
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
