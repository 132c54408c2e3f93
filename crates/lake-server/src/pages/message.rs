//! What a card says about the last change.
//!
//! A success crosses the redirect in the session, on whichever server, and the next page takes it out. So a reload or Back
//! does not show it again.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};

use super::session::Visitor;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum Card {
    Retention,
    Tier,
    Rules,
    Holds,
    Runs,
}

#[derive(Clone, Deserialize, Serialize, Template)]
#[template(path = "message.html")]
pub(super) struct Message {
    pub(super) card: Card,
    text: String,
    pub(super) is_error: bool,
    /// The tag of the card's settings after the change. Beside other settings, the message would mislead.
    pub(super) tag: Option<String>,
}

impl Message {
    pub(super) fn success(card: Card, text: &str, tag: Option<String>) -> Self {
        Self { card, text: text.to_owned(), is_error: false, tag }
    }

    pub(super) fn error(card: Card, text: String) -> Self {
        Self { card, text, is_error: true, tag: None }
    }

    /// Leads to the page at `link`, which shows the message once.
    pub(super) async fn send_to(&self, link: &str, visitor: &Visitor) -> Response {
        // The change has been made, so the page must not report a failure.
        if let Err(error) = visitor.leave_message(&serde_json::json!((link, self)).to_string()).await {
            tracing::warn!(%error, "could not leave a message for the next page");
        }
        Redirect::to(link).into_response()
    }

    /// The message that waits for the page at `link`.
    pub(super) async fn take(link: &str, visitor: &Visitor) -> Option<Self> {
        let text = visitor.take_message().await.ok()??;
        let (page, message): (String, Self) = serde_json::from_str(&text).ok()?;
        (page == link).then_some(message)
    }
}
