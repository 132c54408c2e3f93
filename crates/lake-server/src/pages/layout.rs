//! The layout that every page shares, the links between pages, and the error page.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use lake_catalog::{DatasetId, EnvName, Target, Token};
use serde::de::DeserializeOwned;

use crate::problem::Problem;

pub(super) type PageResult = Result<Response, PageError>;

/// A problem that is rendered as an HTML page instead of JSON.
pub(super) struct PageError(Problem);

impl<E: Into<Problem>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        failure(self.0)
    }
}

#[derive(Default)]
pub(super) struct Layout {
    pub(super) token: Option<Token>,
    /// The CSRF token that each form must send back.
    pub(super) csrf: String,
    pub(super) demo: bool,
    /// The environment whose tabs to show.
    pub(super) environment: Option<EnvName>,
    /// The current tab's path, relative to [`Layout::base`].
    pub(super) tab: &'static str,
}

impl Layout {
    pub(super) fn tabs(&self) -> [(&'static str, &'static str); 5] {
        [
            ("", "Lake Storage"),
            ("/datasets", "Datasets"),
            ("/runs", "Runs"),
            ("/erasures", "Erasures"),
            ("/audit", "Audit log"),
        ]
    }

    /// The path that all tabs start with.
    pub(super) fn base(&self) -> String {
        self.environment.as_ref().map(environment_link).unwrap_or_default()
    }
}

pub(super) fn percent_encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub(super) fn environment_link(name: &EnvName) -> String {
    format!("/environments/{}", percent_encode(name.as_str()))
}

pub(super) fn dataset_link(id: &DatasetId) -> String {
    format!("{}/datasets/{}", environment_link(id.environment()), percent_encode(id.name()))
}

/// The link of a dataset that a record names. A followed directory has none.
pub(super) fn link_of(name: &str) -> Option<String> {
    name.parse().ok().as_ref().map(dataset_link)
}

pub(super) fn target_link(target: &Target) -> String {
    match target {
        Target::Environment(name) => environment_link(name),
        Target::Dataset(id) => dataset_link(id),
    }
}

/// A query that starts with `?`. It leaves out the empty values.
pub(super) fn query(pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
}

/// The value of a `select`. The empty one is `None`.
pub(super) fn choice<T: DeserializeOwned>(name: &str, text: &str) -> Result<Option<T>, Problem> {
    let parse = || {
        serde_json::from_value(text.into())
            .map_err(|_| Problem::bad_request(format!("{text:?} is not a choice for `{name}`")))
    };
    (!text.is_empty()).then(parse).transpose()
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
    layout: Layout,
    problem: Problem,
}

pub(crate) fn failure(problem: Problem) -> Response {
    render(problem.code(), &Failure { layout: Layout::default(), problem })
}
