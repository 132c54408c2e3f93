use axum::Json;
use axum::extract::Query;
use lake_catalog::Hold;
use serde::Serialize;
use utoipa::ToSchema;

use super::input::{EnvironmentFilter, Paging};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct Holds {
    holds: Vec<Hold>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

/// List the holds, in order of scope
#[utoipa::path(get, path = "/holds", params(EnvironmentFilter, Paging), responses((status = OK, body = Holds)))]
pub(super) async fn list_holds(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Holds>> {
    let (retention, only) = caller.listing_existing(only.environment.as_deref()).await?;
    let (after, count) = (paging.after_name()?, paging.fetch_limit()? as usize);
    let all = retention.catalog().view().await?.holds(only.as_ref()).await?.into_iter();
    let mut holds = all.filter(|hold| hold.scope.as_str() > after).take(count).collect();
    let next = paging.truncate(&mut holds, |hold| hold.scope.clone());
    Ok(Json(Holds { holds, next }))
}
