use axum::Json;
use axum::extract::{Path, Query};
use lake_catalog::{ErasureKind, ErasureState, Filter};
use lake_retention::Receipt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::input::{EnvironmentFilter, Paging};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct Erasures {
    erasures: Vec<Receipt>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ErasureFilter {
    /// Only those that this opened.
    #[param(inline)]
    kind: Option<ErasureKind>,
    /// Only those in this state.
    #[param(inline)]
    state: Option<ErasureState>,
}

/// List the erasure requests, newest first
#[utoipa::path(get, path = "/erasures", params(EnvironmentFilter, ErasureFilter, Paging), responses(
    (status = OK, body = Erasures)
))]
pub(super) async fn list_erasures(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    Query(ErasureFilter { kind, state }): Query<ErasureFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Erasures>> {
    let (retention, only) = caller.listing(only.environment.as_deref())?;
    let mut filter = Filter::default();
    (filter.environment, filter.before, filter.limit) = (only, Some(paging.before_id()?), Some(paging.fetch_limit()?));
    let mut erasures = retention.erasures(&filter, kind, state).await?;
    let next = paging.truncate(&mut erasures, |receipt| receipt.record.id.to_string());
    Ok(Json(Erasures { erasures, next }))
}

/// Show the receipt of one erasure request
#[utoipa::path(get, path = "/erasures/{id}", params(("id" = u64, Path)), responses((status = OK, body = Receipt)))]
pub(super) async fn get_erasure(caller: Caller, Path(id): Path<u64>) -> Result<Json<Receipt>> {
    let (retention, only) = caller.listing(None)?;
    Ok(Json(retention.erasure(id, only.as_ref()).await?))
}
