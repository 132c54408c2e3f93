//! What a card says about the last change.
//!
//! A success crosses the redirect in a cookie that the next page removes, so that a reload or Back does not show it again.

use askama::Template;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};

use super::layout::percent_encode;
use super::session::{cookie, cookie_of};

const COOKIE: &str = "lake_message";
/// A browser drops a cookie of more than 4 kB.
const MAX_CHARS: usize = 400;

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
        let cut = text.char_indices().nth(MAX_CHARS).map(|(end, _)| format!("{}…", &text[..end]));
        Self { card, text: cut.unwrap_or_else(|| text.to_owned()), is_error: false, tag }
    }

    pub(super) fn error(card: Card, text: String) -> Self {
        Self { card, text, is_error: true, tag: None }
    }

    /// Leads to the page at `link`, which shows the message once.
    pub(super) fn send_to(&self, link: &str) -> Response {
        let value = percent_encode(&serde_json::json!((link, self)).to_string());
        let mut cookie = cookie(COOKIE, &value);
        cookie.set_max_age(cookie::time::Duration::minutes(1));
        ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(link)).into_response()
    }

    /// The message that waits for the page at `link`. Its response must go through [`Message::mark_as_shown`].
    pub(super) fn waiting(headers: &HeaderMap, link: &str) -> Option<Self> {
        let value = cookie_of(headers, COOKIE)?;
        let (json, _) = url::form_urlencoded::parse(value.as_bytes()).next()?;
        let (page, message): (String, Self) = serde_json::from_str(&json).ok()?;
        (page == link).then_some(message)
    }

    pub(super) fn mark_as_shown(headers: &HeaderMap, mut response: Response) -> Response {
        let mut removal = cookie(COOKIE, "");
        removal.make_removal();
        let removal = HeaderValue::try_from(removal.to_string()).ok().filter(|_| cookie_of(headers, COOKIE).is_some());
        response.headers_mut().extend(removal.map(|removal| (header::SET_COOKIE, removal)));
        response
    }
}
