//! Carries out the forms of an environment's page and of a dataset's page.

use axum::http::StatusCode;
use axum::response::Response;
use lake_catalog::{EraseAfter, Hold, Limit, PolicyChange, RetentionWindow, Target};
use lake_engine::wall_clock;
use lake_retention::{
    ClearPolicy, Consent, Edit, Expected, Guarded, HoldReport, Question, ReleaseFilteredHold, ReleaseHold, RemoveRule,
    Retention, SetPolicy, SettingsPart, format, parse,
};

use super::confirmation::Confirmation;
use super::controls::{current, hold_key};
use super::form::Fields;
use super::layout::{Layout, sentence, target_link};
use super::message::{Card, Message};
use super::runs;
use super::session::Visitor;
use crate::agreement::Step;
use crate::api::absolute;
use crate::problem::{Problem, Result};
use crate::record_query::given;

struct Change<'a> {
    visitor: &'a Visitor,
    retention: Retention,
    target: &'a Target,
    form: &'a Fields,
    card: Card,
}

/// The page that follows the form, or else the card that must show why it was refused.
pub(super) async fn carry_out(visitor: &Visitor, target: &Target, form: &Fields) -> Result<Response, (Card, Problem)> {
    let action = form.text("action");
    let card = match action {
        "set-tier" | "clear-tier" => Card::Tier,
        "add-rule" | "remove-rule" => Card::Rules,
        "add-hold" | "release-hold" => Card::Holds,
        "sweep" | "release-brake" | "undo" => Card::Runs,
        _ => Card::Retention,
    };
    let retention = visitor
        .changing(Some(target.environment()).filter(|_| card != Card::Tier))
        .map_err(|problem| (card, problem))?;
    if form.is_cancelled() {
        return Err((card, Problem::bad_request("you cancelled")));
    }
    let change = Change { visitor, retention, target, form, card };
    match change.run(action).await {
        Err(Problem { question: Some(question), .. }) => {
            Ok(Confirmation::of_edit(change.layout(), &target_link(target), form, *question))
        }
        result => result.map_err(|problem| (card, problem)),
    }
}

fn with_warnings(text: &str, warnings: &[impl ToString]) -> String {
    warnings.iter().fold(text.to_owned(), |text, warning| format!("{text} {}", sentence(&warning.to_string())))
}

fn with_failures(text: &str, report: &HoldReport) -> String {
    let failures =
        report.errors.iter().map(|one| format!("the tag of {} could not be changed: {}", one.dataset, one.error));
    with_warnings(text, &Vec::from_iter(failures))
}

