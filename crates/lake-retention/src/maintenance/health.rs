//! Sums up a watcher's events as its health, tells a webhook when that changes, and pings a URL while all is well.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lake_engine::{Timestamp, wall_clock};
use serde_json::json;

use super::event::Event;
use crate::sweep::alerts::{Alerts, News};
use crate::sweep::report::WorkReport;

/// Events that come this close together share one message.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const PING_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// How a watcher stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// The tables that it watches.
    pub tables: u64,
    /// Those whose last turn failed, and its directory if that cannot be listed.
    pub failing: u64,
    /// Those that stay far behind.
    pub behind: u64,
    /// How many turns have failed.
    pub failures: u64,
    /// All that it has done.
    pub work: WorkReport,
    /// The most that its deletions have ever outweighed its writes, in bytes.
    pub net_bytes_freed: u64,
    /// When all was last well.
    pub last_well_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Failing,
    Behind,
}

#[derive(Default)]
struct State {
    health: Health,
    has_started: bool,
    tables: BTreeSet<String>,
    unread: BTreeSet<String>,
    /// By table, each with its sentence.
    troubles: BTreeMap<(String, Trouble), String>,
}

/// Follows the events of one watcher. Clones share what they know.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<State>>);

fn news_of(((table, trouble), detail): (&(String, Trouble), &String), has_ended: bool) -> News {
    let (kind, line) = match (trouble, has_ended) {
        (Trouble::Failing, false) => ("table_failing", format!("{table} is failing: {detail}")),
        (Trouble::Failing, true) => ("table_recovered", format!("{table} is no longer failing")),
        (Trouble::Behind, false) => ("table_behind", format!("{table} {detail}")),
        (Trouble::Behind, true) => ("table_caught_up", format!("{table} is no longer behind")),
    };
    News::new(kind, line, json!({ "table": table }))
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in one event about the table or directory `name`.
    pub fn note(&self, name: &str, event: &Event) {
        let State { health, has_started, tables, unread, troubles } = &mut *self.state();
        let key = |trouble| (name.to_owned(), trouble);
        match event {
            Event::Started(_) => *has_started = true,
            Event::Found { .. } => [tables, unread].into_iter().for_each(|set| _ = set.insert(name.to_owned())),
            Event::Reached => _ = unread.remove(name),
            Event::Gone => {
                [tables, unread].into_iter().for_each(|set| _ = set.remove(name));
                troubles.retain(|(table, _), _| table != name);
            }
            Event::Worked(work) => {
                health.work += (*work).into();
                health.net_bytes_freed =
                    health.net_bytes_freed.max(health.work.bytes_freed.saturating_sub(health.work.bytes_written));
            }
            Event::Failed { error, .. } => {
                health.failures += 1;
                troubles.insert(key(Trouble::Failing), error.clone());
            }
            Event::Recovered => _ = troubles.remove(&key(Trouble::Failing)),
            Event::Behind { .. } => _ = troubles.insert(key(Trouble::Behind), event.to_string()),
            Event::CaughtUp => _ = troubles.remove(&key(Trouble::Behind)),
            Event::Notice(_) => {}
        }
    }

    /// How the watcher stands now.
    pub fn health(&self) -> Health {
        let state = self.state();
        let count = |wanted| state.troubles.keys().filter(|(_, trouble)| *trouble == wanted).count() as u64;
        Health {
            tables: state.tables.len() as u64,
            failing: count(Trouble::Failing),
            behind: count(Trouble::Behind),
            ..state.health
        }
    }

    /// Sends the alerts for as long as it runs. `complain` is told of each that could not be delivered.
    pub async fn alert(&self, alerts: &Alerts, complain: impl Fn(String)) -> Infallible {
        let (mut announced, mut post_at, mut ping_at) = (BTreeMap::new(), Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let (troubles, is_well) = {
                let mut state = self.state();
                let is_well = state.has_started && state.unread.is_empty() && state.troubles.is_empty();
                state.health.last_well_at = is_well.then(wall_clock).or(state.health.last_well_at);
                (state.troubles.clone(), is_well)
            };
            let begun = troubles.iter().filter(|(key, _)| !announced.contains_key(*key)).map(|one| news_of(one, false));
            let ended = announced.iter().filter(|(key, _)| !troubles.contains_key(*key)).map(|one| news_of(one, true));
            let news: Vec<_> = begun.chain(ended).collect();
            if post_at <= Instant::now() {
                match alerts.post(&news).await {
                    Ok(()) => announced = troubles,
                    Err(cause) => {
                        complain(format!("could not post to the webhook, and will try again: {cause}"));
                        post_at = Instant::now() + RETRY_AFTER;
                    }
                }
            }
            if is_well && ping_at <= Instant::now() {
                ping_at = Instant::now() + PING_EVERY;
                alerts.ping().await.unwrap_or_else(|cause| complain(format!("could not ping the URL: {cause}")));
            }
        }
    }
}
