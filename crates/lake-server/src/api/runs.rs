use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, RawQuery};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use lake_catalog::{DatasetId, EnvName, RunRecord, Target};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{EnvironmentFilter, Paging, body};
use crate::access::Caller;
use crate::problem::{Problem, Result};

#[derive(Serialize, ToSchema)]
pub(super) struct Runs {
    runs: Vec<RunRecord>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

/// What to sweep. With neither key, the sweep covers everything that the token does.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRun {
    environment: Option<String>,
    /// `ENV/NAME`.
    dataset: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct StartedRun {
    /// The run's number.
    id: u64,
}

/// List past and present sweeps, newest first
///
/// If the list is limited to one environment, a sweep of all environments counts only the datasets that it changed or
/// failed on there.
#[utoipa::path(get, path = "/runs", params(EnvironmentFilter, Paging), responses((status = OK, body = Runs)))]
pub(super) async fn list_runs(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Runs>> {
    let (retention, only) = caller.listing_existing(only.environment.as_deref()).await?;
    let mut runs = retention.catalog().runs_before(only.as_ref(), paging.before_id()?, paging.fetch_limit()?).await?;
    let next = paging.truncate(&mut runs, |run| run.id.to_string());
    Ok(Json(Runs { runs, next }))
}

/// Show one sweep
#[utoipa::path(get, path = "/runs/{id}", params(("id" = u64, Path)), responses((status = OK, body = RunRecord)))]
pub(super) async fn get_run(caller: Caller, Path(id): Path<u64>) -> Result<Json<RunRecord>> {
    let (retention, only) = caller.listing(None)?;
    let run = retention.catalog().runs_before(only.as_ref(), id.saturating_add(1), 1).await?.pop();
    let unknown = || Problem::new(StatusCode::NOT_FOUND, format!("there is no run {id}"));
    run.filter(|run| run.id == id).map(Json).ok_or_else(unknown)
}

/// Start a sweep, which continues after the response
#[utoipa::path(post, path = "/runs", request_body = Option<NewRun>, responses((status = ACCEPTED, body = StartedRun)))]
pub(super) async fn start_run(caller: Caller, RawQuery(query): RawQuery, bytes: Bytes) -> Result<impl IntoResponse> {
    // Ignoring `?environment=…` or `?dry_run=true` would delete more than was meant.
    if query.is_some_and(|query| !query.is_empty()) {
        return Err(Problem::bad_request("this route takes no query; name an environment or a dataset in the body"));
    }
    let NewRun { environment, dataset } = body(&bytes)?;
    let environment = environment.as_deref().map(str::parse::<EnvName>).transpose()?;
    let scope = match (environment, dataset.as_deref().map(str::parse::<DatasetId>).transpose()?) {
        (Some(name), Some(id)) if *id.environment() != name => {
            return Err(Problem::bad_request(format!("`{id}` is not in `{name}`")));
        }
        (name, id) => id.map(Target::Dataset).or(name.map(Target::Environment)),
    };
    let id = caller.start_sweep(scope).await?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/api/v1/runs/{id}"))], Json(StartedRun { id })))
}
