use axum::body::Bytes;
use axum::extract::Path;
use lake_catalog::{EnvName, Target};
use lake_retention::{ColdTierReport, SettingsPart};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::etag::{Conditions, Tagged, tag};
use super::input::{Confirm, EnvironmentPath, absolute, body_without};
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
    #[serde(alias = "cold_tier")]
    uri: String,
}

/// Show where data older than the hot days goes
#[utoipa::path(get, path = "/environments/{env}/cold-tier", params(EnvironmentPath), responses(
    (status = OK, body = ColdTier)
))]
pub(super) async fn get_cold_tier(caller: Caller, Path(path): Path<EnvironmentPath>) -> Result<Tagged<ColdTier>> {
    let environment = path.name()?;
    let retention = caller.reading(Some(&environment))?;
    let tag = tag(&retention, &Target::Environment(environment.clone()), SettingsPart::ColdTier).await?;
    let cold_tier = retention.catalog().view().await?.environment(&environment).await?.cold_tier;
    Ok(Tagged(ColdTier { environment, cold_tier }, tag))
}

/// Set the cold tier; needs an admin of all environments
#[utoipa::path(put, path = "/environments/{env}/cold-tier", params(EnvironmentPath, Confirm),
    request_body = NewColdTier, responses((status = OK, body = ColdTierReport))
)]
pub(super) async fn set_cold_tier(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    conditions: Conditions,
    bytes: Bytes,
) -> Result<Tagged<ColdTierReport>> {
    let retention = caller.changing(None)?;
    let NewColdTier { uri } = body_without(&bytes, &["environment", "previous", "changed"])?;
    let edit = retention.cold_tier(path.name()?, Some(absolute(&uri)?)).await?;
    conditions.apply(&retention, edit, Target::Environment(path.name()?), SettingsPart::ColdTier).await
}

/// Clear the cold tier, so that no more data moves; needs an admin of all environments
#[utoipa::path(delete, path = "/environments/{env}/cold-tier", params(EnvironmentPath), responses(
    (status = OK, body = ColdTierReport)
))]
pub(super) async fn clear_cold_tier(
    caller: Caller,
    Path(path): Path<EnvironmentPath>,
    conditions: Conditions,
) -> Result<Tagged<ColdTierReport>> {
    let retention = caller.changing(None)?;
    let edit = retention.cold_tier(path.name()?, None).await?;
    conditions.apply(&retention, edit, Target::Environment(path.name()?), SettingsPart::ColdTier).await
}
