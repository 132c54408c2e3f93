//! The Lake Storage tab: an environment's retention, cold tier, chart, rules and holds.

use askama::Template;
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use lake_catalog::{EnvName, RetentionWindow, Target, Totals};
use lake_engine::wall_clock;
use lake_retention::{Ages, format};
use serde::Deserialize;
use serde_json::json;

use super::changes::carry_out;
use super::controls::{self, Controls};
use super::form::VerifiedForm;
use super::layout::{Layout, PageResult, link_of, render};
use super::message::{Card, Message};
use super::session::Visitor;
use crate::problem::Result;

/// The chart counts the due rows as the days are typed only up to this many datasets, since that reads every table.
const COUNTED_UP_TO: u64 = 500;

#[derive(Template)]
#[template(path = "storage.html")]
struct Storage {
    layout: Layout,
    controls: Controls,
    totals: Totals,
    ages: Ages,
    /// Why the tier cannot be changed, if it cannot.
    tier_lock: Option<String>,
    is_tier_missing: bool,
}

impl Storage {
    async fn of(visitor: &Visitor, name: &EnvName) -> Result<Self> {
        let (controls, retention) =
            (Controls::of(visitor, Target::Environment(name.clone())).await?, visitor.reading(Some(name))?);
        let totals = retention.catalog().view().await?.totals_of(name).await?;
        let of_all = || "Only an admin of all environments can set the cold tier.".to_owned();
        Ok(Self {
            layout: visitor.layout(Some(name), ""),
            ages: retention.ages(name, wall_clock()).await?,
            tier_lock: controls.lock.clone().or(visitor.changing(None).is_err().then(of_all)),
            is_tier_missing: retention.is_tier_missing(&totals).await,
            controls,
            totals,
        })
    }
}

pub(super) async fn show(visitor: Visitor, Path(name): Path<String>) -> PageResult {
    let mut page = Storage::of(&visitor, &name.parse()?).await?;
    page.controls.show(Message::take(&page.controls.link, &visitor).await);
    Ok(render(StatusCode::OK, &page))
}

pub(super) async fn change(Path(name): Path<String>, VerifiedForm(visitor, form): VerifiedForm) -> PageResult {
    let name: EnvName = name.parse()?;
    let (card, problem) = match carry_out(&visitor, &Target::Environment(name.clone()), &form).await {
        Ok(response) => return Ok(response),
        Err(refusal) => refusal,
    };
    let mut page = Storage::of(&visitor, &name).await?;
    Ok(render(page.controls.refuse(if card == Card::Runs { Card::Retention } else { card }, &problem, form), &page))
}

#[derive(Deserialize)]
pub(super) struct Days {
    hot_days: i64,
    cold_days: i64,
}

/// For the chart: what the next sweep would delete under the days that are typed.
pub(super) async fn due(visitor: Visitor, Path(name): Path<String>, Query(days): Query<Days>) -> PageResult {
    let (name, window) = (name.parse()?, RetentionWindow::new(days.hot_days, days.cold_days)?);
    let preview = visitor.reading(Some(&name))?.preview(&Target::Environment(name), window, wall_clock()).await?;
    let kept: u64 = preview.datasets.iter().filter(|impact| !impact.loses_rows()).map(|impact| impact.rows_due).sum();
    let unreadable = preview.datasets.iter().filter(|impact| impact.error.is_some()).count() as u64;
    let mut text = format!(
        "{} will be deleted by the next sweep ({})",
        format::bytes(preview.bytes_due),
        format::count(preview.rows_due, "row")
    );
    text.extend((kept > 0).then(|| format!("; {} due but held, braked or blocked", format::count(kept, "row"))));
    text.extend((unreadable > 0).then(|| format!("; {} could not be read", format::count(unreadable, "dataset"))));
    Ok(Json(json!({ "text": text })).into_response())
}
