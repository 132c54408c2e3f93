//! Wraps every request: limits its body, gives all errors one format, and adds the security headers.

use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};

use crate::app::Routes;
use crate::pages;
use crate::problem::{MEDIA_TYPE, Problem, Result};

const MAX_BODY_BYTES: usize = 16 << 10;
/// For the routes that take a filter, or values to forget.
const MAX_FILTER_BODY_BYTES: usize = 2_000_000;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                                       connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) fn wrap(routes: Routes) -> Routes {
    routes.fallback(async || StatusCode::NOT_FOUND).layer(from_fn(handle))
}

async fn handle(request: Request, next: Next) -> Response {
    let is_page = !["/api/", "/metrics", "/healthz"].iter().any(|prefix| request.uri().path().starts_with(prefix));
    let refuse = |problem: Problem| if is_page { pages::failure(problem) } else { problem.into_response() };
    let mut response = match with_whole_body(request).await {
        Ok(request) if request.method().is_safe() => next.run(request).await,
        // A change runs to its end, and so reaches the audit log, even if the caller disconnects.
        Ok(request) => tokio::spawn(next.run(request)).await.unwrap_or_else(|error| refuse(Problem::internal(error))),
        Err(problem) => refuse(problem),
    };

    // axum rejects a bad path, query, form or method with plain text or an empty body. Convert those to lake's format.
    let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    if response.status().is_client_error() && kind != MEDIA_TYPE && !kind.starts_with("text/html") {
        let (parts, body) = response.into_parts();
        let text = to_bytes(body, 2 * MAX_BODY_BYTES).await.unwrap_or_default();
        response = refuse(match parts.status {
            StatusCode::NOT_FOUND => Problem::new(parts.status, "nothing is at this address"),
            StatusCode::METHOD_NOT_ALLOWED => Problem::new(parts.status, "this address does not accept that method"),
            status => Problem::new(status, String::from_utf8_lossy(&text)),
        });
        response.headers_mut().extend(parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Buffers the body. One whose declared length is over the limit is refused without being read.
async fn with_whole_body(request: Request) -> Result<Request> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let takes_more =
        ["/rules/{rule}", "/holds", "/erasures", "/datasets/{name}"].iter().any(|end| route.ends_with(end));
    let limit = if takes_more { MAX_FILTER_BODY_BYTES } else { MAX_BODY_BYTES };
    let too_long = || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body may have at most {limit} bytes"));
    let (parts, body) = request.into_parts();
    if body.size_hint().lower() > limit as u64 {
        return Err(too_long());
    }
    match tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, limit)).await {
        Ok(bytes) => Ok(Request::from_parts(parts, Body::from(bytes.map_err(|_| too_long())?))),
        Err(_) => {
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive in {BODY_TIMEOUT:?}")))
        }
    }
}
