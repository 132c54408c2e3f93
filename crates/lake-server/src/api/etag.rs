//! `ETag` and `If-Match`, with which a client keeps from overwriting a change that it has not seen.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::header::{ETAG, IF_MATCH};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use lake_catalog::Target;
use lake_engine::wall_clock;
use lake_retention::{Consent, Edit, Expected, Guarded, Retention, Settings, SettingsPart};
use serde::Serialize;

use super::input::Confirm;
use crate::problem::Result;

/// A JSON answer, with the tag of the settings that it shows.
pub(super) struct Tagged<T>(pub(super) T, pub(super) String);

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        ([(ETAG, format!("\"{}\"", self.1))], Json(self.0)).into_response()
    }
}

/// Read it before the answer, so that a change in between makes the tag stale and not the answer.
pub(super) async fn tag(retention: &Retention, target: &Target, part: SettingsPart) -> Result<String> {
    Ok(Settings::read(&mut retention.catalog().view().await?, target, part).await?.tag())
}

/// What a request that changes settings has agreed to, and which settings it expects to find.
pub(super) struct Conditions {
    pub(super) consent: Consent,
    expected: Expected,
}

impl<S: Send + Sync> FromRequestParts<S> for Conditions {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Response> {
        let Query(confirm) =
            Query::<Confirm>::from_request_parts(parts, state).await.map_err(IntoResponse::into_response)?;
        let given =
            parts.headers.get_all(IF_MATCH).iter().flat_map(|line| line.to_str().unwrap_or_default().split(','));
        // A proxy that compresses an answer marks its tag as weak.
        let tags: Vec<_> = given.map(|tag| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned()).collect();
        let expected = if tags.is_empty() || tags == ["*"] { Expected::Anything } else { Expected::Tags(tags) };
        Ok(Self { consent: confirm.agreement().consent(), expected })
    }
}

impl Conditions {
    pub(super) async fn apply<E: Edit>(
        self,
        retention: &Retention,
        edit: E,
        target: Target,
        part: SettingsPart,
    ) -> Result<Tagged<E::Report>> {
        let edit = Guarded { edit, target, part, expected: self.expected };
        let (report, tag) = retention.apply(&edit, &self.consent, wall_clock()).await?;
        Ok(Tagged(report, tag))
    }
}
