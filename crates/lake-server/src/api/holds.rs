use axum::Json;
use axum::body::Bytes;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use lake_catalog::{Hold, Target};
use lake_engine::wall_clock;
use lake_retention::{ReleaseFilteredHold, ReleaseHold};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::input::Confirm;
use super::input::{EnvironmentFilter, Paging, body_without};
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

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewHold {
    /// `ENV` or `ENV/NAME`.
    scope: String,
    /// Why the hold is placed.
    reason: String,
    /// A filter. With one, the hold keeps only the rows that match.
    #[serde(rename = "where")]
    filter: Option<String>,
}

/// Place a hold, and wait for the sweeps that are working on its scope
#[utoipa::path(post, path = "/holds", request_body = NewHold, responses(
    (status = OK, body = Object, description = "What `lake hold add --json` prints")
))]
pub(super) async fn add_hold(caller: Caller, bytes: Bytes) -> Result<Response> {
    let NewHold { scope, reason, filter } = body_without(&bytes, &["by", "at", "id"])?;
    let target: Target = scope.parse()?;
    let retention = caller.changing(Some(target.environment()))?;
    Ok(match filter {
        Some(filter) => Json(retention.add_filtered_hold(&target, &filter, &reason).await?).into_response(),
        None => Json(retention.add_hold(&target, &reason).await?).into_response(),
    })
}

/// Unknown parameters are refused, because a misspelt `id` would release the whole hold.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichHold {
    /// `ENV` or `ENV/NAME`.
    scope: String,
    /// The id of a hold with a filter. Without it, the scope's whole hold is released, and no other.
    id: Option<u64>,
    /// Agrees to the deletion of whatever rows have come due under the hold.
    confirm: Option<bool>,
    /// The `answer` of a 409. It agrees only to what that problem showed.
    answer: Option<String>,
}

/// Release a hold
#[utoipa::path(delete, path = "/holds", params(WhichHold), responses(
    (status = OK, body = Object, description = "What `lake hold release --json` prints")
))]
pub(super) async fn release_hold(caller: Caller, Query(which): Query<WhichHold>) -> Result<Response> {
    let WhichHold { scope, id, confirm, answer } = which;
    let (target, consent) = (scope.parse::<Target>()?, Confirm { confirm, answer }.agreement().consent());
    let retention = caller.changing(Some(target.environment()))?;
    Ok(match id {
        Some(id) => {
            Json(retention.apply(&ReleaseFilteredHold(target, id), &consent, wall_clock()).await?).into_response()
        }
        None => {
            let released = retention.apply(&ReleaseHold(target.clone()), &consent, wall_clock()).await?;
            Json(retention.remove_hold_tags(&target, released).await?).into_response()
        }
    })
}
