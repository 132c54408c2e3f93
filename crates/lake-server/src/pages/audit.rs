//! The audit log.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use lake_catalog::AuditRecord;
use lake_retention::format;

use super::layout::{Layout, PageResult, render};
use super::record_list::{Filters, Place, Queries};
use super::session::Visitor;
use crate::record_query::{CsvQuery, audit_csv, audit_records};

const RECORDS_PER_PAGE: usize = 50;
const KINDS: &[(&str, &str)] = &[
    ("", "Any"),
    ("policy", "Of policies"),
    ("reaching", "Any that reach the dataset"),
    ("environment", "Of environments"),
    ("dataset", "Of datasets"),
    ("erasure", "Of erasures"),
    ("token", "Of tokens"),
    ("store", "Of stores"),
    ("purge", "Purges"),
    ("forget", "Forgets"),
    ("undo", "Undos"),
];

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    layout: Layout,
    filters: Filters,
    records: Vec<AuditRecord>,
}

pub(super) async fn list(
    visitor: Visitor,
    place: Option<Path<Place>>,
    queries: Queries,
    Query(form): Query<CsvQuery>,
) -> PageResult {
    let (retention, only, layout) = Place::of(place).open(&visitor, "/audit").await?;
    let mut filters = Filters::new(queries, KINDS, true);
    let Some(filter) = filters.checked(&visitor, only.as_ref()).await else {
        return Ok(render(StatusCode::BAD_REQUEST, &Audit { layout, filters, records: Vec::new() }));
    };
    if form.is_csv()? {
        return Ok(audit_csv(&retention, filter, &filters.kind).await?);
    }
    let records = audit_records(&retention, &filters.paged(filter, RECORDS_PER_PAGE), &filters.kind).await?;
    let records = filters.cut(records, RECORDS_PER_PAGE, |record| record.id);
    Ok(render(StatusCode::OK, &Audit { layout, filters, records }))
}
