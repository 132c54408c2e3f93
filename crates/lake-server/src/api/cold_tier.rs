use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use lake_catalog::EnvName;
use lake_engine::wall_clock;
use lake_retention::{ColdTierReport, Consent};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Confirm, EnvironmentPath, absolute, body};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct ColdTier {
    environment: EnvName,
    /// The tier's URI. If it is null, nothing moves.
    cold_tier: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewColdTier {
    /// A directory on the server, or `s3://BUCKET/PATH`.
    uri: String,
}

/// Show where data older than the hot days goes
#[utoipa::path(get, path = "/environments/{env}/cold-tier", params(EnvironmentPath), responses(
    (status = OK, body = ColdTier)
))]
pub(super) async fn get_cold_tier(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Json<ColdTier>> {
    let environment = path.name()?;
    let cold_tier =
        caller.reading(Some(&environment))?.catalog().view().await?.environment(&environment).await?.cold_tier;
    Ok(Json(ColdTier { environment, cold_tier }))
}

/// Set the cold tier; needs an admin of all environments
#[utoipa::path(put, path = "/environments/{env}/cold-tier", params(EnvironmentPath, Confirm),
    request_body = NewColdTier, responses((status = OK, body = ColdTierReport))
)]
pub(super) async fn set_cold_tier(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    Query(confirm): Query<Confirm>,
    bytes: Bytes,
) -> Result<Json<ColdTierReport>> {
    let retention = caller.changing(None)?;
    let edit = retention.cold_tier(path.name()?, Some(absolute(&body::<NewColdTier>(&bytes)?.uri)?)).await?;
    Ok(Json(retention.apply(&edit, &confirm.consent(), wall_clock()).await?))
}

/// Clear the cold tier, so that no more data moves; needs an admin of all environments
#[utoipa::path(delete, path = "/environments/{env}/cold-tier", params(EnvironmentPath), responses(
    (status = OK, body = ColdTierReport)
))]
pub(super) async fn clear_cold_tier(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    _: Query<Confirm>,
) -> Result<Json<ColdTierReport>> {
    let retention = caller.changing(None)?;
    let edit = retention.cold_tier(path.name()?, None).await?;
    Ok(Json(retention.apply(&edit, &Consent::None, wall_clock()).await?))
}
