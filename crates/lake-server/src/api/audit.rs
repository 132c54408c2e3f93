use axum::Json;
use axum::extract::Query;
use lake_catalog::AuditRecord;
use serde::Serialize;
use utoipa::ToSchema;

use super::input::{EnvironmentFilter, Paging};
use crate::access::Caller;
use crate::problem::Result;

#[derive(Serialize, ToSchema)]
pub(super) struct AuditLog {
    records: Vec<AuditRecord>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

/// List who changed what, newest first
#[utoipa::path(get, path = "/audit", params(EnvironmentFilter, Paging), responses((status = OK, body = AuditLog)))]
pub(super) async fn list_audit(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<AuditLog>> {
    let (retention, only) = caller.listing(only.environment.as_deref())?;
    let mut view = retention.catalog().view().await?;
    let mut records = view.audit_log_before(only.as_ref(), paging.before_id()?, paging.fetch_limit()?).await?;
    let next = paging.truncate(&mut records, |record| record.id.to_string());
    Ok(Json(AuditLog { records, next }))
}
