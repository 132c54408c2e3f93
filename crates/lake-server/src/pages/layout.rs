//! What surrounds every page, and the page that stands for a failure.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use lake_catalog::{DatasetId, EnvName, Token};

use crate::problem::Problem;

pub(super) type Page = Result<Response, Failed>;

/// A problem, to be shown to a person.
pub(super) struct Failed(Problem);

impl<E: Into<Problem>> From<E> for Failed {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        failure(self.0)
    }
}

#[derive(Default)]
pub(super) struct Frame {
    pub(super) token: Option<Token>,
    /// What each form must send back.
    pub(super) csrf: String,
    pub(super) demo: bool,
    /// The environment whose tabs to show.
    pub(super) environment: Option<EnvName>,
    /// The last piece of the address of the current tab.
    pub(super) tab: &'static str,
}

impl Frame {
    pub(super) fn tabs(&self) -> [(&'static str, &'static str); 4] {
        [("", "Lake Storage"), ("/datasets", "Datasets"), ("/runs", "Runs"), ("/audit", "Audit log")]
    }

    /// Where the tabs' addresses start.
    pub(super) fn base(&self) -> String {
        self.environment.as_ref().map(environment_link).unwrap_or_default()
    }
}

pub(super) fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub(super) fn environment_link(name: &EnvName) -> String {
    format!("/environments/{}", encoded(name.as_str()))
}

pub(super) fn dataset_link(id: &DatasetId) -> String {
    format!("{}/datasets/{}", environment_link(id.environment()), encoded(id.name()))
}

/// An error's text, as a sentence.
pub(super) fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub(super) fn render(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => (status, Html(html)).into_response(),
        Err(error) => Problem::internal(error).into_response(),
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure {
    frame: Frame,
    problem: Problem,
}

pub(crate) fn failure(problem: Problem) -> Response {
    render(problem.code(), &Failure { frame: Frame::default(), problem })
}
