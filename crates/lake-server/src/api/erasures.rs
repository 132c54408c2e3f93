use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use lake_catalog::{ErasureKind, ErasureState};
use lake_retention::{ForgetReport, ForgetRequest, Receipt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::input::{Confirm, EnvironmentFilter, Paging, body};
use crate::access::Caller;
use crate::agreement::Step;
use crate::problem::{Problem, Result};
use crate::record_query::RecordQuery;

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
#[utoipa::path(get, path = "/erasures", params(EnvironmentFilter, RecordQuery, ErasureFilter, Paging), responses(
    (status = OK, body = Erasures)
))]
pub(super) async fn list_erasures(
    caller: Caller,
    Query(only): Query<EnvironmentFilter>,
    Query(ErasureFilter { kind, state }): Query<ErasureFilter>,
    Query(query): Query<RecordQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Erasures>> {
    let (retention, only) = caller.listing(only.environment.as_deref())?;
    let mut filter = query.checked(&caller, only.as_ref()).await?;
    (filter.before, filter.limit) = (Some(paging.before_id()?), Some(paging.fetch_limit()?));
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

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewErasure {
    /// `ENV` or `ENV/NAME`.
    scope: String,
    /// The column that has the values, or its path if it is nested.
    column: Option<String>,
    /// Further columns. With neither, the policy file's `subject_columns` are searched.
    #[serde(default)]
    columns: Vec<String>,
    /// Text, integers or UUIDs.
    #[schema(value_type = Vec<String>)]
    values: Value,
    /// The days until the deadline. The default is 30.
    within_days: Option<u32>,
    /// Your own name for the request, which is kept for good.
    reference: Option<String>,
}

/// Not left to serde, whose error would quote a value.
fn texts(values: Value) -> Option<Vec<String>> {
    let text = |value: &Value| {
        value.as_str().map(str::to_owned).or((value.is_i64() || value.is_u64()).then(|| value.to_string()))
    };
    values.as_array()?.iter().map(text).collect()
}

/// Delete the rows that have some values in a column, and open a request to erase them from every file
#[utoipa::path(post, path = "/erasures", params(Confirm), request_body = NewErasure, responses(
    (status = CREATED, body = Object, description = "What `lake forget --json` prints")
))]
pub(super) async fn open_erasure(
    caller: Caller,
    Query(confirm): Query<Confirm>,
    bytes: Bytes,
) -> Result<(StatusCode, Json<ForgetReport>)> {
    let NewErasure { scope, column, columns, values, within_days, reference } = body(&bytes)?;
    let values = texts(values).ok_or_else(|| Problem::bad_request("`values` must be a list of strings or integers"))?;
    let mut request = ForgetRequest::new(scope.parse()?, column.into_iter().chain(columns), values);
    request.within = within_days.map_or(request.within, |days| Duration::from_secs(u64::from(days) * 86_400));
    request.reference = reference;
    match caller.forget(request, &confirm.agreement()).await? {
        Step::Ask(plan, answer) => {
            Err(Problem::showing("a forget cannot be undone, and needs confirmation", plan, answer))
        }
        Step::Done(report) => Ok((StatusCode::CREATED, Json(report))),
    }
}
