//! Gives each table its turn when it is due, a few at a time, and keeps one table's failure from the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Watcher;
use super::event::Event;
use super::pace::{Intervals, retry_in};
use super::source::{Source, Watched};
use super::table::TableWatch;
use crate::Error;
use crate::isolate::isolated;
use crate::sweep::worker::WIND_DOWN;

/// Looks that are due this close together share one wake-up.
const SLACK: Duration = Duration::from_millis(50);
/// The list of a bucket's tables is read no more often than this.
const BUCKET_LISTING: Duration = Duration::from_secs(15);
const LONGEST_BETWEEN_LISTINGS: Duration = Duration::from_secs(60);

/// A directory that is missing for this long is not about to be made again, and may be on a disk that has gone.
const LONG_MISSING: Duration = Duration::from_secs(20);

struct Slot {
    watched: Arc<Watched>,
    /// `None` during the table's turn.
    state: Option<Box<TableWatch>>,
    failures: u32,
    is_reached: bool,
}

/// How a table's turn ended. A panic or a timeout loses its state.
type Ended = Result<(Box<TableWatch>, crate::Result<Instant>), String>;

struct Scheduler {
    watcher: Arc<Watcher>,
    source: Source,
    /// By the table's place.
    slots: HashMap<String, Slot>,
    queue: BTreeSet<(Instant, String)>,
    has_listed: bool,
    listing_took: Duration,
    listing_failures: u32,
    missing_since: Option<Instant>,
}

pub(super) async fn run(watcher: Arc<Watcher>, source: Source) {
    let (stop, slots, queue) = (watcher.stop.0.clone(), HashMap::new(), BTreeSet::new());
    let mut scheduler = Scheduler {
        watcher,
        source,
        slots,
        queue,
        has_listed: false,
        listing_took: Duration::ZERO,
        listing_failures: 0,
        missing_since: None,
    };
    let (mut turns, mut list_at) = (FuturesUnordered::new(), Instant::now());
    while !stop.is_cancelled() {
        if list_at <= Instant::now() {
            list_at = stop.run_until_cancelled(scheduler.list()).await.unwrap_or(list_at);
        }
        while let Some(turn) = scheduler.next_turn() {
            turns.push(turn);
        }
        let next = scheduler.queue.first().map(|(at, _)| *at + SLACK);
        tokio::select! {
            Some((place, turn)) = turns.next() => scheduler.end_turn(place, turn),
            () = tokio::time::sleep_until(next.map_or(list_at, |next| next.min(list_at)).into()) => {}
            () = stop.cancelled() => {}
        }
    }
    // A step that is still rewriting after this is dropped, which is as safe as stopping at its gate.
    let _ = tokio::time::timeout(WIND_DOWN, turns.count()).await;
}

