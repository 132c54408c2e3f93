use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use lake_catalog::{Dataset, DatasetId};
use lake_engine::wall_clock;
use lake_retention::{Explanation, format};
use serde::Deserialize;

use super::layout::{Layout, PageResult, dataset_link, percent_encode, render};
use super::session::Visitor;

const DATASETS_PER_PAGE: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    after: String,
    failing: bool,
}

#[derive(Template)]
#[template(path = "datasets.html")]
struct List {
    layout: Layout,
    datasets: Vec<Dataset>,
    /// How many of the environment's datasets are failing.
    failures: u64,
    query: ListQuery,
    next: Option<String>,
}

pub(super) async fn list(visitor: Visitor, Path(name): Path<String>, Query(query): Query<ListQuery>) -> PageResult {
    let name = name.parse()?;
    let mut view = visitor.reading(Some(&name))?.catalog().view().await?;
    let mut datasets =
        view.datasets_after(&name, &query.after.replace('\0', ""), query.failing, DATASETS_PER_PAGE + 1).await?;
    let has_more = !datasets.split_off(datasets.len().min(DATASETS_PER_PAGE as usize)).is_empty();
    let next = datasets.last().filter(|_| has_more).map(|last| percent_encode(last.id.name()));
    let (layout, failures) = (visitor.layout(Some(&name), "/datasets"), view.totals_of(&name).await?.datasets_failing);
    Ok(render(StatusCode::OK, &List { layout, datasets, failures, query, next }))
}

#[derive(Template)]
#[template(path = "explain.html")]
struct Explain {
    layout: Layout,
    dataset: Dataset,
    /// The error says why the table cannot be read.
    explanation: Result<Explanation, String>,
}

impl Explain {
    fn fields(&self) -> Vec<(&'static str, String)> {
        self.explanation.as_ref().map_or_else(|_| format::settings(&self.dataset), format::summary)
    }
}

pub(super) async fn explain(visitor: Visitor, Path((environment, name)): Path<(String, String)>) -> PageResult {
    let id = DatasetId::new(environment.parse()?, &name)?;
    let retention = visitor.reading(Some(id.environment()))?;
    let dataset = retention.catalog().view().await?.dataset(&id).await?;
    let explanation = retention.explain(&id, wall_clock(), visitor.grace()).await.map_err(|error| error.to_string());
    Ok(render(
        StatusCode::OK,
        &Explain { layout: visitor.layout(Some(id.environment()), "/datasets"), dataset, explanation },
    ))
}
