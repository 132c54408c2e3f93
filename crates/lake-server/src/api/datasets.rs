use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use lake_catalog::{Dataset, DatasetOrder, DatasetQuery, DatasetState, DaySize, Target};
use lake_engine::wall_clock;
use lake_retention::{ClearReport, Explanation, PolicyView, SetReport};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::etag::{Conditions, Tagged};
use super::input::{Confirm, DatasetPath, EnvironmentPath, NewPolicy, Paging};
use super::retention;
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct Datasets {
    datasets: Vec<Dataset>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Only the datasets whose last sweep failed.
    failing: Option<bool>,
    /// Only those whose name contains this, in any case.
    search: Option<String>,
    /// Only those in this state.
    #[param(inline)]
    state: Option<DatasetState>,
    /// Their order. Numbers are sorted with the largest first.
    #[param(inline)]
    sort: Option<DatasetOrder>,
}

/// List an environment's datasets, by default in order of name
#[utoipa::path(get, path = "/environments/{env}/datasets", params(EnvironmentPath, Filter, Paging), responses(
    (status = OK, body = Datasets)
))]
pub(super) async fn list_datasets(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Datasets>> {
    let (name, failing) = (path.name()?, filter.failing == Some(true));
    let retention = caller.reading(Some(&name))?;
    if filter.search.is_some() || filter.state.is_some() || filter.sort.is_some() {
        let query = DatasetQuery {
            search: filter.search.unwrap_or_default(),
            state: filter.state.or(failing.then_some(DatasetState::Failing)),
            order: filter.sort.unwrap_or_default(),
            offset: paging.offset()?,
            limit: paging.fetch_limit()? - 1,
        };
        let list = retention.list_datasets(&name, &query, wall_clock()).await?;
        let next = list.has_more.then(|| query.offset.saturating_add(query.limit).to_string());
        return Ok(Json(Datasets { datasets: list.datasets.into_iter().map(|listed| listed.dataset).collect(), next }));
    }
    let mut view = retention.catalog().view().await?;
    let mut datasets = view.datasets_after(&name, paging.after_name()?, failing, paging.fetch_limit()?).await?;
    let next = paging.truncate(&mut datasets, |dataset| dataset.id.name().to_owned());
    Ok(Json(Datasets { datasets, next }))
}

/// Show a dataset's settings
#[utoipa::path(get, path = "/environments/{env}/datasets/{name}", params(DatasetPath), responses(
    (status = OK, body = Dataset)
))]
pub(super) async fn get_dataset(caller: Caller, Path(path): Path<DatasetPath>) -> Result<Json<Dataset>> {
    let id = path.id()?;
    Ok(Json(caller.reading(Some(id.environment()))?.catalog().view().await?.dataset(&id).await?))
}

/// Say what the next sweep will do to a dataset, and why each old version is still kept
#[utoipa::path(get, path = "/environments/{env}/datasets/{name}/explain", params(DatasetPath), responses(
    (status = OK, body = Explanation)
))]
pub(super) async fn explain_dataset(caller: Caller, Path(path): Path<DatasetPath>) -> Result<Json<Explanation>> {
    let id = path.id()?;
    Ok(Json(caller.reading(Some(id.environment()))?.explain(&id, wall_clock(), caller.grace()).await?))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Sizes {
    /// Oldest first. A day on which the table did not change may have none.
    sizes: Vec<DaySize>,
}

/// Show a dataset's size on each day, by kind of byte
#[utoipa::path(get, path = "/environments/{env}/datasets/{name}/sizes", params(DatasetPath), responses(
    (status = OK, body = Sizes)
))]
pub(super) async fn get_sizes(caller: Caller, Path(path): Path<DatasetPath>) -> Result<Json<Sizes>> {
    let id = path.id()?;
    Ok(Json(Sizes { sizes: caller.reading(Some(id.environment()))?.catalog().view().await?.size_history(&id).await? }))
}

/// Show the policy in effect for a dataset
#[utoipa::path(get, path = "/environments/{env}/datasets/{name}/retention", params(DatasetPath), responses(
    (status = OK, body = PolicyView)
))]
pub(super) async fn get_override(caller: Caller, Path(path): Path<DatasetPath>) -> Result<Tagged<PolicyView>> {
    retention::get(&caller, Target::Dataset(path.id()?)).await
}

/// Set a dataset's override
#[utoipa::path(put, path = "/environments/{env}/datasets/{name}/retention", params(DatasetPath, Confirm),
    request_body = NewPolicy, responses((status = OK, body = SetReport))
)]
pub(super) async fn set_override(
    caller: Caller,
    Path(path): Path<DatasetPath>,
    conditions: Conditions,
    bytes: Bytes,
) -> Result<Tagged<SetReport>> {
    retention::set(&caller, Target::Dataset(path.id()?), conditions, &bytes).await
}

/// Clear a dataset's override, so that its environment's policy applies
#[utoipa::path(delete, path = "/environments/{env}/datasets/{name}/retention", params(DatasetPath, Confirm), responses(
    (status = OK, body = ClearReport)
))]
pub(super) async fn clear_override(
    caller: Caller,
    Path(path): Path<DatasetPath>,
    conditions: Conditions,
) -> Result<Tagged<ClearReport>> {
    retention::clear(&caller, Target::Dataset(path.id()?), conditions).await
}
