//! The filters of the runs, the audit log and the erasures, and their CSV. The page and the API share them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lake_catalog::{AuditRecord, DatasetId, EnvName, Filter, Omissions, OutcomePage, RunRecord, Target};
use lake_retention::format::{self, spreadsheet};
use lake_retention::{CommandKind, Retention, parse};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::access::Caller;
use crate::problem::{Problem, Result};

/// The most records, or rows of runs, that one CSV file may have.
const MAX_CSV_RECORDS: u32 = 100_000;
const RUNS_AT_ONCE: u32 = 20;

/// An empty value leaves nothing out.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(crate) struct RecordQuery {
    /// Only those about this dataset, as `ENV/NAME`.
    pub(crate) dataset: String,
    /// Only those of this user or token.
    pub(crate) actor: String,
    /// Only those from this RFC 3339 time or date on.
    pub(crate) since: String,
    /// Only those up to this RFC 3339 time, or to the end of this date in UTC.
    pub(crate) until: String,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub(crate) struct CsvQuery {
    /// With `csv`, all that match, as CSV that is safe to open in a spreadsheet.
    format: String,
}

impl CsvQuery {
    pub(crate) fn is_csv(&self) -> Result<bool> {
        match self.format.as_str() {
            "" | "json" | "csv" => Ok(self.format == "csv"),
            _ => Err(Problem::bad_request("`format` must be json or csv")),
        }
    }
}

pub(crate) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

impl RecordQuery {
    /// Checks that the caller may read what it asks for, within the environment `only`.
    pub(crate) async fn checked(&self, caller: &Caller, only: Option<&EnvName>) -> Result<Filter> {
        let time = |name, text, parse: fn(&str) -> Result<_, String>| {
            given(text)
                .map(parse)
                .transpose()
                .map_err(|rule| Problem::bad_request(format!("`{name}` cannot be used: {rule}")))
        };
        let mut filter = Filter::default();
        (filter.since, filter.until) =
            (time("since", &self.since, parse::time)?, time("until", &self.until, parse::end_time)?);
        if filter.since.zip(filter.until).is_some_and(|(since, until)| since >= until) {
            return Err(Problem::bad_request("`since` is later than `until`"));
        }
        let (retention, own) = caller.listing(None)?;
        let mut view = retention.catalog().view().await?;
        if let Some(text) = given(&self.dataset) {
            filter.dataset = Some(match text.parse::<DatasetId>() {
                Ok(id) if view.find_dataset(&id).await?.is_some() => id,
                // A dataset that is gone keeps its records, under the name as it is typed.
                typed => {
                    let all = view.datasets(own.map(Target::Environment).as_ref()).await?.into_iter().map(|one| one.id);
                    all.into_iter().find(|id| id.to_string().to_lowercase() == text.to_lowercase()).map_or(typed, Ok)?
                }
            });
        }
        if let Some(dataset) = &filter.dataset {
            caller.reading(Some(dataset.environment()))?;
            if let Some(only) = only.filter(|only| *only != dataset.environment()) {
                return Err(Problem::bad_request(format!("`{dataset}` is not in `{only}`")));
            }
        }
        (filter.environment, filter.actor) = (only.cloned(), given(&self.actor).map(|actor| actor.replace('\0', "")));
        if let Some(actor) = &mut filter.actor {
            let names: Vec<_> = view.tokens().await?.into_iter().map(|token| token.name).collect();
            if let Some(name) =
                names.iter().find(|name| name.to_lowercase() == actor.to_lowercase()).filter(|_| !names.contains(actor))
            {
                actor.clone_from(name);
            }
        }
        Ok(filter)
    }
}

pub(crate) async fn audit_records(retention: &Retention, filter: &Filter, kind: &str) -> Result<Vec<AuditRecord>> {
    if let ("reaching", Some(id)) = (kind, &filter.dataset) {
        return changes_reaching(retention, id, filter).await;
    }
    let kind = if kind == "reaching" { "" } else { kind };
    let actions = given(kind).map(format::actions_of).transpose().map_err(Problem::bad_request)?.unwrap_or_default();
    Ok(retention.catalog().view().await?.audit_records_of(filter, &actions).await?)
}

/// A dataset's own records, and those of the settings and the holds that it inherits.
async fn changes_reaching(retention: &Retention, id: &DatasetId, filter: &Filter) -> Result<Vec<AuditRecord>> {
    let mut inherited = format::actions_of("policy").map_err(Problem::bad_request)?;
    inherited.retain(|action| action.starts_with("environment."));
    inherited.extend([
        "environment.hold_added",
        "environment.hold_released",
        "environment.cold_tier_set",
        "environment.cold_tier_cleared",
    ]);
    let (mut view, mut of_environment) = (retention.catalog().view().await?, filter.clone());
    (of_environment.environment, of_environment.dataset) = (Some(id.environment().clone()), None);
    let mut records = view.audit_records_of(filter, &[]).await?;
    records.extend(view.audit_records_of(&of_environment, &inherited).await?);
    records.sort_by_key(|record| std::cmp::Reverse(record.id));
    records.truncate(filter.limit.map_or(usize::MAX, |limit| limit as usize));
    Ok(records)
}

/// One run, with what it did in the environment `only`.
pub(crate) async fn run_of(
    retention: &Retention,
    id: u64,
    only: Option<&EnvName>,
    page: OutcomePage,
) -> Result<(RunRecord, Omissions)> {
    let mut filter = Filter::default();
    (filter.environment, filter.before, filter.limit) = (only.cloned(), Some(id.saturating_add(1)), Some(1));
    let run = retention.catalog().runs_with(&filter, page).await?.pop().filter(|run| run.id == id);
    let run = run.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no run {id}")))?;
    Ok((run, retention.catalog().view().await?.omissions(id, only).await?))
}

fn within_limit(records: usize) -> Result<()> {
    let refuse = || {
        Problem::bad_request(format!(
            "more than {MAX_CSV_RECORDS} records match; narrow the filter, or use the command line"
        ))
    };
    if records > MAX_CSV_RECORDS as usize { Err(refuse()) } else { Ok(()) }
}

fn download(name: &str, csv: String) -> Response {
    let disposition = format!("attachment; filename=\"{name}.csv\"");
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, disposition.as_str())], csv)
        .into_response()
}

pub(crate) async fn audit_csv(retention: &Retention, mut filter: Filter, kind: &str) -> Result<Response> {
    filter.limit = Some(MAX_CSV_RECORDS + 1);
    let records = audit_records(retention, &filter, kind).await?;
    within_limit(records.len())?;
    Ok(download("audit", spreadsheet::audit(&records)))
}

/// With no `kind`, the sweeps.
pub(crate) async fn runs_csv(retention: &Retention, mut filter: Filter, kind: Option<CommandKind>) -> Result<Response> {
    if let Some(kind) = kind {
        filter.limit = Some(MAX_CSV_RECORDS + 1);
        let runs = retention.command_runs(kind, &filter).await?;
        within_limit(runs.len())?;
        return Ok(download("runs", spreadsheet::command_runs(&runs)));
    }
    let (mut runs, mut rows) = (Vec::new(), 0);
    filter.limit = Some(RUNS_AT_ONCE);
    loop {
        let more = retention.catalog().runs_matching(&filter).await?;
        let Some(last) = more.last() else { return Ok(download("runs", spreadsheet::runs(&runs))) };
        filter.before = Some(last.id);
        rows += more.iter().map(|run| run.datasets.len().max(1)).sum::<usize>();
        within_limit(rows)?;
        runs.extend(more);
    }
}
