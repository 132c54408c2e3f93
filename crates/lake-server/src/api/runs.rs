use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, RawQuery};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lake_catalog::{DatasetId, EnvName, OutcomePage, RunRecord, Target};
use lake_retention::{Question, UndoReport};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Confirm, DatasetPath, EnvironmentFilter, Paging, body};
use crate::access::Caller;
use crate::agreement::{Agreement, Step};
use crate::problem::{Problem, Result};
use crate::record_query::{CsvQuery, RecordQuery, run_of, runs_csv};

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
#[utoipa::path(get, path = "/runs", params(EnvironmentFilter, RecordQuery, CsvQuery, Paging), responses((status = OK, body = Runs)))]
pub(super) async fn list_runs(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    (Query(query), Query(form)): (Query<RecordQuery>, Query<CsvQuery>),
    Query(paging): Query<Paging>,
) -> Result<Response> {
    let (retention, only) = caller.listing_existing(only.environment.as_deref()).await?;
    let mut filter = query.checked(&caller, only.as_ref()).await?;
    if form.is_csv()? {
        return runs_csv(&retention, filter, None).await;
    }
    (filter.before, filter.limit) = (Some(paging.before_id()?), Some(paging.fetch_limit()?));
    let mut runs = retention.catalog().runs_matching(&filter).await?;
    let next = paging.truncate(&mut runs, |run| run.id.to_string());
    Ok(Json(Runs { runs, next }).into_response())
}

#[derive(Serialize, ToSchema)]
pub(super) struct Run {
    #[serde(flatten)]
    record: RunRecord,
    /// Up to 1,000 of the datasets that it found on hold.
    held_datasets: Vec<String>,
    /// Up to 1,000 of those that it left to another run.
    skipped_datasets: Vec<String>,
}

/// Show one sweep
#[utoipa::path(get, path = "/runs/{id}", params(("id" = u64, Path)), responses((status = OK, body = Run)))]
pub(super) async fn get_run(caller: Caller, Path(id): Path<u64>) -> Result<Json<Run>> {
    let (retention, only) = caller.listing(None)?;
    let (record, omissions) = run_of(&retention, id, only.as_ref(), OutcomePage::All).await?;
    Ok(Json(Run { record, held_datasets: omissions.held, skipped_datasets: omissions.skipped }))
}

fn started(step: Step<Box<Question>, u64>) -> Result<Response> {
    match step {
        Step::Ask(question, _) => Err(Problem::asking("this deletes the rows that the brake has kept", question)),
        Step::Done(id) => {
            Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/api/v1/runs/{id}"))], Json(StartedRun { id }))
                .into_response())
        }
    }
}

/// Release a dataset's brake, by starting a sweep of it that deletes all its due rows
#[utoipa::path(delete, path = "/environments/{env}/datasets/{name}/brake", params(DatasetPath, Confirm), responses(
    (status = ACCEPTED, body = StartedRun)
))]
pub(super) async fn release_brake(
    caller: Caller,
    Path(path): Path<DatasetPath>,
    Query(confirm): Query<Confirm>,
) -> Result<Response> {
    started(caller.sweep(Some(Target::Dataset(path.id()?)), true, &confirm.agreement()).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewUndo {
    /// A sweep's number. By default, the last run that expired any of the dataset's rows.
    run: Option<u64>,
}

/// Put back the rows that a run expired from a dataset
#[utoipa::path(post, path = "/environments/{env}/datasets/{name}/undo", params(DatasetPath, Confirm),
    request_body = Option<NewUndo>, responses((status = OK, body = Object, description = "What `lake undo --json` prints"))
)]
pub(super) async fn undo_run(
    caller: Caller,
    Path(path): Path<DatasetPath>,
    Query(confirm): Query<Confirm>,
    bytes: Bytes,
) -> Result<Json<UndoReport>> {
    let run = body::<NewUndo>(&bytes)?.run.map(|run| run.to_string());
    match caller.undo(&path.id()?, run.as_deref(), &confirm.agreement()).await? {
        Step::Ask(plan, answer) => Err(Problem::showing("an undo needs confirmation", plan, answer)),
        Step::Done(report) => Ok(Json(report)),
    }
}

/// Start a sweep, which continues after the response
#[utoipa::path(post, path = "/runs", request_body = Option<NewRun>, responses((status = ACCEPTED, body = StartedRun)))]
pub(super) async fn start_run(caller: Caller, RawQuery(query): RawQuery, bytes: Bytes) -> Result<Response> {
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
    started(caller.sweep(scope, false, &Agreement::Anything).await?)
}
