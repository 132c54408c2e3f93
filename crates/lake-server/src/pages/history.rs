//! The runs and the audit log, of one environment or of all that the visitor may see.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use lake_catalog::{AuditRecord, DatasetOutcome, EnvName, RunRecord, RunStatus, Target};
use lake_engine::wall_clock;
use lake_retention::{Retention, format};
use serde::Deserialize;

use super::deletion_summary::DeletionSummary;
use super::layout::{Layout, PageResult, render};
use super::session::{VerifiedForm, Visitor};
use crate::problem::Result;

const RUNS_PER_PAGE: usize = 20;
const RECORDS_PER_PAGE: usize = 50;
/// How many of a run's errors are shown.
const MAX_ERRORS_SHOWN: usize = 10;

#[derive(Deserialize)]
pub(super) struct ListQuery {
    before: Option<u64>,
}

/// The page's layout, and the environment that its list must be limited to.
async fn list_context(
    visitor: &Visitor,
    name: Option<Path<String>>,
    tab: &'static str,
) -> Result<(Retention, Option<EnvName>, Layout)> {
    let (retention, only) = visitor.listing_existing(name.as_ref().map(|name| name.as_str())).await?;
    let layout = visitor.layout(only.as_ref().filter(|_| name.is_some()), tab);
    Ok((retention, only, layout))
}

#[derive(Template)]
#[template(path = "runs.html")]
struct Runs {
    layout: Layout,
    runs: Vec<RunRecord>,
    may_sweep: bool,
    older: Option<u64>,
}

fn is_running(run: &RunRecord) -> bool {
    run.status == RunStatus::Running
}

fn amounts(run: &RunRecord) -> [String; 3] {
    let sum = |of: fn(&DatasetOutcome) -> u64| run.datasets.iter().map(of).sum();
    [
        format::number(sum(|one| one.rows_expired)),
        format::bytes(sum(|one| one.bytes_moved)),
        format::bytes(sum(|one| one.bytes_freed)),
    ]
}

fn errors(run: &RunRecord) -> Vec<(&str, &str)> {
    run.datasets
        .iter()
        .filter_map(|one| Some((one.dataset.as_str(), one.error.as_deref()?)))
        .take(MAX_ERRORS_SHOWN)
        .collect()
}

pub(super) async fn runs(visitor: Visitor, name: Option<Path<String>>, Query(at): Query<ListQuery>) -> PageResult {
    let (retention, only, layout) = list_context(&visitor, name, "/runs").await?;
    let before = at.before.unwrap_or(u64::MAX);
    let mut runs = retention.catalog().runs_before(only.as_ref(), before, RUNS_PER_PAGE as u32 + 1).await?;
    let older = runs.get(RUNS_PER_PAGE).map(|run| run.id + 1);
    runs.truncate(RUNS_PER_PAGE);
    Ok(render(StatusCode::OK, &Runs { layout, runs, may_sweep: visitor.changing(only.as_ref()).is_ok(), older }))
}

#[derive(Deserialize)]
pub(super) struct Answer {
    #[serde(default)]
    agreed: bool,
}

#[derive(Template)]
#[template(path = "confirm_sweep.html")]
struct Confirmation {
    layout: Layout,
    deletions: DeletionSummary,
}

pub(super) async fn start_run(
    name: Option<Path<String>>,
    VerifiedForm(visitor, answer): VerifiedForm<Answer>,
) -> PageResult {
    let (_, only, layout) = list_context(&visitor, name, "/runs").await?;
    let (retention, scope) = (visitor.changing(only.as_ref())?, only.map(Target::Environment));
    if !answer.agreed {
        let deletions = DeletionSummary::of(retention.due(scope.as_ref(), wall_clock()).await?);
        return Ok(render(StatusCode::OK, &Confirmation { layout, deletions }));
    }
    visitor.start_sweep(scope).await?;
    Ok(Redirect::to(&format!("{}/runs", layout.base())).into_response())
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    layout: Layout,
    records: Vec<AuditRecord>,
    older: Option<u64>,
}

pub(super) async fn audit(visitor: Visitor, name: Option<Path<String>>, Query(at): Query<ListQuery>) -> PageResult {
    let (retention, only, layout) = list_context(&visitor, name, "/audit").await?;
    let (before, mut view) = (at.before.unwrap_or(u64::MAX), retention.catalog().view().await?);
    let mut records = view.audit_log_before(only.as_ref(), before, RECORDS_PER_PAGE as u32 + 1).await?;
    let older = records.get(RECORDS_PER_PAGE).map(|record| record.id + 1);
    records.truncate(RECORDS_PER_PAGE);
    Ok(render(StatusCode::OK, &Audit { layout, records, older }))
}
