//! The list of an environment's datasets.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use lake_catalog::{DatasetQuery, DatasetState};
use lake_engine::wall_clock;
use lake_retention::{DatasetList, format};
use serde::Deserialize;

use super::layout::{Layout, PageResult, choice, dataset_link, query, render};
use super::session::Visitor;

const DATASETS_PER_PAGE: u32 = 50;
const STATES: [(&str, &str); 5] =
    [("", "Any"), ("failing", "Failing"), ("braked", "Braked"), ("held", "On hold"), ("no_expiry", "No row expires")];
const ORDERS: [(&str, &str); 4] =
    [("", "Name"), ("size", "Size"), ("rows_due", "Rows due"), ("fragments", "Fragments")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    search: String,
    state: String,
    sort: String,
    offset: u32,
    /// The same as the state `failing`.
    failing: bool,
}

#[derive(Template)]
#[template(path = "datasets.html")]
struct List {
    layout: Layout,
    list: DatasetList,
    /// How many of the environment's datasets failed in their last sweep.
    failures: u64,
    asked: ListQuery,
}

impl List {
    fn is_narrowed(&self) -> bool {
        !self.asked.search.is_empty() || !self.asked.state.is_empty() || self.asked.offset > 0
    }

    fn page(&self, step: i32) -> String {
        let ListQuery { search, state, sort, offset, .. } = &self.asked;
        let offset = offset.saturating_add_signed(step * DATASETS_PER_PAGE.cast_signed()).to_string();
        query(&[("search", search), ("state", state), ("sort", sort), ("offset", &offset)])
    }
}

pub(super) async fn list(visitor: Visitor, Path(name): Path<String>, Query(mut asked): Query<ListQuery>) -> PageResult {
    let name = name.parse()?;
    let retention = visitor.reading(Some(&name))?;
    if asked.failing {
        asked.state = "failing".to_owned();
    }
    let wanted = DatasetQuery {
        search: asked.search.trim().to_owned(),
        state: choice("state", &asked.state)?,
        order: choice("sort", &asked.sort)?.unwrap_or_default(),
        offset: asked.offset,
        limit: DATASETS_PER_PAGE,
    };
    let failures = retention.catalog().view().await?.totals_of(&name).await?.datasets_failing;
    let list = retention.list_datasets(&name, &wanted, wall_clock()).await?;
    Ok(render(StatusCode::OK, &List { layout: visitor.layout(Some(&name), "/datasets"), list, failures, asked }))
}
