//! Turns an object store's error into one line that says why the request failed.
//!
//! The original error quotes the response, and S3's response to a bad signature quotes the request with its access key
//! and session token. So only the response's code and message are kept.

use std::error::Error as StdError;

use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};
use url::Url;

/// Labels that [`explain`] puts in an error's text, where the store's name would be.
///
/// Lance often turns an error into a string as it passes it on, so a type would not survive. Code tests for a label and
/// never for a message's wording, and [`without_labels`] removes the labels before a user sees them.
const TRANSIENT: &str = "bucket:transient";
const MISSING_BUCKET: &str = "bucket:missing";
const OTHER: &str = "bucket";
pub(crate) const DISK: &str = "disk";
const LABELS: [&str; 4] = [TRANSIENT, MISSING_BUCKET, OTHER, DISK];

const WITHOUT_BULK_DELETE: &str = "If it cannot delete several files in one request, set AWS_DISABLE_BULK_DELETE=true";

/// How `object_store` displays the store's name.
fn displayed(label: &str) -> String {
    format!("Generic {label} error: ")
}

/// Whether a request timed out or its connection was cut. The store's client does not retry these, although another
/// attempt may well succeed.
pub(crate) fn is_transient(error: &lance::Error) -> bool {
    error.to_string().contains(&displayed(TRANSIENT))
}

/// Whether the bucket itself does not exist.
pub(crate) fn is_missing(error: &lance::Error) -> bool {
    error.to_string().contains(&displayed(MISSING_BUCKET))
}

pub(crate) fn without_labels(message: String) -> String {
    let of_libraries = ["N/A", "S3", "GCS", "MicrosoftAzure", "LocalFileSystem", "NamespaceCredentialsProvider"];
    let message =
        LABELS.into_iter().chain(of_libraries).fold(message, |message, label| message.replace(&displayed(label), ""));
    [
        "Wrapped error: ",
        "Invalid user input: ",
        "LanceError(Arrow): ",
        "LanceError(Index): ",
        "LanceError(Schema): ",
        "External error: ",
    ]
    .into_iter()
    .fold(message, |message, prefix| message.replace(prefix, ""))
}

/// Whether a bucket or a disk is the cause, so that the same call may succeed another time.
pub(crate) fn is_of_a_store(error: &lance::Error) -> bool {
    let text = error.to_string();
    matches!(error, lance::Error::IO { .. })
        || text.contains("(os error ")
        || LABELS.into_iter().any(|label| text.contains(&displayed(label)))
}

/// The error for a file that a store still has after it has been told to delete it.
pub(crate) fn not_deleted() -> Error {
    let message = format!("the store did not delete a file that it has. {WITHOUT_BULK_DELETE}");
    Error::Generic { store: OTHER, source: message.into() }
}

/// Returns the same kind of error with a one-line cause. A missing bucket is the exception: it is not reported as
/// `NotFound`, which callers would take for a missing file.
pub(super) fn explain(error: Error, bucket: &str) -> Error {
    let text = error.to_string();
    let code = between(&text, "<Code>", "</Code>").or_else(|| between(&text, "(code: ", ")"));
    let (label, message) = cause(&error, &text, code, bucket);
    let lacks_the_call = ["400", "404", "405", "501"].iter().any(|status| text.contains(&format!("code: {status}")));
    if label == OTHER && lacks_the_call && text.contains("?delete") {
        let source = format!("{message} to a bulk delete. {WITHOUT_BULK_DELETE}").into();
        return Error::Generic { store: OTHER, source };
    }
    let source = message.into();
    match error {
        Error::NotFound { path, .. } if code != Some("NoSuchBucket") => Error::NotFound { path, source },
        Error::AlreadyExists { path, .. } => Error::AlreadyExists { path, source },
        Error::Precondition { path, .. } => Error::Precondition { path, source },
        Error::NotFound { .. }
        | Error::Generic { .. }
        | Error::PermissionDenied { .. }
        | Error::Unauthenticated { .. } => Error::Generic { store: label, source },
        error => error,
    }
}

/// Explains a failure to open a bucket. With no region and no endpoint set, opening one asks AWS for its region.
pub(crate) fn explain_open_error(error: lance::Error, bucket: &str) -> lance::Error {
    if !error.to_string().contains("resolve region") {
        return error;
    }
    lance::Error::io(format!("cannot reach AWS to learn the region of `{bucket}`; set AWS_REGION, or AWS_ENDPOINT"))
}

