//! A dataset's page.

use askama::Template;
use axum::extract::Path;
use axum::http::StatusCode;
use lake_catalog::{Dataset, DatasetId, Filter, RetentionWindow, RunRecord, Target};
use lake_engine::{Error as EngineError, wall_clock};
use lake_retention::{Error, Explanation, HistoryLine, HistoryPage, Receipt, UndoState, format};

use super::changes::carry_out;
use super::controls::{self, Controls};
use super::form::VerifiedForm;
use super::layout::{Layout, PageResult, link_of, query, render};
use super::message::{Card, Message};
use super::session::Visitor;
use super::size_chart::SizeChart;
use crate::problem::Result;

/// How many runs, erasures and lines of the history, the page lists.
const LISTED: u32 = 10;

#[derive(Template)]
#[template(path = "dataset.html")]
struct Page {
    layout: Layout,
    controls: Controls,
    dataset: Dataset,
    /// The error says why the table cannot be read.
    explanation: Result<Explanation, Error>,
    sizes: Option<SizeChart>,
    runs: Vec<(RunRecord, Option<UndoState>)>,
    /// What sweeps that left no record have expired.
    unrecorded: Vec<lake_engine::Expired>,
    erasures: Vec<Receipt>,
    /// It is empty if the table cannot be listed.
    history: Vec<HistoryLine>,
}

impl Page {
    async fn of(visitor: &Visitor, id: &DatasetId) -> Result<Self> {
        let (controls, retention) =
            (Controls::of(visitor, Target::Dataset(id.clone())).await?, visitor.reading(Some(id.environment()))?);
        let mut view = retention.catalog().view().await?;
        let (dataset, sizes) = (view.dataset(id).await?, SizeChart::of(&view.size_history(id).await?));
        drop(view);
        let mut filter = Filter::default();
        (filter.dataset, filter.limit) = (Some(id.clone()), Some(LISTED));
        let runs = retention.catalog().runs_matching(&filter).await?;
        let mut states = retention.undo_states(&runs).await;
        let with_state = |run: RunRecord| {
            let state = states.remove(&(run.id, id.to_string()));
            (run, state)
        };
        let (page, mut history) = (HistoryPage { before: None, limit: LISTED as usize, folds: true }, Vec::new());
        for table in retention.tables_of(&Target::Dataset(id.clone())).await? {
            history.extend(table.history(page).await.into_iter().flat_map(|found| found.versions));
        }
        Ok(Self {
            runs: runs.into_iter().map(with_state).collect(),
            // The page says so if the table cannot be read.
            unrecorded: retention.unrecorded_expiries(&dataset).await.unwrap_or_default(),
            layout: visitor.layout(Some(id.environment()), "/datasets"),
            explanation: retention.explain(id, wall_clock(), visitor.grace()).await,
            erasures: retention.erasures(&filter, None, None).await?,
            controls,
            dataset,
            sizes,
            history,
        })
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = self.explanation.as_ref().map_or_else(|_| format::settings(&self.dataset), format::summary);
        // These have cards of their own.
        fields.retain(|(name, _)| !["Dataset", "Policy", "Grace period", "Rules", "Held rows"].contains(name));
        fields
    }

    /// Each setting that can be inherited, its value and where that comes from.
    fn sources(&self) -> [[String; 3]; 6] {
        let (policy, environment) = (&self.dataset.policy, &self.controls.environment);
        let (own, inherited) = (policy.own, environment.policy.own);
        let row = |name: &str, value: String, is_own: bool, is_inherited: bool| {
            let source = match (is_own, is_inherited) {
                (true, _) => "this dataset",
                (_, true) => "the environment",
                _ => "the default",
            };
            [name.to_owned(), value, source.to_owned()]
        };
        let days = |days: u32| format::count(days.into(), "day");
        let erasure = policy.erase_after_days.map_or("off".to_owned(), |within| format!("within {}", days(within)));
        let has_grace = [
            self.dataset.registration.own_grace_seconds.is_some(),
            environment.grace_seconds != lake_catalog::DEFAULT_GRACE.as_secs(),
        ];
        [
            row("Hot for", days(policy.window.hot_days()), own.hot_days.is_some(), inherited.hot_days.is_some()),
            row("Kept for", days(policy.window.cold_days()), own.cold_days.is_some(), inherited.cold_days.is_some()),
            row("Grace period", format::grace(self.dataset.grace_seconds), has_grace[0], has_grace[1]),
            row("Erasure", erasure, own.erase_after_days.is_some(), inherited.erase_after_days.is_some()),
            row(
                "Cap",
                policy.max_bytes.map_or("none".to_owned(), format::bytes),
                own.max_bytes.is_some(),
                inherited.max_bytes.is_some(),
            ),
            row(
                "Dropped when idle",
                policy.drop_when_idle_days.map_or("never".to_owned(), |idle| format!("after {}", days(idle))),
                own.idle_days.is_some(),
                inherited.idle_days.is_some(),
            ),
        ]
    }

    fn is_braked(&self) -> bool {
        self.explanation.as_ref().is_ok_and(|explanation| explanation.table.braked)
    }

    fn is_held(&self) -> bool {
        self.explanation.as_ref().map_or_else(|_| self.dataset.is_held(), |explanation| explanation.table.held)
    }

    fn filtered(&self, tab: &str) -> String {
        format!("{}/{tab}{}", self.layout.base(), query(&[("dataset", &self.dataset.id.to_string())]))
    }
}

fn remedy(error: &Error) -> &'static str {
    match error {
        Error::Engine { source: EngineError::BadTimeColumn { .. } | EngineError::NoSuchColumn { .. } } => {
            "Set the column again with `lake dataset set ENV/NAME --time-column COLUMN`."
        }
        Error::Engine { source: EngineError::NotFound { .. } | EngineError::NotATable { .. } } => {
            "Check that the server can reach it. If it is gone for good, remove the dataset with `lake dataset unregister`."
        }
        _ => "Sweeps delete nothing from it until that is resolved.",
    }
}

pub(super) async fn show(visitor: Visitor, Path((environment, name)): Path<(String, String)>) -> PageResult {
    let mut page = Page::of(&visitor, &DatasetId::new(environment.parse()?, &name)?).await?;
    page.controls.show(Message::take(&page.controls.link, &visitor).await);
    Ok(render(StatusCode::OK, &page))
}

pub(super) async fn change(
    Path((environment, name)): Path<(String, String)>,
    VerifiedForm(visitor, form): VerifiedForm,
) -> PageResult {
    let id = DatasetId::new(environment.parse()?, &name)?;
    let (card, problem) = match carry_out(&visitor, &Target::Dataset(id.clone()), &form).await {
        Ok(response) => return Ok(response),
        Err(refusal) => refusal,
    };
    let mut page = Page::of(&visitor, &id).await?;
    Ok(render(page.controls.refuse(if card == Card::Tier { Card::Retention } else { card }, &problem, form), &page))
}
