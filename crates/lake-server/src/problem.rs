//! Every refusal and failure, as an RFC 9457 problem document.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lake_retention::Question;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request was refused or has failed.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    r#type: &'static str,
    /// The name of the status.
    pub(crate) title: &'static str,
    pub(crate) status: u16,
    /// The cause, and the next step.
    pub(crate) detail: String,
    /// What the change would delete or move, if it needs `?confirm=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) question: Option<Box<Question>>,
    /// What an undo or a forget would do, if it needs `?confirm=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    plan: Option<Box<Value>>,
    /// Send it back as `?answer=` in place of `?confirm=true`, to agree only to what this problem showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: lake_retention::format::shortened(&detail.to_string()),
            question: None,
            plan: None,
            answer: None,
        }
    }

    pub(crate) fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn forbidden(detail: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    fn needs_a_yes(what: impl Display, answer: String) -> Self {
        let detail = format!("{what}: repeat the request with ?confirm=true");
        Self { answer: Some(answer), ..Self::new(StatusCode::CONFLICT, detail) }
    }

    /// `what` says what needs confirmation.
    pub(crate) fn asking(what: impl Display, question: Box<Question>) -> Self {
        let answer = question.answer().to_string();
        Self { question: Some(question), ..Self::needs_a_yes(what, answer) }
    }

    pub(crate) fn showing(what: &str, plan: impl Serialize, answer: String) -> Self {
        Self { plan: Some(Box::new(json!(plan))), ..Self::needs_a_yes(what, answer) }
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        Self::with_logged_cause(StatusCode::INTERNAL_SERVER_ERROR, "lake has a bug", cause)
    }

    /// The cause goes only to the log, because the caller may have no token.
    fn with_logged_cause(status: StatusCode, summary: &str, cause: impl Display) -> Self {
        tracing::error!(cause = ?cause.to_string(), "{summary}");
        Self::new(status, format!("{summary}; the server's log has the cause"))
    }

    pub(crate) fn code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.code(), [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<lake_catalog::Error> for Problem {
    fn from(error: lake_catalog::Error) -> Self {
        use lake_catalog::Error::*;
        match error {
            Invalid { .. } => Self::bad_request(error),
            UnknownEnvironment { .. }
            | UnknownDataset { .. }
            | UnknownErasure { .. }
            | UnknownRule { .. }
            | UnknownHold { .. } => Self::new(StatusCode::NOT_FOUND, error),
            SystemEnvironment { .. } => Self::forbidden(error),
            Taken { .. } | Held { .. } => Self::new(StatusCode::CONFLICT, error),
            Locked | ReadOnly => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            _ => Self::with_logged_cause(StatusCode::SERVICE_UNAVAILABLE, "the catalog cannot be used", error),
        }
    }
}

impl From<lake_retention::Error> for Problem {
    fn from(error: lake_retention::Error) -> Self {
        use lake_engine::Error::{BadFilter, BadSelector, BadUri, NoSuchColumn, Unsupported};
        use lake_retention::Error::*;
        let detail = error.to_string();
        match error {
            Catalog { source } => source.into(),
            NeedsConfirmation { question } => Self::asking(detail, question),
            Stale { .. } => Self::new(StatusCode::PRECONDITION_FAILED, detail),
            CannotForget { .. }
            | FutureSweep { .. }
            | Engine {
                source: BadUri { .. } | BadFilter { .. } | BadSelector { .. } | NoSuchColumn { .. } | Unsupported { .. },
            } => Self::bad_request(detail),
            Engine { .. } => Self::new(StatusCode::BAD_GATEWAY, detail),
            _ => Self::new(StatusCode::CONFLICT, detail),
        }
    }
}

#[cfg(test)]
mod tests {
    use lake_engine::{Capability, Error};

    use super::Problem;

    #[test]
    fn a_setting_that_the_engine_does_not_support_is_a_bad_request() {
        let error = lake_retention::Error::from(Error::Unsupported { capability: Capability::ColdTier });
        let problem = Problem::from(error);
        assert_eq!(problem.status, 400);
        assert!(problem.detail.contains("cold tier"), "{problem:?}");
    }
}
