//! The Lake Storage tab: the retention card, the cold-tier card and the chart.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use lake_catalog::{EnvName, Hold, PolicySource, RetentionWindow, Target, Totals};
use lake_engine::wall_clock;
use lake_retention::{Ages, ClearPolicy, Consent, Question, SetPolicy, format};
use serde::Deserialize;

use super::deletion_summary::DeletionSummary;
use super::layout::{Layout, PageResult, environment_link, render, sentence};
use super::session::{VerifiedForm, Visitor};
use crate::api::absolute;
use crate::problem::{Problem, Result};

/// How many holds the tab lists.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Save,
    Reset,
    SetTier,
    ClearTier,
}

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::Save => "save",
            Self::Reset => "reset",
            Self::SetTier => "set-tier",
            Self::ClearTier => "clear-tier",
        }
    }

    fn changes_tier(self) -> bool {
        matches!(self, Self::SetTier | Self::ClearTier)
    }
}

/// Either card's form, as it was typed.
#[derive(Deserialize)]
pub(super) struct Change {
    action: Action,
    #[serde(default)]
    hot_days: String,
    #[serde(default)]
    cold_days: String,
    #[serde(default)]
    uri: String,
    /// The fingerprint of the question that the visitor confirmed.
    agreed: Option<u64>,
}

#[derive(Default, Deserialize)]
pub(super) struct LastChange {
    done: Option<Action>,
    /// How many datasets the policy applies to.
    datasets: Option<u64>,
}

/// What one card says about the last change.
#[derive(Default)]
struct CardMessage {
    success: Option<String>,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "storage.html")]
struct Storage {
    layout: Layout,
    totals: Totals,
    holds: Vec<Hold>,
    ages: Ages,
    hot_days: String,
    cold_days: String,
    uri: String,
    /// Why the card cannot be changed, if it cannot.
    retention_lock: Option<String>,
    tier_lock: Option<String>,
    retention: CardMessage,
    tier: CardMessage,
}

impl Storage {
    async fn of(visitor: &Visitor, name: &EnvName) -> Result<Self> {
        let retention = visitor.reading(Some(name))?;
        let totals = retention.catalog().view().await?.totals_of(name).await?;
        let holds = retention.catalog().view().await?.holds(Some(name)).await?;
        let environment = &totals.environment;
        let refusal = environment.ensure_changeable().map_err(Problem::from).and(visitor.changing(Some(name))).err();
        let retention_lock = refusal.map(|problem| sentence(&problem.detail));
        let of_all = || "Only an admin of all environments can set the cold tier.".to_owned();
        Ok(Self {
            layout: visitor.layout(Some(name), ""),
            ages: retention.ages(name, wall_clock()).await?,
            hot_days: environment.policy.window.hot_days().to_string(),
            cold_days: environment.policy.window.cold_days().to_string(),
            uri: environment.cold_tier.clone().unwrap_or_default(),
            tier_lock: retention_lock.clone().or(visitor.changing(None).is_err().then(of_all)),
            retention_lock,
            retention: CardMessage::default(),
            tier: CardMessage::default(),
            totals,
            holds,
        })
    }

    fn card(&mut self, action: Action) -> &mut CardMessage {
        if action.changes_tier() { &mut self.tier } else { &mut self.retention }
    }

    fn is_default(&self) -> bool {
        self.totals.environment.policy.source == PolicySource::Default
    }
}

pub(super) async fn show(visitor: Visitor, Path(name): Path<String>, Query(done): Query<LastChange>) -> PageResult {
    let mut page = Storage::of(&visitor, &name.parse()?).await?;
    if let Some(action) = done.done {
        let datasets = format::count(done.datasets.unwrap_or(0), "dataset");
        page.card(action).success = Some(match action {
            Action::Save => format!("Saved. The policy applies to {datasets}."),
            Action::Reset => format!("Reset. The defaults apply to {datasets}."),
            Action::SetTier => "Saved. The next sweep starts to move old data.".to_owned(),
            Action::ClearTier => {
                "Cleared. Data that has moved stays readable, and is still deleted as it expires.".to_owned()
            }
        });
    }
    Ok(render(StatusCode::OK, &page))
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirmation {
    layout: Layout,
    change: Change,
    question: Box<Question>,
    deletions: DeletionSummary,
}

pub(super) async fn change(
    Path(name): Path<String>,
    VerifiedForm(visitor, change): VerifiedForm<Change>,
) -> PageResult {
    let name = name.parse()?;
    let problem = match apply(&visitor, &name, &change).await {
        Ok(datasets) => {
            let done = format!("{}?done={}&datasets={datasets}", environment_link(&name), change.action.name());
            return Ok(Redirect::to(&done).into_response());
        }
        Err(Problem { question: Some(mut question), .. }) => {
            let deletions = DeletionSummary::of(std::mem::take(&mut question.datasets));
            return Ok(render(
                StatusCode::OK,
                &Confirmation { layout: visitor.layout(Some(&name), ""), change, question, deletions },
            ));
        }
        Err(problem) => problem,
    };
    let mut page = Storage::of(&visitor, &name).await?;
    page.card(change.action).error = Some(format!("Nothing was changed: {}.", problem.detail));
    // A refused URI may hold a password, so it is not sent back.
    if change.action == Action::Save && page.retention_lock.is_none() {
        (page.hot_days, page.cold_days) = (change.hot_days, change.cold_days);
    }
    Ok(render(problem.code(), &page))
}

/// Makes the change. Returns how many datasets a changed policy applies to.
async fn apply(visitor: &Visitor, name: &EnvName, change: &Change) -> Result<u64> {
    let retention = visitor.changing(Some(name).filter(|_| !change.action.changes_tier()))?;
    let (consent, now) = (change.agreed.map_or(Consent::None, Consent::Seen), wall_clock());
    let target = Target::Environment(name.clone());
    let days = |text: &str| {
        text.trim().parse().map_err(|_| Problem::bad_request(format!("{text:?} is not a whole number of days")))
    };
    match change.action {
        Action::Save => {
            let window = RetentionWindow::new(days(&change.hot_days)?, days(&change.cold_days)?)?;
            Ok(retention.apply(&SetPolicy::new(target, window), &consent, now).await?.attached)
        }
        Action::Reset => Ok(retention.apply(&ClearPolicy(target), &consent, now).await?.detached),
        Action::SetTier | Action::ClearTier => {
            let uri = (change.action == Action::SetTier).then(|| absolute(change.uri.trim())).transpose()?;
            retention.apply(&retention.cold_tier(name.clone(), uri).await?, &consent, now).await?;
            Ok(0)
        }
    }
}
