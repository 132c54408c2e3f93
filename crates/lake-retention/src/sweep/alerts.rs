//! Tells a webhook what has gone wrong or right since the last sweep, and pings a URL after a pass that succeeded.
//!
//! Both URLs are secrets, so no error, log line or `Debug` shows any part of them.

use std::fmt;
use std::time::Duration;

use lake_catalog::{Catalog, EnvName, Run, Trouble, TroubleKind};
use lake_engine::wall_clock;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Url};
use serde_json::{Value, json};

use crate::format::count;

/// The most time that an endpoint can add to a sweep.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Slack cuts a longer message short.
const MAX_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 700;
const MAX_EVENTS: usize = 1000;

/// Where sweeps and watchers send their news. By default, nowhere.
#[derive(Clone, Default)]
pub struct Alerts {
    webhook: Option<Url>,
    ping: Option<Url>,
}

impl fmt::Debug for Alerts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alerts").field("webhook", &self.webhook.is_some()).field("ping", &self.ping.is_some()).finish()
    }
}

fn checked(url: &str) -> Result<Url, lake_catalog::Error> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| lake_catalog::Error::Invalid {
        message: "it must be a URL that starts with https:// or http://".to_owned(),
    })
}

impl Alerts {
    /// Posts to `url` when a dataset starts or stops failing, the brake trips, a table waits for an operator, or an
    /// erasure is overdue.
    pub fn set_webhook(&mut self, url: &str) -> Result<(), lake_catalog::Error> {
        checked(url).map(|url| self.webhook = Some(url))
    }

    /// Requests `url` once after each pass in which nothing failed, however many sweeps have shared it.
    pub fn set_ping(&mut self, url: &str) -> Result<(), lake_catalog::Error> {
        checked(url).map(|url| self.ping = Some(url))
    }

    /// `succeeded` is the run that has just ended, if it had no failure of its own. This logs a failure, and returns none.
    pub(super) async fn send(&self, catalog: &Catalog, only: Option<&EnvName>, succeeded: Option<&Run>) {
        let ping = async {
            if let Err(cause) = self.ping_for_the_pass(succeeded).await {
                tracing::warn!(cause, "could not ping the URL for a sweep's success");
            }
        };
        let post = async {
            if let Err(error) = self.post_news(catalog, only).await {
                tracing::warn!(%error, "could not work out what to tell the webhook");
            }
        };
        tokio::join!(ping, post);
    }

    async fn ping_for_the_pass(&self, run: Option<&Run>) -> Result<(), String> {
        let Some(run) = run.filter(|_| self.ping.is_some()) else { return Ok(()) };
        match run.take_success_of_the_pass().await.map_err(|error| error.to_string())? {
            true => self.ping().await,
            false => Ok(()),
        }
    }

    async fn post_news(&self, catalog: &Catalog, only: Option<&EnvName>) -> lake_catalog::Result<()> {
        if self.webhook.is_none() {
            return Ok(());
        }
        let troubles = catalog.take_news(only, wall_clock()).await?;
        if let Err(cause) = self.post(&news_of(&troubles)).await {
            tracing::warn!(cause, "could not post to the webhook; the next sweep tries again");
            catalog.return_news(&troubles).await?;
        }
        Ok(())
    }

    pub(crate) async fn ping(&self) -> Result<(), String> {
        let Some(url) = self.ping.clone() else { return Ok(()) };
        request(|client| client.get(url)).await
    }

    /// Sends one message for all of it, if there is any.
    pub(crate) async fn post(&self, news: &[News]) -> Result<(), String> {
        let Some(url) = self.webhook.clone().filter(|_| !news.is_empty()) else { return Ok(()) };
        request(|client| client.post(url).header(CONTENT_TYPE, "application/json").body(message(news).to_string()))
            .await
    }
}

/// One event for the webhook.
pub(crate) struct News {
    line: String,
    event: Value,
}

impl News {
    /// `keys` is an object that says what the event is about.
    pub(crate) fn new(kind: &str, line: String, mut keys: Value) -> Self {
        let line: String = line.chars().take(MAX_LINE_CHARS).collect();
        (keys["kind"], keys["message"]) = (kind.into(), line.clone().into());
        Self { line, event: keys }
    }
}

async fn request(build: impl FnOnce(Client) -> RequestBuilder) -> Result<(), String> {
    let cause = |error: reqwest::Error| match error {
        _ if error.is_timeout() => format!("it did not answer in {TIMEOUT:?}"),
        _ if error.is_connect() => "no connection could be made".to_owned(),
        _ => "the request failed".to_owned(),
    };
    let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(cause)?;
    let status = build(client).send().await.map_err(cause)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}

/// The event's kind and its sentence. The end of some troubles is no news.
fn describe(trouble: &Trouble, has_ended: bool) -> Option<(&'static str, String)> {
    let (subject, detail) = (&trouble.subject, &trouble.detail);
    Some(match (trouble.kind, has_ended) {
        (TroubleKind::Failing, false) => ("dataset_failing", format!("{subject} is failing: {detail}")),
        (TroubleKind::Braked, false) => ("braked", format!("{subject}: {detail}")),
        (TroubleKind::Waiting, false) => ("table_waits", format!("{subject} waits for a yes: {detail}")),
        (TroubleKind::Overdue, false) => ("erasure_overdue", format!("erasure {subject} of {detail} is overdue")),
        (TroubleKind::Failing | TroubleKind::Braked, true) => {
            ("dataset_recovered", format!("{subject} is no longer failing"))
        }
        _ => return None,
    })
}

/// Slack reads `<…>` as a link or a mention even when its markup is off.
fn as_text(line: &str) -> String {
    line.replace(char::is_control, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn news_of([begun, ended]: &[Vec<Trouble>; 2]) -> Vec<News> {
    let fails_otherwise = |old: &Trouble| {
        begun
            .iter()
            .any(|new| new.subject == old.subject && matches!(new.kind, TroubleKind::Failing | TroubleKind::Braked))
    };
    let ended = ended.iter().filter(|one| !fails_otherwise(one));
    let news = |(trouble, has_ended): (&Trouble, bool)| {
        let (kind, line) = describe(trouble, has_ended)?;
        let erasure = (trouble.kind == TroubleKind::Overdue).then(|| trouble.subject.parse::<u64>().ok()).flatten();
        let dataset = erasure.is_none().then_some(&trouble.subject);
        Some(News::new(
            kind,
            line,
            json!({ "environment": trouble.environment, "dataset": dataset, "erasure": erasure }),
        ))
    };
    begun.iter().map(|one| (one, false)).chain(ended.map(|one| (one, true))).filter_map(news).collect()
}

fn message(news: &[News]) -> Value {
    let mut lines: Vec<_> = news.iter().take(MAX_LINES).map(|one| as_text(&format!("lake: {}", one.line))).collect();
    lines.extend(
        news.len().checked_sub(MAX_LINES + 1).map(|more| format!("and {}", count(more as u64 + 1, "more event"))),
    );
    let events: Vec<_> = news.iter().take(MAX_EVENTS).map(|one| &one.event).collect();
    json!({ "text": lines.join("\n"), "mrkdwn": false, "events": events })
}
