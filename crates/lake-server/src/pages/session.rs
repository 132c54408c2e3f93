//! Signing in and out.

use std::ops::Deref;
use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::extract::{FromRequestParts, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use chrono::TimeDelta;
use cookie::{Cookie, SameSite};
use lake_catalog::{EnvName, Secret};
use lake_engine::wall_clock;
use serde::Deserialize;

use super::layout::{Layout, PageResult, failure, query, render};
use crate::access::Caller;
use crate::app::App;
use crate::problem::{Problem, Result};

const COOKIE: &str = "lake_session";
const SESSION_LIFETIME: TimeDelta = TimeDelta::hours(12);

/// A caller who has signed in. Extracting it redirects anyone else to the sign-in page.
pub(super) struct Visitor {
    caller: Caller,
    pub(super) session: Secret,
    app: Arc<App>,
}

impl Deref for Visitor {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl Visitor {
    pub(super) async fn leave_message(&self, message: &str) -> lake_catalog::Result<()> {
        self.app.retention.catalog().leave_message(&self.session, Some(message)).await
    }

    pub(super) async fn take_message(&self) -> lake_catalog::Result<Option<String>> {
        self.app.retention.catalog().take_message(&self.session).await
    }

    pub(super) fn layout(&self, environment: Option<&EnvName>, tab: &'static str) -> Layout {
        let (token, environment) = (Some(self.token.clone()), environment.cloned());
        Layout { token, csrf: self.session.proof(), demo: self.app.demo, environment, tab }
    }
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        if let Some(session) = session_in(&parts.headers).map(Secret::new) {
            let token = app.retention.catalog().session(&session, wall_clock()).await;
            if let Some(token) = token.map_err(|error| failure(error.into()))? {
                return Ok(Self { caller: Caller::new(token, app).await.map_err(failure)?, session, app: app.clone() });
            }
        }
        let next = parts.uri.path_and_query().map(|path| path.as_str()).filter(|path| is_safe_redirect(path));
        let lost = if parts.method.is_safe() || next.is_none() { "" } else { "true" };
        let query = query(&[("next", next.unwrap_or_default()), ("lost", lost)]);
        Err(Redirect::to(format!("/sign-in{query}").trim_end_matches('?')).into_response())
    }
}

/// Whether it is safe to send somebody to `path` once they have signed in.
fn is_safe_redirect(path: &str) -> bool {
    ["/environments/", "/runs", "/erasures", "/audit"].iter().any(|start| path.starts_with(start))
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

fn session_in(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == COOKIE)
        .map(|cookie| cookie.value().to_owned())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// SameSite is not enough: the cookie is also sent from other ports and sibling hosts, and sign-in has no cookie yet.
pub(super) fn check_origin(headers: &HeaderMap) -> Result<()> {
    let is_own = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    };
    if is_own { Ok(()) } else { Err(Problem::forbidden("this form was sent from another site")) }
}

fn cookie(value: &str) -> Cookie<'_> {
    Cookie::build((COOKIE, value)).path("/").http_only(true).same_site(SameSite::Strict).build()
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    layout: Layout,
    next: String,
    refused: bool,
    lost: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    token: String,
    next: String,
    /// Whether a form was sent after the sign-in had ended.
    lost: bool,
}

pub(super) async fn form(Query(Credentials { next, lost, .. }): Query<Credentials>) -> Response {
    render(StatusCode::OK, &SignIn { layout: Layout::default(), next, refused: false, lost })
}

pub(super) async fn sign_in(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Form(given): Form<Credentials>,
) -> PageResult {
    check_origin(&headers)?;
    let (token, now) = (Secret::new(given.token.trim()), wall_clock());
    let Some(session) = app.retention.catalog().start_session(&token, now, now + SESSION_LIFETIME).await? else {
        return Ok(render(
            StatusCode::FORBIDDEN,
            &SignIn { layout: Layout::default(), next: given.next, refused: true, lost: given.lost },
        ));
    };
    let mut cookie = cookie(session.reveal());
    // lake serves plain HTTP, so only the browser's Origin header shows whether a proxy in front uses TLS.
    cookie.set_secure(text(&headers, "origin").is_some_and(|origin| origin.starts_with("https://")));
    let next = if is_safe_redirect(&given.next) { &given.next } else { "/" };
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response())
}

/// It needs no CSRF token, so that it also works from a tab that is older than the sign-in.
pub(super) async fn sign_out(State(app): State<Arc<App>>, headers: HeaderMap) -> PageResult {
    check_origin(&headers)?;
    if let Some(session) = session_in(&headers) {
        app.retention.catalog().end_session(&Secret::new(session)).await?;
    }
    let mut cookie = cookie("");
    cookie.make_removal();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/sign-in")).into_response())
}
