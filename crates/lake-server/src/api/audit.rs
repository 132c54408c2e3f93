use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use lake_catalog::AuditRecord;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::input::{EnvironmentFilter, Paging};
use crate::access::Caller;
use crate::problem::Result;
use crate::record_query::{CsvQuery, RecordQuery, audit_csv, audit_records};

#[derive(Serialize, ToSchema)]
pub(super) struct AuditLog {
    records: Vec<AuditRecord>,
    /// Pass it as `after` to get the next page. It is null on the last page.
    next: Option<String>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(super) struct Kind {
    /// Only this action; or those that start with `environment`, `dataset`, `erasure` or `token`; or those of a `purge`, a
    /// `forget` or an `undo`.
    kind: String,
}

/// List who changed what, newest first
#[utoipa::path(get, path = "/audit", params(EnvironmentFilter, RecordQuery, Kind, CsvQuery, Paging), responses(
    (status = OK, body = AuditLog)
))]
pub(super) async fn list_audit(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    (Query(query), Query(Kind { kind }), Query(form)): (Query<RecordQuery>, Query<Kind>, Query<CsvQuery>),
    Query(paging): Query<Paging>,
) -> Result<Response> {
    let (retention, only) = caller.listing(only.environment.as_deref())?;
    let mut filter = query.checked(&caller, only.as_ref()).await?;
    if form.is_csv()? {
        return audit_csv(&retention, filter, &kind).await;
    }
    (filter.before, filter.limit) = (Some(paging.before_id()?), Some(paging.fetch_limit()?));
    let mut records = audit_records(&retention, &filter, &kind).await?;
    let next = paging.truncate(&mut records, |record| record.id.to_string());
    Ok(Json(AuditLog { records, next }).into_response())
}