impl Scheduler {
    /// Brings the tables and their settings up to date, and returns when to do so again.
    async fn list(&mut self) -> Instant {
        let (started, known) = (Instant::now(), self.slots.keys().cloned().collect());
        let listed = self.source.list(&self.watcher, known, !self.has_listed).await;
        let is_missing = matches!(listed, Err(Error::Engine { source: lake_engine::Error::NotFound { .. } }));
        // A prefix in a bucket is missing whenever it is empty.
        let is_local = !self.source.name().contains("://");
        self.missing_since = (is_missing && is_local).then(|| self.missing_since.unwrap_or(started));
        let listed = match listed {
            Ok(listed) => listed,
            Err(error) if self.missing_since.is_some_and(|since| started - since >= LONG_MISSING) => {
                let retry_in = Duration::from_secs(1);
                if std::mem::replace(&mut self.listing_failures, 1) == 0 {
                    (self.watcher.log)(self.source.name(), Event::Failed { error: error.to_string(), retry_in });
                }
                return Instant::now() + retry_in;
            }
            Err(_) if is_missing => Vec::new(),
            Err(error) => {
                self.listing_failures += 1;
                let retry_in = retry_in(self.listing_failures);
                (self.watcher.log)(self.source.name(), Event::Failed { error: error.to_string(), retry_in });
                return Instant::now() + retry_in;
            }
        };
        let mut places = HashSet::new();
        for watched in listed.into_iter().map(Arc::new) {
            let place = watched.location.place();
            places.insert(place.clone());
            if let Some(slot) = self.slots.get_mut(&place) {
                slot.watched = watched;
            } else {
                self.slots.insert(
                    place.clone(),
                    Slot {
                        watched,
                        state: Some(Box::new(TableWatch::new(Instant::now()))),
                        failures: 0,
                        is_reached: false,
                    },
                );
                self.queue.insert((started, place));
            }
        }
        if matches!(self.source, Source::Catalog { .. }) {
            // A table that is having its turn goes at a later listing. Its gate already refuses every step.
            self.slots.retain(|place, slot| places.contains(place) || slot.state.is_none());
            self.queue.retain(|(_, place)| self.slots.contains_key(place));
        }
        if !std::mem::replace(&mut self.has_listed, true) {
            (self.watcher.log)(self.source.name(), Event::Started(self.slots.len()));
        }
        if std::mem::take(&mut self.listing_failures) > 0 {
            (self.watcher.log)(self.source.name(), Event::Recovered);
        }

        // Listings may take a 500th of the time. One slow listing says little, since it may have found new tables.
        let usual = std::mem::replace(&mut self.listing_took, started.elapsed()).min(self.listing_took);
        let by_cost = (500 * usual).min(LONGEST_BETWEEN_LISTINGS);
        let shortest = if is_local { Duration::from_millis(500) } else { BUCKET_LISTING };
        Instant::now() + by_cost.max(shortest).max(self.watcher.interval)
    }

    fn next_turn(&mut self) -> Option<impl Future<Output = (String, Ended)> + use<>> {
        self.queue.first().filter(|(at, _)| *at <= Instant::now())?;
        let ((_, place), tables) = (self.queue.pop_first()?, self.slots.len());
        let slot = self.slots.get_mut(&place)?;
        let (watcher, watched, mut state) = (self.watcher.clone(), slot.watched.clone(), slot.state.take()?);
        let (timeout, intervals) = (watcher.timeout, Intervals::of(&watched.location, watcher.interval, tables));
        let look = async move {
            let next = match watcher.stop.0.run_until_cancelled(watcher.turns.next()).await {
                Some(turn) => Box::pin(state.look(&watcher, &watched, &turn, intervals)).await,
                None => Ok(Instant::now()),
            };
            Ok((state, next))
        };
        Some(async move { (place, isolated(timeout, look).await) })
    }

    fn end_turn(&mut self, place: String, turn: Ended) {
        use lake_engine::Error::{NotATable, NotFound};
        let Some(slot) = self.slots.get_mut(&place) else { return };
        let log = |event| (self.watcher.log)(&slot.watched.name, event);
        let (state, next) = match turn {
            // The next listing finds it again if it comes back.
            Ok((_, Err(Error::Engine { source: NotFound { .. } | NotATable { .. } })))
                if slot.watched.dataset.is_none() =>
            {
                log(Event::Gone);
                self.slots.remove(&place);
                return;
            }
            Ok((state, next)) => (state, next.map_err(|error| error.to_string())),
            Err(error) => (Box::new(TableWatch::new(Instant::now())), Err(error)),
        };
        if next.is_ok() && !std::mem::replace(&mut slot.is_reached, true) {
            log(Event::Reached);
        }
        if next.is_ok() && slot.failures > 0 {
            log(Event::Recovered);
        }
        slot.failures = if next.is_ok() { 0 } else { slot.failures + 1 };
        let next = next.unwrap_or_else(|error| {
            let retry_in = retry_in(slot.failures).max(self.watcher.interval);
            log(Event::Failed { error, retry_in });
            Instant::now() + retry_in
        });
        slot.state = Some(state);
        self.queue.insert((next, place));
    }
}
