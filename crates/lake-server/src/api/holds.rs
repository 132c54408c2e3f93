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

/// A scope can have one whole hold, and many with a filter.
fn cursor(hold: &Hold) -> String {
    hold.id.map_or_else(|| hold.scope.clone(), |id| format!("{} {id:020}", hold.scope))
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
    let mut all = retention.catalog().view().await?.holds(only.as_ref()).await?;
    all.sort_by_cached_key(cursor);
    let mut holds = all.into_iter().filter(|hold| cursor(hold).as_str() > after).take(count).collect();
    let next = paging.truncate(&mut holds, cursor);
    Ok(Json(Holds { holds, next }))
}