impl Change<'_> {
    fn layout(&self) -> Layout {
        let tab = if matches!(self.target, Target::Dataset(_)) { "/datasets" } else { "" };
        self.visitor.layout(Some(self.target.environment()), tab)
    }

    fn confirmation(&self, title: impl Into<String>) -> Confirmation {
        Confirmation::new(self.layout(), &target_link(self.target), self.form, title)
    }

    async fn done(&self, text: &str, tag: Option<String>) -> Result<Response> {
        Ok(Message::success(self.card, text, tag).send_to(&target_link(self.target), self.visitor).await)
    }

    /// Returns the edit's report, and the tag of the card's settings after it.
    async fn apply<E: Edit>(&self, edit: E, part: SettingsPart) -> Result<(E::Report, Option<String>)> {
        let expected = match self.form.get("seen") {
            None => Expected::Anything,
            Some(seen) => {
                serde_json::from_str(seen).map_or_else(|_| Expected::Tags(vec![seen.to_owned()]), Expected::Values)
            }
        };
        let edit = Guarded { edit, target: self.target.clone(), part, expected };
        let (report, tag) = self.retention.apply(&edit, &self.form.agreement().consent(), wall_clock()).await?;
        Ok((report, Some(tag)))
    }

    async fn run(&self, action: &str) -> Result<Response> {
        let (target, form) = (self.target.clone(), self.form);
        match (action, self.target) {
            ("save", _) => self.save().await,
            ("reset", _) => self.reset().await,
            ("set-tier", Target::Environment(name)) => {
                let edit = self.retention.cold_tier(name.clone(), Some(absolute(form.text("uri"))?)).await?;
                self.done(
                    "Saved. The next sweep starts to move old data.",
                    self.apply(edit, SettingsPart::ColdTier).await?.1,
                )
                .await
            }
            ("clear-tier", Target::Environment(name)) => {
                let (_, tag) =
                    self.apply(self.retention.cold_tier(name.clone(), None).await?, SettingsPart::ColdTier).await?;
                self.done("Cleared. Data that has moved stays readable, and is still deleted as it expires.", tag).await
            }
            ("add-rule", _) => {
                let edit = self
                    .retention
                    .rule(target, form.text("rule"), form.text("rule_where"), form.days("rule_days")?)
                    .await?;
                let rules = self.retention.catalog().view().await?.filters(self.target).await?;
                let text = match rules.rules.iter().find(|old| old.name == form.text("rule")) {
                    Some(old) => format!(
                        "Replaced the rule that kept rows for {} where {}.",
                        format::count(old.keep_days.into(), "day"),
                        format::filter(&old.filter)
                    ),
                    None => "Added the rule.".to_owned(),
                };
                let (report, tag) = self.apply(edit, SettingsPart::Rules).await?;
                self.done(&with_warnings(&text, &report.notices), tag).await
            }
            ("remove-rule", _) => {
                let edit = RemoveRule(target, form.text("name").to_owned());
                self.done("Removed the rule.", self.apply(edit, SettingsPart::Rules).await?.1).await
            }
            ("add-hold", _) => self.add_hold().await,
            ("release-hold", _) => self.release_hold().await,
            ("sweep" | "release-brake", Target::Dataset(_)) => {
                let releases_brake = action == "release-brake";
                let title =
                    if releases_brake { "Release the brake, and sweep now?" } else { "Sweep this dataset now?" };
                let step = self.visitor.sweep(Some(target), releases_brake, &form.agreement()).await?;
                Ok(runs::ask_or_follow(step, self.confirmation(title), &self.layout()))
            }
            ("undo", Target::Dataset(id)) => {
                match self.visitor.undo(id, given(form.text("run")), &form.agreement()).await? {
                    Step::Ask(undo, answer) => {
                        let mut page = self.confirmation(format!("Undo run {}?", undo.run));
                        (page.lines, page.is_dangerous) = (format::undo_lines(&undo), false);
                        Ok(page.ask(answer))
                    }
                    Step::Done(report) if report.rows_restored == 0 => {
                        self.done(&format::undo_lines(&report.undo).join(" "), None).await
                    }
                    Step::Done(report) => {
                        let again = " The current policy will expire them again. To keep them, raise the cold days or add a hold before the next sweep.";
                        let again = if report.undo.expires_again { again } else { "" };
                        self.done(&format!("Put back {}.{again}", format::count(report.rows_restored, "row")), None)
                            .await
                    }
                }
            }
            _ => Err(Problem::bad_request("use one of the page's buttons to make a change")),
        }
    }

    /// The days are plain to see on the card, so it names the other settings that go.
    async fn reset(&self) -> Result<Response> {
        let own = self.retention.catalog().view().await?.policy(self.target).await?.own;
        let (report, tag) = self.apply(ClearPolicy(self.target.clone()), SettingsPart::Policy).await?;
        let mut text = match self.target {
            Target::Environment(_) => {
                format!("Reset. The defaults apply to {}.", format::count(report.detached, "dataset"))
            }
            Target::Dataset(_) => "Reset. The environment's policy applies.".to_owned(),
        };
        let days = |days: u32| format::count(days.into(), "day");
        let removed = [
            own.max_bytes.and_then(Limit::value).map(|cap| format!("the cap of {}", format::bytes(cap))),
            own.erase_after_days.and_then(Limit::value).map(|within| format!("erasure within {}", days(within))),
            own.idle_days.and_then(Limit::value).map(|after| format!("the drop after {} idle", days(after))),
        ];
        text.extend(removed.into_iter().flatten().map(|setting| format!(" That removes {setting}.")));
        self.done(&text, tag).await
    }

    /// A dataset gets only the fields that were changed, so that it goes on inheriting the others.
    async fn save(&self) -> Result<Response> {
        let (form, mut view) = (self.form, self.retention.catalog().view().await?);
        let (policy, environment) =
            (view.policy(self.target).await?, view.environment(self.target.environment()).await?);
        drop(view);
        let changed =
            |field| form.get(field).map(str::trim).filter(|text| *text != current(&policy, &environment, field));
        let window = RetentionWindow::new(form.days("hot_days")?, form.days("cold_days")?)?;
        let is_environment = matches!(self.target, Target::Environment(_));
        let mut edit = SetPolicy::new(self.target.clone(), is_environment.then_some(window));
        edit.parts.hot_days = changed("hot_days").map(|_| window.hot_days().into());
        edit.parts.cold_days = changed("cold_days").map(|_| window.cold_days().into());
        edit.parts.erase_after =
            changed("erase_after_days").map(|days| given(days).unwrap_or("off").parse::<EraseAfter>()).transpose()?;
        let cap = changed("max_bytes").map(|size| parse::size_or_off(given(size).unwrap_or("off"))).transpose();
        edit.parts.max_bytes =
            cap.map_err(|rule| Problem::bad_request(format!("the cap cannot be used: {rule}")))?.map(|cap| cap.0);
        let idle_days = |text| given(text).filter(|text| *text != "off").map(|_| form.days("idle_days")).transpose();
        edit.parts.idle_days = changed("idle_days").map(idle_days).transpose()?;
        if !is_environment && edit.parts == PolicyChange::default() {
            return Err(Problem::bad_request("these are already the dataset's settings"));
        }
        let (report, tag) = self.apply(edit, SettingsPart::Policy).await?;
        self.done(&format!("Saved. The policy applies to {}.", format::count(report.attached, "dataset")), tag).await
    }

    async fn add_hold(&self) -> Result<Response> {
        let reason = self.form.text("reason");
        if let Some(filter) = given(self.form.text("hold_where")) {
            let report = self.retention.add_filtered_hold(self.target, filter, reason).await?;
            return self
                .done(
                    &with_warnings(
                        &format!(
                            "Added hold {}. It keeps {}.",
                            report.id,
                            format::count(report.rows_held.unwrap_or_default(), "live row")
                        ),
                        &report.notices,
                    ),
                    None,
                )
                .await;
        }
        if let Some(hold) =
            self.retention.catalog().view().await?.hold(self.target).await?.filter(|hold| hold.reason != reason)
        {
            return Err(Problem::new(StatusCode::CONFLICT, format::hold(&hold)));
        }
        let report = self.retention.add_hold(self.target, reason).await?;
        self.done(&with_failures("Added the hold. Nothing is deleted until it is released.", &report), None).await
    }

    async fn release_hold(&self) -> Result<Response> {
        let id = given(self.form.text("id"))
            .map(str::parse)
            .transpose()
            .map_err(|_| Problem::bad_request("a hold's id is a number"))?;
        let holds = self.retention.catalog().view().await?.holds(Some(self.target.environment())).await?;
        let hold = holds.iter().find(|hold| hold.scope == self.target.to_string() && hold.id == id);
        let key = hold_key(hold);
        if self.form.get("seen").is_some_and(|seen| seen != key) {
            return Err(Problem::new(StatusCode::CONFLICT, "that hold has been released or replaced meanwhile"));
        }
        let (consent, target) = (self.form.agreement().consent(), self.target.clone());
        let text = match id {
            Some(id) => match self.released(&ReleaseFilteredHold(target, id), &consent).await? {
                Err(question) => return Ok(self.ask_to_release(hold, question)),
                Ok(_) => format!("Released hold {id}."),
            },
            None => match self.released(&ReleaseHold(target), &consent).await? {
                Err(question) => return Ok(self.ask_to_release(hold, question)),
                Ok(released) => {
                    with_failures("Released the hold.", &self.retention.remove_hold_tags(self.target, released).await?)
                }
            },
        };
        self.done(&text, None).await
    }

    /// The page asks before every release, even of a hold that keeps no row from going.
    async fn released<E: Edit>(&self, edit: &E, consent: &Consent) -> Result<Result<E::Report, Box<Question>>> {
        if matches!(consent, Consent::None) {
            return Ok(Err(Box::new(self.retention.review(edit, wall_clock()).await?.0)));
        }
        match self.retention.apply(edit, consent, wall_clock()).await {
            Err(lake_retention::Error::NeedsConfirmation { question }) => Ok(Err(question)),
            applied => Ok(Ok(applied?)),
        }
    }

    fn ask_to_release(&self, hold: Option<&Hold>, question: Box<Question>) -> Response {
        let mut page = self.confirmation("Release the hold?");
        page.lines.extend(hold.map(|hold| sentence(&format::hold(hold))));
        let unknown = if question.datasets.iter().any(|one| one.error.is_some()) { "at least " } else { "" };
        page.lines.push(format!(
            "The next sweep then deletes those of its rows that are due and that no other hold keeps: {unknown}{} as of now.",
            format::count(question.rows_deleted(), "row")
        ));
        page.lines.extend(format::also_forgotten(&question));
        page.ask(question.answer().to_string())
    }
}
