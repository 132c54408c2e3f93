//! A posted form, once it is certain that it came from one of lake's own pages.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::response::Response;

use super::confirmation::Confirmation;
use super::layout::failure;
use super::session::{Visitor, check_origin};
use crate::agreement::Agreement;
use crate::app::App;
use crate::problem::{Problem, Result};

/// A form's fields, as they were typed. It does not implement `Debug`, since they may be values to forget.
#[derive(Clone, Default)]
pub(super) struct Fields(pub(super) Vec<(String, String)>);

impl Fields {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Without the spaces around it. A missing field is empty.
    pub(super) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default().trim()
    }

    pub(super) fn days(&self, name: &str) -> Result<i64> {
        let text = self.text(name);
        lake_retention::parse::days(text)
            .map_err(|_| Problem::bad_request(format!("{text:?} is not a whole number of days")))
    }

    /// Whether it comes from a question's Cancel.
    pub(super) fn is_cancelled(&self) -> bool {
        self.get("cancel").is_some()
    }

    pub(super) fn agreement(&self) -> Agreement {
        self.get("agreed")
            .filter(|_| !self.is_cancelled())
            .map_or(Agreement::None, |answer| Agreement::To(answer.to_owned()))
    }
}

/// A form whose origin and CSRF token show that it came from a page served to this visitor.
pub(super) struct VerifiedForm(pub(super) Visitor, pub(super) Fields);

impl FromRequest<Arc<App>> for VerifiedForm {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        check_origin(&parts.headers).map_err(failure)?;
        let visitor = Visitor::from_request_parts(&mut parts, app).await?;
        let bytes = to_bytes(body, usize::MAX).await.map_err(|error| failure(Problem::bad_request(error)))?;
        let (proofs, fields): (Vec<_>, Vec<_>) =
            url::form_urlencoded::parse(&bytes).into_owned().partition(|(key, _)| key == "csrf");
        if proofs.iter().any(|(_, proof)| visitor.session.is_proved_by(proof)) {
            return Ok(Self(visitor, Fields(fields)));
        }
        // It goes without its yes, so that whatever needs one is shown again.
        let mut page =
            Confirmation::new(visitor.layout(None, ""), parts.uri.path(), &Fields(fields), "Send this form again?");
        page.lines.push("This form is from before your last sign-in, so nothing was changed.".to_owned());
        (page.button, page.is_repeated, page.is_dangerous) = ("Send it again", false, false);
        Err(page.render_with(StatusCode::FORBIDDEN))
    }
}
