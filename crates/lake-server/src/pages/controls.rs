//! The cards that an environment's page and a dataset's page share: retention, rules and holds.

use axum::http::StatusCode;
use lake_catalog::{Environment, Hold, OwnPolicy, Policy, Rule, Target};
use lake_retention::{Settings, SettingsPart, format};

use super::form::Fields;
use super::layout::{sentence, target_link};
use super::message::{Card, Message};
use super::session::Visitor;
use crate::problem::{Problem, Result};

/// How many rules, and how many holds, a page lists.
pub(super) const MAX_LISTED: usize = 100;

pub(super) struct Controls {
    pub(super) target: Target,
    pub(super) link: String,
    pub(super) environment: Environment,
    pub(super) policy: Policy,
    /// With those that it inherits.
    pub(super) rules: Vec<Rule>,
    /// All that cover any of its rows.
    pub(super) holds: Vec<Hold>,
    /// Why the settings cannot be changed, if they cannot.
    pub(super) lock: Option<String>,
    /// Whether the visitor may hold, sweep and undo, which a system environment allows too.
    pub(super) may_act: bool,
    /// The settings of the retention card, the tier's card and the rules.
    seen: [Settings; 3],
    message: Option<Message>,
    /// The form that was refused.
    typed: Fields,
    /// Whether that was because the settings had changed, which its message then says.
    is_stale: bool,
}

impl Controls {
    pub(super) async fn of(visitor: &Visitor, target: Target) -> Result<Self> {
        let name = target.environment();
        let mut view = visitor.reading(Some(name))?.catalog().view().await?;
        // These come first, so that a change in between makes the form stale and is not overwritten.
        let seen = [
            Settings::read(&mut view, &target, SettingsPart::Policy).await?,
            Settings::read(&mut view, &target, SettingsPart::ColdTier).await?,
            Settings::read(&mut view, &target, SettingsPart::Rules).await?,
        ];
        let (environment, policy) = (view.environment(name).await?, view.policy(&target).await?);
        let (rules, holds) = match &target {
            Target::Environment(_) => (environment.filters.rules.clone(), view.holds(Some(name)).await?),
            Target::Dataset(id) => {
                let dataset = view.dataset(id).await?;
                (
                    dataset.rules().cloned().collect(),
                    dataset.holds.iter().chain(dataset.filtered_holds()).cloned().collect(),
                )
            }
        };
        let refusal = environment.ensure_changeable().map_err(Problem::from).and(visitor.changing(Some(name))).err();
        let (lock, may_act) = (refusal.map(|problem| sentence(&problem.detail)), visitor.changing(Some(name)).is_ok());
        let (link, message, typed) = (target_link(&target), None, Fields::default());
        Ok(Self {
            target,
            link,
            environment,
            policy,
            rules,
            holds,
            lock,
            may_act,
            seen,
            message,
            typed,
            is_stale: false,
        })
    }

    fn settings(&self, card: Card) -> Option<&Settings> {
        [Card::Retention, Card::Tier, Card::Rules].iter().position(|one| *one == card).map(|at| &self.seen[at])
    }

    /// What a card's form sends back, so that it is refused once the settings have changed.
    pub(super) fn seen(&self, card: Card) -> String {
        // What was typed goes with the settings that it was typed over, or a second try would overwrite a change unseen.
        let is_refused = self.message.as_ref().is_some_and(|message| message.card == card) && !self.is_stale;
        if let Some(seen) = self.typed.get("seen").filter(|_| is_refused) {
            return seen.to_owned();
        }
        let settings = self.settings(card).cloned().unwrap_or_default();
        // The rules can be megabytes.
        if card == Card::Rules { settings.tag() } else { serde_json::json!(settings).to_string() }
    }

    pub(super) fn show(&mut self, message: Option<Message>) {
        self.message = message.filter(|message| message.tag == self.settings(message.card).map(Settings::tag));
    }

    /// Shows why a form was refused, and returns the page's status. A stale form's values give way to the current ones.
    pub(super) fn refuse(&mut self, card: Card, problem: &Problem, form: Fields) -> StatusCode {
        let is_stale = problem.code() == StatusCode::PRECONDITION_FAILED;
        self.is_stale = is_stale;
        let advice = if is_stale { " These are the settings now." } else { "" };
        self.message = Some(Message::error(card, format!("Nothing was changed: {}.{advice}", problem.detail)));
        if problem.code() != StatusCode::FORBIDDEN && (!is_stale || card == Card::Rules) {
            self.typed = form;
        }
        match is_stale {
            true => StatusCode::CONFLICT,
            false if self.typed.is_cancelled() => {
                self.message = Some(Message::success(card, "Cancelled. What you typed is not saved.", None));
                StatusCode::OK
            }
            false => problem.code(),
        }
    }

    /// The HTML of a card's message.
    pub(super) fn message(&self, card: Card) -> String {
        self.message.as_ref().filter(|message| message.card == card).map(Message::to_string).unwrap_or_default()
    }

    /// What a field shows: what was typed into it and refused, or else the current setting.
    pub(super) fn value(&self, field: &str) -> String {
        // A refused URI may hold a password or a key.
        let typed = self.typed.get(field).filter(|text| field != "uri" || !text.contains(['@', '?']));
        typed.map_or_else(|| current(&self.policy, &self.environment, field), str::to_owned)
    }

    pub(super) fn is_dataset(&self) -> bool {
        matches!(self.target, Target::Dataset(_))
    }

    pub(super) fn is_own(&self, scope: &str) -> bool {
        self.target.to_string() == scope
    }

    pub(super) fn has_own_policy(&self) -> bool {
        self.policy.own != OwnPolicy::default()
    }
}

/// A setting as its field shows it.
pub(super) fn current(policy: &Policy, environment: &Environment, field: &str) -> String {
    let value = match field {
        "hot_days" => Some(policy.window.hot_days().to_string()),
        "cold_days" => Some(policy.window.cold_days().to_string()),
        "erase_after_days" => policy.erase_after_days.map(|days| days.to_string()),
        "max_bytes" => policy.max_bytes.map(format::exact_bytes),
        "idle_days" => policy.drop_when_idle_days.map(|days| days.to_string()),
        "uri" => environment.cold_tier.clone(),
        _ => None,
    };
    value.unwrap_or_default()
}

/// What a hold's form sends back, so that it cannot release a later hold of the same scope.
pub(super) fn hold_key(hold: Option<&Hold>) -> String {
    hold.map(|hold| hold.at.timestamp_micros().to_string()).unwrap_or_default()
}
