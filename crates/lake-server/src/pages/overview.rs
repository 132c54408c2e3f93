use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::http::StatusCode;
use chrono::TimeDelta;
use lake_catalog::Totals;
use lake_engine::{Timestamp, wall_clock};
use lake_retention::format;

use super::layout::{Layout, PageResult, environment_link, render};
use super::session::Visitor;
use crate::app::App;
use crate::schedule;

/// One day between sweeps, plus half a day of slack.
const OVERDUE_AFTER: TimeDelta = TimeDelta::hours(36);

fn is_overdue(totals: &Totals) -> bool {
    totals.last_success_at.is_some_and(|at| wall_clock() - at > OVERDUE_AFTER)
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    layout: Layout,
    /// Each with whether its cold tier is missing.
    environments: Vec<(Totals, bool)>,
    next_sweep: Option<Timestamp>,
    /// Empty for a token of one environment.
    stores: Vec<lake_catalog::Store>,
}

pub(super) async fn show(State(app): State<Arc<App>>, visitor: Visitor) -> PageResult {
    let (retention, only) = visitor.listing(None)?;
    let (all, mut environments) = (retention.catalog().view().await?.totals(only.as_ref()).await?, Vec::new());
    for totals in all {
        let is_tier_missing = retention.is_tier_missing(&totals).await;
        environments.push((totals, is_tier_missing));
    }
    environments
        .sort_by_key(|(totals, is_tier_missing)| (!is_tier_missing && !totals.is_failing(), !is_overdue(totals)));
    let stores = if only.is_none() { retention.catalog().view().await?.stores().await? } else { Vec::new() };
    let next_sweep = app.sweep_at.map(|at| schedule::last_due(at, wall_clock()) + TimeDelta::days(1));
    Ok(render(StatusCode::OK, &Overview { layout: visitor.layout(None, ""), environments, next_sweep, stores }))
}
