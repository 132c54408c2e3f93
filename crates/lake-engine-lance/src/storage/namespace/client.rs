//! Calls a namespace through Lance's client, with a time limit, retries and errors that hold no secret.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use lake_engine::{Store, is_under};
use lance_namespace::models::{
    DescribeTableRequest, DescribeTableResponse, ListNamespacesRequest, ListTablesRequest, NamespaceExistsRequest,
};
use lance_namespace::{ErrorCode, LanceNamespace, NamespaceError};
use lance_namespace_impls::{RestNamespace, RestNamespaceBuilder};

use super::address::{Address, MAX_LEVELS};
use crate::storage::store_options::{Variables, resolve};

/// Lance's client would wait for ever.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The most items or pages of one list, and the most child namespaces.
const MAX_ITEMS: usize = 1_000_000;
const MAX_MESSAGE: usize = 200;

/// The header that an option gives: `token`, or `header.NAME`.
pub(crate) fn header_name(key: &str) -> Option<&str> {
    let is_a_name = |name: &&str| {
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    if key == "token" { Some("authorization") } else { key.strip_prefix("header.").filter(is_a_name) }
}

/// An engine's clients, one for each server. It has no `Debug`, because the options are secrets.
pub(crate) struct Namespaces {
    /// For a server that is in no store.
    pub(crate) options: HashMap<String, String>,
    stores: Vec<Store>,
    variables: Variables,
    opened: Mutex<HashMap<String, Arc<Namespace>>>,
}

impl Namespaces {
    pub(crate) fn new(options: HashMap<String, String>, stores: &[Store], variables: Variables) -> Self {
        Self { options, stores: stores.to_vec(), variables, opened: Mutex::default() }
    }

    pub(crate) fn at(&self, server: &str) -> lance::Result<Arc<Namespace>> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(namespace) = opened.get(server) {
            return Ok(namespace.clone());
        }
        let store = self.stores.iter().filter(|store| is_under(&store.prefix, server));
        let options = match store.max_by_key(|store| store.prefix.len()) {
            Some(store) => resolve(store, self.variables).map_err(lance::Error::io)?,
            None => self.options.clone(),
        };
        Ok(opened.entry(server.to_owned()).or_insert(Arc::new(Namespace::new(server, options)?)).clone())
    }
}

/// A failed call. Its message may be shown.
#[derive(Debug)]
pub(crate) struct CallError {
    pub(crate) code: ErrorCode,
    message: String,
}

impl CallError {
    /// Whether the server may have carried the call out, or may do so if it is asked again.
    pub(super) fn is_unsure(&self) -> bool {
        matches!(self.code, ErrorCode::ServiceUnavailable | ErrorCode::Internal | ErrorCode::Throttling)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self.code, ErrorCode::TableNotFound | ErrorCode::NamespaceNotFound)
    }
}

impl From<CallError> for lance::Error {
    fn from(error: CallError) -> Self {
        Self::io(error.message)
    }
}

fn name_of(id: &[String]) -> String {
    if id.is_empty() { "its root".to_owned() } else { format!("`{}`", id.join("/").escape_debug()) }
}

fn is_endless() -> CallError {
    let message = format!("the namespace gives a list that repeats itself, or has over {MAX_ITEMS} items");
    CallError { code: ErrorCode::InvalidInput, message }
}

pub(crate) struct Namespace {
    pub(super) rest: Arc<RestNamespace>,
    secrets: Vec<String>,
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Namespace")
    }
}