/// The error's label, and one line that says what happened.
fn cause(error: &Error, text: &str, code: Option<&str>, bucket: &str) -> (&'static str, String) {
    let chain = || std::iter::successors(Some(error as &dyn StdError), |&error| error.source());
    let url = text.split_whitespace().find(|word| word.starts_with("http")).and_then(|word| Url::parse(word).ok());
    let endpoint = url.map_or_else(|| "the endpoint".to_owned(), |url| url.origin().ascii_serialization());
    let status = between(text, "status code: ", ":");
    let answer = match (code, between(text, "<Message>", "</Message>")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => code.or(status).unwrap_or_default().to_owned(),
    };
    let root = chain().last().map(ToString::to_string).unwrap_or_default();
    let transport = chain().find_map(|error| error.downcast_ref::<HttpError>()).map(HttpError::kind);
    let denied = status.is_some_and(|status| status.starts_with("401") || status.starts_with("403"));
    let message = match (code, transport) {
        (Some("NoSuchBucket"), _) => {
            return (MISSING_BUCKET, format!("the bucket `{bucket}` does not exist at {endpoint}"));
        }
        (Some("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken"), _) => {
            format!("access to `{bucket}` was denied because of the credentials ({answer})")
        }
        _ if denied || code == Some("AccessDenied") => format!("access to `{bucket}` was denied ({answer})"),
        _ if !answer.is_empty() => format!("{endpoint} answered {answer}"),
        (_, Some(HttpErrorKind::Timeout)) => {
            return (TRANSIENT, format!("{endpoint} did not answer: the request timed out"));
        }
        (_, Some(HttpErrorKind::Interrupted | HttpErrorKind::Decode)) => {
            return (TRANSIENT, format!("{endpoint} did not finish: the connection was cut"));
        }
        (_, Some(_)) if root.contains("scheme is not allowed") => {
            format!("the endpoint {endpoint} has no TLS; set AWS_ALLOW_HTTP=true to use it")
        }
        (_, Some(HttpErrorKind::Request)) => {
            return (TRANSIENT, format!("{endpoint} did not answer: the connection was cut ({root})"));
        }
        (_, Some(_)) => format!("cannot reach the endpoint {endpoint}: {root}"),
        _ if text.contains("Failed to get AWS credentials") => {
            "found no AWS credentials in the variables, the profile or the machine's role".to_owned()
        }
        _ if text.contains("invalid list response") => format!("{endpoint} does not answer like an S3 endpoint"),
        _ => root,
    };
    (OTHER, message)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

#[cfg(test)]
mod tests {
    use object_store::Error;
    use object_store::client::{HttpError, HttpErrorKind};

    use super::{explain, is_missing, is_transient};
    use crate::failure::message_of;

    #[test]
    fn only_the_code_and_the_message_of_a_response_are_kept() {
        let source = "Error performing GET http://user:hunter2@127.0.0.1:9/b/k in 1ms - Server returned non-2xx status \
                      code: 403 Forbidden: <Error><Code>SignatureDoesNotMatch</Code><Message>No match.</Message>\
                      <CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
        let error = explain(Error::PermissionDenied { path: "k".into(), source: source.into() }, "b");
        assert!(error.to_string().ends_with("denied because of the credentials (SignatureDoesNotMatch: No match.)"));
        assert!(!format!("{error:?}").contains("hunter2"));
    }

    #[test]
    fn a_missing_bucket_is_not_a_missing_file() {
        let missing = |code| Error::NotFound { path: "k".into(), source: format!("<Code>{code}</Code>").into() };
        assert!(matches!(explain(missing("NoSuchKey"), "b"), Error::NotFound { .. }));
        assert!(matches!(explain(missing("NoSuchBucket"), "b"), Error::Generic { .. }));
        assert!(is_missing(&explain(missing("NoSuchBucket"), "b").into()));
        assert!(!is_missing(&explain(missing("NoSuchKey"), "b").into()));
    }

    #[test]
    fn a_timeout_is_still_transient_as_text_and_users_do_not_see_its_label() {
        let as_text = |kind| {
            let source = HttpError::new(kind, std::io::Error::other("no luck")).into();
            lance::Error::io(explain(Error::Generic { store: "S3", source }, "b").to_string())
        };
        let (timeout, refused) = (as_text(HttpErrorKind::Timeout), as_text(HttpErrorKind::Connect));
        assert!(is_transient(&timeout) && !is_transient(&refused));
        assert_eq!(message_of(&timeout), "the endpoint did not answer: the request timed out");
    }
}
