//! Signing in and out, and making sure that a form was sent from one of lake's own pages.

use std::ops::Deref;
use std::sync::Arc;

use askama::Template;
use axum::Form;
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use chrono::TimeDelta;
use cookie::{Cookie, SameSite};
use lake_catalog::{EnvName, Secret};
use lake_engine::wall_clock;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::layout::{Layout, PageResult, failure, percent_encode, render};
use crate::access::Caller;
use crate::app::App;
use crate::problem::{Problem, Result};

const COOKIE: &str = "lake_session";
const SESSION_LIFETIME: TimeDelta = TimeDelta::hours(12);

/// A caller who has signed in. Extracting it redirects anyone else to the sign-in page.
pub(super) struct Visitor {
    caller: Caller,
    session: Secret,
    demo: bool,
}

impl Deref for Visitor {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl Visitor {
    pub(super) fn layout(&self, environment: Option<&EnvName>, tab: &'static str) -> Layout {
        let (token, environment) = (Some(self.token.clone()), environment.cloned());
        Layout { token, csrf: self.session.proof(), demo: self.demo, environment, tab }
    }
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let lines = parts.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE);
        if let Some(session) = cookie.map(|cookie| Secret::new(cookie.value())) {
            let token = app.retention.catalog().session(&session, wall_clock()).await;
            if let Some(token) = token.map_err(|error| failure(error.into()))? {
                return Ok(Self { caller: Caller::new(token, app), session, demo: app.demo });
            }
        }
        let next = Some(parts.uri.path())
            .filter(|path| is_safe_redirect(path))
            .map(|path| format!("?next={}", percent_encode(path)));
        Err(Redirect::to(&format!("/sign-in{}", next.unwrap_or_default())).into_response())
    }
}

/// Whether it is safe to send somebody to `path` once they have signed in.
fn is_safe_redirect(path: &str) -> bool {
    ["/environments/", "/runs", "/audit"].iter().any(|start| path.starts_with(start))
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

/// A posted form whose origin and CSRF token show that it came from a page served to this visitor.
pub(super) struct VerifiedForm<T>(pub(super) Visitor, pub(super) T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for VerifiedForm<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        check_origin(&parts.headers).map_err(failure)?;
        let visitor = Visitor::from_request_parts(&mut parts, app).await?;
        let bytes = to_bytes(body, usize::MAX).await.map_err(|error| failure(Problem::bad_request(error)))?;
        if !url::form_urlencoded::parse(&bytes)
            .any(|(key, value)| key == "csrf" && visitor.session.is_proved_by(&value))
        {
            return Err(failure(Problem::forbidden("this form is out of date; load the page again")));
        }
        let form = Form::from_request(Request::from_parts(parts, Body::from(bytes)), app).await;
        Ok(Self(visitor, form.map_err(IntoResponse::into_response)?.0))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// SameSite is not enough: the cookie is also sent from other ports and sibling hosts, and sign-in has no cookie yet.
fn check_origin(headers: &HeaderMap) -> Result<()> {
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    token: String,
    next: String,
}

pub(super) async fn form(Query(Credentials { next, .. }): Query<Credentials>) -> Response {
    render(StatusCode::OK, &SignIn { layout: Layout::default(), next, refused: false })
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
            &SignIn { layout: Layout::default(), next: given.next, refused: true },
        ));
    };
    let mut cookie = cookie(session.reveal());
    // lake serves plain HTTP, so only the browser's Origin header shows whether a proxy in front uses TLS.
    cookie.set_secure(text(&headers, "origin").is_some_and(|origin| origin.starts_with("https://")));
    let next = if is_safe_redirect(&given.next) { &given.next } else { "/" };
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response())
}

pub(super) async fn sign_out(
    State(app): State<Arc<App>>,
    VerifiedForm(visitor, _): VerifiedForm<IgnoredAny>,
) -> PageResult {
    app.retention.catalog().end_session(&visitor.session).await?;
    let mut cookie = cookie("");
    cookie.make_removal();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/sign-in")).into_response())
}
