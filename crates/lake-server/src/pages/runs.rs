//! The list of runs, one run's page, and starting a sweep.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use lake_catalog::{DatasetOutcome, Omissions, OutcomePage, RunRecord, RunStatus, Target};
use lake_retention::{CommandKind, CommandRun, Question, UndoState, format};
use serde::Deserialize;

use super::confirmation::{Confirmation, DeletionSummary};
use super::form::VerifiedForm;
use super::layout::{Layout, PageResult, link_of, render};
use super::record_list::{Filters, Place, Queries};
use super::session::Visitor;
use crate::agreement::{Agreement, RunUndo, Step};
use crate::problem::Problem;
use crate::record_query::{CsvQuery, run_of, runs_csv};

const RUNS_PER_PAGE: usize = 20;
/// How many of a run's errors the list shows.
const ERRORS_SHOWN: u32 = 10;
/// How many datasets a run's page shows at once.
const DATASETS_PER_PAGE: u32 = 100;
const KINDS: &[(&str, &str)] = &[("", "Sweeps"), ("purge", "Purges"), ("forget", "Forgets"), ("undo", "Undos")];

#[derive(Template)]
#[template(path = "runs.html")]
struct List {
    layout: Layout,
    filters: Filters,
    runs: Vec<RunRecord>,
    commands: Vec<CommandRun>,
    may_sweep: bool,
}

pub(super) async fn list(
    visitor: Visitor,
    place: Option<Path<Place>>,
    queries: Queries,
    Query(form): Query<CsvQuery>,
) -> PageResult {
    let (retention, only, layout) = Place::of(place).open(&visitor, "/runs").await?;
    let (filters, may_sweep) = (Filters::new(queries, KINDS, true), visitor.changing(only.as_ref()).is_ok());
    let mut page = List { layout, filters, runs: Vec::new(), commands: Vec::new(), may_sweep };
    let Some(filter) = page.filters.checked(&visitor, only.as_ref()).await else {
        return Ok(render(StatusCode::BAD_REQUEST, &page));
    };
    let kind = match page.filters.kind.as_str() {
        "" | "sweep" => None,
        "purge" => Some(CommandKind::Purge),
        "forget" => Some(CommandKind::Forget),
        "undo" => Some(CommandKind::Undo),
        _ => return Err(Problem::bad_request("`kind` must be sweep, purge, forget or undo").into()),
    };
    if form.is_csv()? {
        return Ok(runs_csv(&retention, filter, kind).await?);
    }
    let filter = page.filters.paged(filter, RUNS_PER_PAGE);
    match kind {
        Some(kind) => {
            page.commands = page.filters.cut(retention.command_runs(kind, &filter).await?, RUNS_PER_PAGE, |run| run.id)
        }
        None => {
            let runs = retention.catalog().runs_with(&filter, OutcomePage::Failed(ERRORS_SHOWN)).await?;
            page.runs = page.filters.cut(runs, RUNS_PER_PAGE, |run| run.id);
        }
    }
    Ok(render(StatusCode::OK, &page))
}

pub(super) fn ask_or_follow(step: Step<Box<Question>, u64>, mut page: Confirmation, layout: &Layout) -> Response {
    match step {
        Step::Ask(question, answer) => {
            page.lines.extend(format::also_forgotten(&question));
            page.deletions = Some(DeletionSummary::of(question.datasets));
            page.ask(answer)
        }
        Step::Done(run) => Redirect::to(&format!("{}/runs/{run}", layout.base())).into_response(),
    }
}

pub(super) async fn start(place: Option<Path<Place>>, VerifiedForm(visitor, form): VerifiedForm) -> PageResult {
    let (_, only, layout) = Place::of(place).open(&visitor, "/runs").await?;
    let (scope, link) = (only.map(Target::Environment), format!("{}/runs", layout.base()));
    // No page sends this. A script may, to sweep unasked.
    if form.get("agreed") == Some("true") {
        visitor.sweep(scope, false, &Agreement::Anything).await?;
        return Ok(Redirect::to(&link).into_response());
    }
    let page = Confirmation::new(visitor.layout(layout.environment.as_ref(), "/runs"), &link, &form, "Sweep now?");
    Ok(ask_or_follow(visitor.sweep(scope, false, &form.agreement()).await?, page, &layout))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    offset: u32,
}

#[derive(Template)]
#[template(path = "run.html")]
struct Run {
    layout: Layout,
    run: RunRecord,
    datasets: Vec<(DatasetOutcome, Option<UndoState>)>,
    omissions: Omissions,
    may_undo: bool,
    /// The offset of the next page.
    next: Option<u32>,
}

pub(super) async fn show(
    visitor: Visitor,
    Path(place): Path<Place>,
    Query(Position { offset }): Query<Position>,
) -> PageResult {
    let (retention, only, layout) = place.open(&visitor, "/runs").await?;
    let page = OutcomePage::ByRows { offset, limit: DATASETS_PER_PAGE + 1 };
    let (mut run, omissions) = run_of(&retention, place.id, only.as_ref(), page).await?;
    let next = (run.datasets.len() > DATASETS_PER_PAGE as usize).then(|| offset.saturating_add(DATASETS_PER_PAGE));
    run.datasets.truncate(DATASETS_PER_PAGE as usize);
    // The page of a running sweep reloads itself, and so must not read the tables.
    let finished = Vec::from_iter((run.status != RunStatus::Running).then(|| run.clone()));
    let mut states = retention.undo_states(&finished).await;
    let datasets =
        run.datasets.iter().map(|one| (one.clone(), states.remove(&(run.id, one.dataset.clone())))).collect();
    Ok(render(
        StatusCode::OK,
        &Run { layout, run, datasets, omissions, may_undo: visitor.changing(only.as_ref()).is_ok(), next },
    ))
}

impl Run {
    fn rows_forgotten(&self) -> u64 {
        self.run.datasets.iter().map(|one| one.rows_forgotten).sum()
    }

    fn can_be_undone(&self) -> bool {
        self.datasets.iter().any(|(_, state)| *state == Some(UndoState::Possible))
    }
}

pub(super) async fn undo(Path(place): Path<Place>, VerifiedForm(visitor, form): VerifiedForm) -> PageResult {
    let (retention, only, layout) = place.open(&visitor, "/runs").await?;
    visitor.changing(only.as_ref())?;
    let (run, _) = run_of(&retention, place.id, only.as_ref(), OutcomePage::All).await?;
    let link = format!("{}/runs/{}", layout.base(), run.id);
    Ok(match visitor.undo_run(&run, &form.agreement()).await? {
        Step::Ask(RunUndo { plans, refusals }, answer) => {
            let mut page = Confirmation::new(layout, &link, &form, format!("Undo run {}?", run.id));
            let rows = plans.iter().map(|undo| undo.rows - undo.rows_forgotten).sum();
            page.lines.push(format!(
                "This puts back {} in {}.",
                format::count(rows, "row"),
                format::count(plans.len() as u64, "dataset")
            ));
            page.points =
                refusals.into_iter().chain(plans.iter().map(|undo| format::undo_lines(undo).join(" "))).collect();
            page.is_dangerous = false;
            page.ask(answer)
        }
        Step::Done(()) => Redirect::to(&link).into_response(),
    })
}