impl Namespace {
    fn new(server: &str, options: HashMap<String, String>) -> lance::Result<Self> {
        let mut builder = RestNamespaceBuilder::new(server);
        // The token comes last, so that it replaces a header of the same name.
        for (key, value) in BTreeMap::from_iter(&options) {
            // Lance's client leaves out a header that it cannot send, and says nothing.
            let can_be_sent = value.chars().all(|letter| letter == ' ' || letter.is_ascii_graphic());
            let refuse = || lance::Error::io(format!("the namespace's `{key}` has a character that cannot be sent"));
            let name = header_name(key).filter(|_| can_be_sent).ok_or_else(refuse)?;
            builder = builder.header(
                name.to_ascii_lowercase(),
                if key == "token" { format!("Bearer {value}") } else { value.clone() },
            );
        }
        let secrets = options.values().filter_map(|value| value.split(' ').next_back()).filter(|word| word.len() > 3);
        Ok(Self { rest: Arc::new(builder.build()), secrets: secrets.map(str::to_owned).collect() })
    }

    fn explain(&self, verb: &str, error: &lance::Error) -> CallError {
        let known = match error {
            lance::Error::Namespace { source, .. } => source.downcast_ref::<NamespaceError>(),
            _ => None,
        };
        let (code, text) =
            known.map_or((ErrorCode::Internal, "its answer is incomplete"), |known| (known.code(), known.message()));
        let status =
            text.strip_prefix("Failed to parse error response: status=").and_then(|rest| rest.split(',').next());
        let code = match status.and_then(|status| status.get(..3)) {
            Some("401") => ErrorCode::Unauthenticated,
            Some("403") => ErrorCode::PermissionDenied,
            Some("404" | "405" | "501") => ErrorCode::Unsupported,
            _ => code,
        };
        // A body that is not the protocol's, or that cannot be parsed, may quote the request or vended credentials.
        let (code, cause) = match status {
            _ if matches!(code, ErrorCode::Unauthenticated | ErrorCode::PermissionDenied) => (
                code,
                "it denied access. Check the token in LAKE_NAMESPACE_TOKEN, or in its store's variable".to_owned(),
            ),
            Some(status) => (code, format!("it answered {status}")),
            None if text.starts_with("Failed to parse response") => {
                (code, "its answer is not in Lance's REST protocol".to_owned())
            }
            None if text.starts_with("Failed to execute request") => {
                let cause =
                    if text.contains("ertificate") { "its certificate is not trusted" } else { "it cannot be reached" };
                (code, cause.to_owned())
            }
            None => {
                let text = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "…"));
                (code, text.chars().filter(|letter| !letter.is_control()).take(MAX_MESSAGE).collect())
            }
        };
        CallError { code, message: format!("the namespace could not {verb}: {cause}") }
    }

    /// One try of a call. `verb` says what it is for.
    pub(super) async fn once<T>(
        &self,
        verb: &str,
        call: impl Future<Output = lance::Result<T>>,
    ) -> Result<T, CallError> {
        let Ok(answer) = tokio::time::timeout(TIME_LIMIT, call).await else {
            let message =
                format!("the namespace could not {verb}: it did not answer in {} seconds", TIME_LIMIT.as_secs());
            return Err(CallError { code: ErrorCode::ServiceUnavailable, message });
        };
        answer.map_err(|error| self.explain(verb, &error))
    }

    /// A call that does no harm if it is repeated.
    pub(super) async fn retrying<T, F: Future<Output = lance::Result<T>>>(
        &self,
        verb: &str,
        call: impl Fn() -> F,
    ) -> Result<T, CallError> {
        let delays =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(3).with_jitter();
        let started = tokio::time::Instant::now();
        let is_worth_it = |error: &CallError| error.is_unsure() && started.elapsed() < TIME_LIMIT;
        (|| self.once(verb, call())).retry(delays).when(is_worth_it).await
    }

    /// The items of every page. A page may be empty and still lead to another.
    pub(super) async fn pages<T, F: Future<Output = lance::Result<(Vec<T>, Option<String>)>>>(
        &self,
        verb: &str,
        page: impl Fn(Option<String>) -> F,
    ) -> Result<Vec<T>, CallError> {
        let (mut all, mut token, mut seen) = (Vec::new(), None, HashSet::new());
        loop {
            let (items, next) = self.retrying(verb, || page(token.clone())).await?;
            all.extend(items);
            token = next.filter(|next| !next.is_empty());
            match &token {
                None => return Ok(all),
                Some(next) if seen.insert(next.clone()) && all.len().max(seen.len()) <= MAX_ITEMS => {}
                Some(_) => return Err(is_endless()),
            }
        }
    }

    pub(super) async fn describe(&self, id: &[String]) -> Result<DescribeTableResponse, CallError> {
        let request =
            DescribeTableRequest { id: Some(id.to_vec()), vend_credentials: Some(true), ..Default::default() };
        self.retrying("describe the table", || self.rest.describe_table(request.clone())).await
    }

    pub(super) async fn has_child(&self, id: &[String]) -> bool {
        let request = NamespaceExistsRequest { id: Some(id.to_vec()), ..Default::default() };
        self.once("look for a namespace", self.rest.namespace_exists(request)).await.is_ok()
    }

    async fn tables_in(&self, id: &[String]) -> Result<Vec<String>, CallError> {
        let page = |page_token| async move {
            let request = ListTablesRequest { id: Some(id.to_vec()), page_token, ..Default::default() };
            self.rest.list_tables(request).await.map(|page| (page.tables, page.page_token))
        };
        self.pages(&format!("list the tables of {}", name_of(id)), page).await
    }

    async fn children_of(&self, id: &[String]) -> Result<Vec<String>, CallError> {
        let page = |page_token| async move {
            let request = ListNamespacesRequest { id: Some(id.to_vec()), page_token, ..Default::default() };
            self.rest.list_namespaces(request).await.map(|page| (page.namespaces, page.page_token))
        };
        self.pages(&format!("list the namespaces in {}", name_of(id)), page).await
    }

    /// Every table that `root` and the namespaces below it list.
    ///
    /// A token may be for only some of them. One that it may not list is passed over, unless a `known` table is in it.
    pub(crate) async fn walk(&self, root: &Address, known: &[Address]) -> Result<Vec<Address>, CallError> {
        let (mut tables, mut waiting, mut walked) = (Vec::new(), vec![root.clone()], 0);
        while let Some(parent) = waiting.pop() {
            walked += 1;
            if parent.id.len() >= MAX_LEVELS || tables.len().max(walked) > MAX_ITEMS {
                return Err(is_endless());
            }
            // Some servers give whole ids, and a child may be dropped during the walk.
            let above: String = parent.id.iter().flat_map(|level| [level, "$"]).collect();
            let children = |names: Result<Vec<String>, CallError>, is_optional: bool| match names {
                Err(error) if error.is_not_found() && parent != *root => Ok(Vec::new()),
                Err(error) if error.code == ErrorCode::Unsupported && is_optional => Ok(Vec::new()),
                names => Ok(Vec::from_iter(
                    names?
                        .iter()
                        .filter(|name| !name.is_empty())
                        .map(|name| parent.child(name.strip_prefix(&above).unwrap_or(name))),
                )),
            };
            let (own, below) = futures::join!(self.tables_in(&parent.id), self.children_of(&parent.id));
            let is_forbidden = own.as_ref().is_err_and(|error| error.code == ErrorCode::PermissionDenied);
            if is_forbidden && parent != *root && !known.iter().any(|table| table.id.starts_with(&parent.id)) {
                tracing::warn!(namespace = %parent.location(), "passing over a namespace that lake may not list");
                continue;
            }
            // A server may have no level below its databases, or no table above them.
            let has_children = below.as_ref().is_ok_and(|names| !names.is_empty());
            let is_too_high = parent.id.is_empty()
                && has_children
                && own.as_ref().is_err_and(|error| error.code == ErrorCode::InvalidInput);
            if !is_too_high {
                tables.extend(children(own, has_children && parent == *root)?);
            }
            waiting.extend(children(below, true)?);
        }
        Ok(tables)
    }
}
