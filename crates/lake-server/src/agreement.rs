//! A caller's yes, and the operations other than edits that need one. The page and the API share them.
//!
//! Each operation is planned again when the yes arrives, and goes ahead only if the plan is the one that was shown.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::StatusCode;
use lake_catalog::{DatasetId, RunRecord, Target};
use lake_engine::wall_clock;
use lake_retention::{Answer, Consent, ForgetReport, ForgetRequest, Question, Undo, UndoReport};
use serde_json::json;

use crate::access::Caller;
use crate::problem::{Problem, Result};
use crate::sweeper::Order;

/// What a request agrees to.
#[derive(Clone, Debug)]
pub(crate) enum Agreement {
    None,
    Anything,
    /// The question that came with this answer.
    To(String),
}

/// The result of an operation that needs a yes.
pub(crate) enum Step<P, R> {
    /// Nothing was changed. It has the plan, and the answer that agrees to it.
    Ask(P, String),
    Done(R),
}

impl Agreement {
    fn answer(&self) -> Option<Answer> {
        if let Self::To(text) = self { text.parse().ok() } else { None }
    }

    pub(crate) fn consent(&self) -> Consent {
        match self {
            Self::Anything => Consent::Anything,
            _ => self.answer().map_or(Consent::None, Consent::Answered),
        }
    }

    pub(crate) fn covers(&self, answer: &str) -> bool {
        matches!(self, Self::Anything) || matches!(self, Self::To(given) if given == answer)
    }
}

/// What undoing a whole run would do.
pub(crate) struct RunUndo {
    pub(crate) plans: Vec<Undo>,
    /// Why its other datasets cannot be undone.
    pub(crate) refusals: Vec<String>,
}

fn answer_to(undo: &Undo) -> String {
    let Undo { run, rows, rows_forgotten, null_columns, later_changes, expires_again, .. } = undo;
    format!("{run}_{rows}_{rows_forgotten}_{}_{}_{expires_again}", null_columns.len(), *later_changes > 0)
}

impl Caller {
    /// Starts a sweep of `scope`, or with `None` of everything that the token covers. It returns the run's number.
    pub(crate) async fn sweep(
        &self,
        scope: Option<Target>,
        releases_brake: bool,
        agreement: &Agreement,
    ) -> Result<Step<Box<Question>, u64>> {
        let scope = scope.or(self.token.environment.clone().map(Target::Environment));
        let retention = self.changing(scope.as_ref().map(Target::environment))?;
        if let Some(scope) = &scope {
            retention.policy(scope).await?;
        }
        let (answer, now) = (agreement.answer().filter(|answer| answer.asked_at() <= wall_clock()), wall_clock());
        let mut order = Order { actor: self.token.name.clone(), scope, answer, releases_brake_at: None };
        if let Some(run) = self.sweeper().run_of(&order).await {
            return Ok(Step::Done(run));
        }
        let is_unconditional = matches!(agreement, Agreement::Anything);
        if is_unconditional && !releases_brake {
            return Ok(Step::Done(self.sweeper().start(order).await?));
        }
        let count = |at| retention.sweep_question(order.scope.as_ref(), releases_brake, at);
        let as_of = answer.map_or(now, |answer| answer.asked_at());
        let question = count(as_of).await?;
        if !is_unconditional && !answer.is_some_and(|answer| answer.covers(&question)) {
            let question = if as_of == now { question } else { count(now).await? };
            let answer = question.answer().to_string();
            return Ok(Step::Ask(Box::new(question), answer));
        }
        // With the brake off, only the time of the question keeps the sweep to the rows that were shown.
        order.releases_brake_at = releases_brake.then_some(as_of);
        let run = self.sweeper().start(order.clone()).await?;
        if let Some(target) = order.scope.filter(|_| releases_brake) {
            let mut change = retention.catalog().change(&order.actor, wall_clock()).await?;
            change
                .record("dataset.brake_released", &target, json!({ "run": run, "rows_due": question.rows_deleted() }))
                .await?;
            change.commit().await?;
        }
        Ok(Step::Done(run))
    }

    /// With no `run`, it undoes the last one that expired any of the dataset's rows.
    pub(crate) async fn undo(
        &self,
        id: &DatasetId,
        run: Option<&str>,
        agreement: &Agreement,
    ) -> Result<Step<Undo, UndoReport>> {
        let retention = self.changing(Some(id.environment()))?;
        let undo = retention.plan_undo(id, run, wall_clock()).await?;
        let answer = answer_to(&undo);
        if !undo.already_undone && !agreement.covers(&answer) {
            return Ok(Step::Ask(undo, answer));
        }
        Ok(Step::Done(retention.undo(undo, wall_clock()).await?))
    }

    /// Puts back all that a run expired. A dataset that fails does not stop the others.
    pub(crate) async fn undo_run(&self, run: &RunRecord, agreement: &Agreement) -> Result<Step<RunUndo, ()>> {
        let (mut plans, mut refusals, mut hasher) = (Vec::new(), Vec::new(), DefaultHasher::new());
        for outcome in run.datasets.iter().filter(|outcome| outcome.rows_expired > 0) {
            let id: DatasetId = outcome.dataset.parse()?;
            match self.changing(Some(id.environment()))?.plan_undo(&id, Some(&run.id.to_string()), wall_clock()).await {
                Ok(undo) => plans.extend((!undo.already_undone).then_some(undo)),
                Err(error) => refusals.push(format!("{id}: {error}")),
            }
        }
        plans.iter().for_each(|undo| (&undo.dataset, answer_to(undo)).hash(&mut hasher));
        if !agreement.covers(&hasher.finish().to_string()) {
            return Ok(Step::Ask(RunUndo { plans, refusals }, hasher.finish().to_string()));
        }
        let mut outcome = Ok(());
        for undo in plans {
            outcome =
                outcome.and(self.changing(Some(undo.dataset.environment()))?.undo(undo, wall_clock()).await.map(drop));
        }
        Ok(Step::Done(outcome?))
    }

    pub(crate) async fn forget(
        &self,
        request: ForgetRequest,
        agreement: &Agreement,
    ) -> Result<Step<ForgetReport, ForgetReport>> {
        let retention = self.changing(Some(request.scope.environment()))?;
        let (slot, grace) = (self.forgets().slot_for(&self.token.name, &request, agreement), self.grace());
        // The part after `@` only tells one question from a later one about the same rows.
        let agreement = match agreement {
            Agreement::To(answer) => Agreement::To(answer.split('@').next().unwrap_or_default().to_owned()),
            other => other.clone(),
        };
        // A task of its own ends the work even if the browser has gone on to send the yes again.
        let task = tokio::spawn(async move {
            let mut done = slot.lock().await;
            if let Some(report) = done.clone() {
                return Ok(Step::Done(report));
            }
            let forget = retention.plan_forget(request, grace).await?;
            let forecast = forget.forecast();
            let blocked = forecast.datasets.iter().filter(|dataset| !dataset.notices.is_empty()).count();
            let found: u64 = forecast.datasets.iter().map(|dataset| dataset.rows_found).sum();
            let answer = format!("{}_{found}_{}_{blocked}", forecast.rows_deleted, forecast.datasets.len());
            if !agreement.covers(&answer) {
                return Ok(Step::Ask(forecast.clone(), format!("{answer}@{}", wall_clock().timestamp_micros())));
            }
            Ok(Step::Done(done.insert(retention.forget(forget).await?).clone()))
        });
        task.await.map_err(|_| {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the forget was cut short; see the erasures")
        })?
    }
}
