//! The page that asks before a change. It sends the same form again, with an answer that covers what it showed.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use lake_retention::{Impact, Question, SettingChange, format};

use super::form::Fields;
use super::layout::{Layout, render, sentence};

/// How many datasets, and how many changes, are listed.
const MAX_LISTED: usize = 20;

/// What a sweep would delete.
pub(super) struct DeletionSummary {
    /// This and the next two counts cover only the datasets that would lose rows.
    rows: u64,
    bytes: u64,
    datasets: u64,
    /// The datasets that could not be read.
    unreadable: u64,
    /// The unreadable datasets first, then those with the most rows due.
    listed: Vec<Impact>,
    unlisted: usize,
}

impl DeletionSummary {
    pub(super) fn of(mut all: Vec<Impact>) -> Self {
        all.sort_by_key(|impact| std::cmp::Reverse((impact.error.is_some(), impact.rows_due)));
        let sum = |of: fn(&Impact) -> u64| all.iter().filter(|impact| impact.loses_rows()).map(of).sum();
        Self {
            rows: sum(|impact| impact.rows_due),
            bytes: sum(|impact| impact.bytes_due),
            datasets: sum(|_| 1),
            unreadable: all.iter().filter(|impact| impact.error.is_some()).count() as u64,
            unlisted: all.split_off(all.len().min(MAX_LISTED)).len(),
            listed: all,
        }
    }
}

#[derive(Template)]
#[template(path = "confirm.html")]
pub(super) struct Confirmation {
    layout: Layout,
    /// Where the form goes, and Cancel too.
    link: String,
    fields: Vec<(String, String)>,
    title: String,
    /// Whether the visitor has already said yes, to something that no longer holds.
    pub(super) is_repeated: bool,
    pub(super) changes: Vec<SettingChange>,
    pub(super) lines: Vec<String>,
    pub(super) points: Vec<String>,
    pub(super) deletions: Option<DeletionSummary>,
    pub(super) notices: Vec<lake_retention::Notice>,
    pub(super) button: &'static str,
    pub(super) is_dangerous: bool,
    /// Whether Cancel sends the fields back, for the form to show them again.
    pub(super) returns_to_form: bool,
}

impl Confirmation {
    pub(super) fn new(layout: Layout, link: &str, form: &Fields, title: impl Into<String>) -> Self {
        Self {
            layout,
            link: link.to_owned(),
            fields: form.0.iter().filter(|(name, _)| name != "agreed").cloned().collect(),
            title: title.into(),
            is_repeated: form.get("agreed").is_some(),
            changes: Vec::new(),
            lines: Vec::new(),
            points: Vec::new(),
            deletions: None,
            notices: Vec::new(),
            button: "Confirm",
            is_dangerous: true,
            returns_to_form: false,
        }
    }

    pub(super) fn of_edit(layout: Layout, link: &str, form: &Fields, question: Question) -> Response {
        let deletes = !question.datasets.is_empty() || !question.roots.is_empty();
        let title = match &question.cold_tier {
            Some(tier) => format!("Move old data to {tier}?"),
            None if deletes => "Delete rows sooner?".to_owned(),
            None if question.changes.iter().any(|change| change.setting == "erase_within") => {
                "Change erasure?".to_owned()
            }
            None => "Make this change?".to_owned(),
        };
        let (mut page, answer) = (Self::new(layout, link, form, title), question.answer().to_string());
        (page.is_dangerous, page.returns_to_form) = (question.cold_tier.is_none(), true);
        page.lines.extend(format::also_forgotten(&question));
        page.lines.extend(question.cold_tier.map(|_| "Once any of a table's data has moved:".to_owned()));
        page.lines.extend(
            question
                .roots
                .iter()
                .map(|root| format!("Tables that appear in {} will expire in the same way.", root.uri)),
        );
        page.points = question.consequences.into_iter().map(str::to_owned).collect();
        page.deletions = deletes.then(|| DeletionSummary::of(question.datasets));
        (page.changes, page.notices) = (question.changes, question.notices);
        page.ask(answer)
    }

    pub(super) fn ask(mut self, answer: String) -> Response {
        self.fields.push(("agreed".to_owned(), answer));
        self.render_with(StatusCode::OK)
    }

    pub(super) fn render_with(&self, status: StatusCode) -> Response {
        render(status, self)
    }
}

fn value(change: &SettingChange, value: &Option<String>) -> String {
    value.as_ref().map_or_else(|| "none".to_owned(), |value| format::value_lines(change, value).join("; "))
}

fn label(change: &SettingChange) -> &str {
    match change.setting.as_str() {
        "keep" => "cold days",
        "hot" => "hot days",
        "erase_within" => "erasure",
        "max_bytes" => "cap",
        "drop_when_idle" => "idle days",
        "cold_tier" => "cold tier",
        other => other,
    }
}
