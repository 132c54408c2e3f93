use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{Catalog, CatalogUrl, Filter, Role, RunRecord, RunStatus};
use lake_engine::testing::{Fixture, MemoryEngine, Row, TIME_COLUMN};
use lake_engine::{Location, TimeColumn, wall_clock};
use lake_retention::{Consent, DatasetSettings, Retention};
use lake_server::{Server, ServerOptions};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// The environments `prod` and `hidden`, each with a dataset `t` that has a row for each of 60 days.
pub(crate) struct World {
    pub(crate) memory: MemoryEngine,
    pub(crate) retention: Retention,
    /// By name: `viewer`, `admin`, and for `prod` alone `own-viewer` and `own-admin`.
    pub(crate) tokens: HashMap<&'static str, String>,
    home: TempDir,
}

async fn connect(home: &TempDir, memory: &MemoryEngine) -> Retention {
    let catalog = Catalog::open(&CatalogUrl::sqlite(home.path().join("catalog.db"))).await.unwrap();
    Retention::new(Arc::new(memory.clone()), catalog, "operator")
}

impl World {
    pub(crate) async fn new() -> Self {
        let (memory, home) = (MemoryEngine::default(), TempDir::new().unwrap());
        let mut world = Self { retention: connect(&home, &memory).await, memory, tokens: HashMap::new(), home };
        world.dataset("prod/t").await;
        world.dataset("hidden/t").await;
        for name in ["viewer", "admin", "own-viewer", "own-admin"] {
            let role = if name.ends_with("admin") { Role::Admin } else { Role::Viewer };
            let only = name.starts_with("own").then(|| "prod".parse().unwrap());
            let (_, secret) = world.retention.create_token(name, role, only.as_ref()).await.unwrap();
            world.tokens.insert(name, secret.reveal().to_owned());
        }
        world
    }

    pub(crate) async fn dataset(&self, name: &str) {
        let id: lake_catalog::DatasetId = name.parse().unwrap();
        self.retention.create_environment(id.environment(), false).await.unwrap();
        let table = self.memory.create(&Location::new("db"), name).await.unwrap();
        let row = |id| Row { id, time: Some(wall_clock() - TimeDelta::hours(24 * id + 12)) };
        self.memory.append(&table, &(0..60).map(row).collect::<Vec<_>>()).await.unwrap();
        let mut settings = DatasetSettings::default();
        settings.time_column = Some(Some(TimeColumn::new(TIME_COLUMN, None)));
        let edit = self.retention.registration(id, table.as_str(), settings).await.unwrap();
        self.retention.apply(&edit, &Consent::Anything, wall_clock()).await.unwrap();
    }

    pub(crate) async fn rows(&self, name: &str) -> usize {
        self.memory.ids(&Location::new(format!("db/{name}"))).await.unwrap().len()
    }

    /// A server with no daily sweep, unless `set` gives it one.
    pub(crate) async fn serve(&self, set: impl FnOnce(&mut ServerOptions)) -> Client {
        let mut options = ServerOptions::default();
        options.sweep_at = None;
        set(&mut options);
        let server = Server::new(self.retention.clone(), connect(&self.home, &self.memory).await, options).unwrap();
        let (listener, (stop, stopped)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), oneshot::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(server.run(listener, async { stopped.await.unwrap_or(()) }));
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();
        Client { url, http, tokens: self.tokens.clone(), stop, server }
    }

    /// All runs, once there are `count` and none is running.
    pub(crate) async fn runs(&self, count: usize) -> Vec<RunRecord> {
        for _ in 0..6000 {
            let runs = self.retention.catalog().runs(99).await.unwrap();
            if runs.len() >= count && runs.iter().all(|run| run.status != RunStatus::Running) {
                return runs;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{count} runs never finished");
    }

    pub(crate) async fn changes(&self) -> usize {
        self.retention.catalog().view().await.unwrap().audit_records(&Filter::default(), None).await.unwrap().len()
    }
}

pub(crate) struct Client {
    pub(crate) url: String,
    http: reqwest::Client,
    tokens: HashMap<&'static str, String>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<std::io::Result<()>>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Answer {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// The value of a hidden field.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.text.split(&format!("name=\"{name}\" value=\"")).nth(1).unwrap().split('"').next().unwrap()
    }
}

/// Somebody who has signed in.
pub(crate) struct Session {
    pub(crate) cookie: String,
    pub(crate) csrf: String,
}

pub(crate) const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

impl Client {
    /// `line` is a method and a path, and after another space any body.
    pub(crate) async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Answer {
        let mut words = line.splitn(3, ' ');
        let (method, path) = (words.next().unwrap(), words.next().unwrap());
        let mut request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = request.body(words.next().unwrap_or_default().to_owned()).send().await.unwrap();
        Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    /// With the token of this name, or else with the name for a token.
    pub(crate) async fn call(&self, who: &str, line: &str) -> Answer {
        let token = self.tokens.get(who).map_or(who, String::as_str);
        self.send(line, &[("authorization", &format!("Bearer {token}"))]).await
    }

    pub(crate) async fn sign_in(&self, who: &str) -> Session {
        let answer = self.send(&format!("POST /sign-in token={}", self.tokens[who]), &[FORM]).await;
        let cookie = answer.header("set-cookie").split(';').next().unwrap().to_owned();
        let csrf = self.send("GET /", &[("cookie", &cookie)]).await.field("csrf").to_owned();
        Session { cookie, csrf }
    }

    /// A form gets the session's CSRF field.
    pub(crate) async fn browse(&self, session: &Session, line: &str) -> Answer {
        let line = if line.starts_with("POST") { format!("{line}&csrf={}", session.csrf) } else { line.to_owned() };
        self.send(&line, &[("cookie", &session.cookie), FORM]).await
    }

    pub(crate) async fn shut_down(self) {
        self.stop.send(()).unwrap();
        self.server.await.unwrap().unwrap();
    }
}
