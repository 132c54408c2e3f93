use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use lake_catalog::{EnvName, Totals};
use lake_engine::wall_clock;
use lake_retention::Ages;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{EnvironmentPath, Paging, body};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct Environments {
    environments: Vec<Totals>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewEnvironment {
    name: String,
    /// Whether it refuses policy changes.
    #[serde(default)]
    system: bool,
}

/// List the environments, in order of name
#[utoipa::path(get, path = "/environments", params(Paging), responses((status = OK, body = Environments)))]
pub(super) async fn list_environments(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<Environments>> {
    let (retention, only) = caller.listing(None)?;
    let (after, count) = (paging.after_name()?, paging.fetch_limit()? as usize);
    let all = retention.catalog().view().await?.totals(only.as_ref()).await?.into_iter();
    let mut environments = all.filter(|totals| totals.environment.name.as_str() > after).take(count).collect();
    let next = paging.truncate(&mut environments, |totals| totals.environment.name.to_string());
    Ok(Json(Environments { environments, next }))
}

/// Create an environment; needs an admin of all environments
#[utoipa::path(post, path = "/environments", request_body = NewEnvironment, responses(
    (status = CREATED, body = Totals),
    (status = OK, body = Totals, description = "The environment already exists")
))]
pub(super) async fn create_environment(caller: Caller, bytes: Bytes) -> Result<(StatusCode, Json<Totals>)> {
    let retention = caller.changing(None)?;
    let NewEnvironment { name, system } = body(&bytes)?;
    let name = name.parse()?;
    let status = if retention.create_environment(&name, system).await? { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, totals(&caller, &name).await?))
}

/// Show an environment's settings, its size and the results of its sweeps
#[utoipa::path(get, path = "/environments/{env}", params(EnvironmentPath), responses((status = OK, body = Totals)))]
pub(super) async fn get_environment(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Json<Totals>> {
    totals(&caller, &path.name()?).await
}

async fn totals(caller: &Caller, name: &EnvName) -> Result<Json<Totals>> {
    Ok(Json(caller.reading(Some(name))?.catalog().view().await?.totals_of(name).await?))
}

/// Show an environment's data by age
#[utoipa::path(get, path = "/environments/{env}/ages", params(EnvironmentPath), responses((status = OK, body = Ages)))]
pub(super) async fn get_ages(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Json<Ages>> {
    let name = path.name()?;
    Ok(Json(caller.reading(Some(&name))?.ages(&name, wall_clock()).await?))
}
