//! `maintain --watch`: logs each event as it happens, and prints the sum of them at the end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::pin::Pin;
use std::time::Duration;

use lake_engine::{Error, Location, MaintainOptions, wall_clock};
use lake_retention::maintenance::{Event, Monitor, Pause, TableReport, watch};
use lake_retention::{Stop, WorkReport};
use lake_server::serve_watcher;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::report::Report;
use crate::commands::serve;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::signal::{self, Lifeline};
use crate::ui::Ui;

const LOOK_FOR_THE_ROOT_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn run(
    uri: &str,
    listen: Option<&str>,
    options: MaintainOptions,
    lifeline: &Lifeline,
    context: &Context,
    ui: &Ui,
) -> Result<()> {
    let ((lines, requests), pause) = (mpsc::unbounded_channel(), Pause::default());
    let shutdown = lifeline.reading_or(lines, signal::terminated_or_interrupted()?);
    let found = locate(uri, context).await?;
    let monitor = Monitor::default();
    if let Some(given) = listen {
        let (listener, address) = serve::listen(given).await?;
        tokio::spawn(serve_watcher(listener, monitor.clone()));
        let url = format!("http://{address}");
        log(ui, uri, "listening", format!("serving /healthz and /metrics at {url}"), json!({ "url": url }));
    }
    if lifeline.stop_when_stdin_closes {
        // The program that holds the lifeline waits for this line.
        ui.show_on_stderr(|out| out.line(format!("Watching {}", found.as_ref().map_or(uri, Location::as_str))));
    }
    let watching = async {
        let mut shutdown = std::pin::pin!(shutdown);
        let root = tokio::select! {
            root = wait_for(uri, found, context, ui) => root?,
            () = &mut shutdown => return Ok(Report::new(&Location::new(uri), false, Vec::new())),
        };
        watch_until(shutdown, root, options, (pause.clone(), &monitor), context, ui).await
    };
    let report = tokio::select! {
        report = watching => report?,
        never = pause_on_request(requests, &pause, ui) => match never {},
        never = monitor.alert(&context.alerts, |cause| log(ui, uri, "alert_failed", cause, json!({}))) => match never {},
    };
    ui.show(&report, |out| report.show(out));
    Ok(())
}

/// `None` for a directory that does not exist.
async fn locate(uri: &str, context: &Context) -> Result<Option<Location>> {
    let root = match context.engine.locate(uri).await {
        Err(Error::NotFound { .. }) => return Ok(None),
        root => root?,
    };
    // A wrong bucket or key should fail the start, not fill a log that nobody reads.
    context.engine.discover(&root).await?;
    Ok(Some(root))
}

/// An application that starts beside lake may not have made its directory yet.
async fn wait_for(uri: &str, mut found: Option<Location>, context: &Context, ui: &Ui) -> Result<Location> {
    if found.is_none() {
        log(ui, uri, "waiting", "waiting for it, since it does not exist yet", json!({}));
    }
    loop {
        if let Some(root) = found {
            return Ok(root);
        }
        tokio::time::sleep(LOOK_FOR_THE_ROOT_EVERY).await;
        found = locate(uri, context).await?;
    }
}

/// The program that holds the lifeline sends `pause` and `resume`, and gets `Paused` in answer to each `pause`.
async fn pause_on_request(mut lines: mpsc::UnboundedReceiver<Vec<u8>>, pause: &Pause, ui: &Ui) -> Infallible {
    let mut paused = None;
    while let Some(line) = lines.recv().await {
        match line.trim_ascii() {
            b"pause" => {
                if paused.is_none() {
                    paused = Some(pause.begin().await);
                }
                ui.show_on_stderr(|out| out.line("Paused"));
            }
            b"resume" => paused = None,
            _ => {}
        }
    }
    // A pause lasts until the watcher has stopped.
    std::future::pending().await
}

/// `keys` is an object with what else the line has as JSON.
fn log(ui: &Ui, name: &str, kind: &str, event: impl Display, mut keys: Value) {
    let (time, message) = (wall_clock().format("%FT%TZ").to_string(), format!("{name}: {event}"));
    for (key, value) in [("time", &time[..]), ("event", kind), ("table", name), ("message", &message)] {
        keys[key] = value.into();
    }
    ui.log(&keys, format!("{time} {message}"));
}

fn keys_of(event: &Event) -> Value {
    match event {
        Event::Started(tables) => json!({ "tables": tables }),
        Event::Found { uri, .. } => json!({ "uri": uri }),
        Event::Worked(work) => json!(WorkReport::from(*work)),
        Event::Notice(notice) => json!({ "kind": notice.kind }),
        Event::Failed { error, retry_in } => json!({ "error": error, "retry_in_seconds": retry_in.as_secs() }),
        Event::Behind { fragments, .. } => json!({ "fragments": fragments }),
        _ => json!({}),
    }
}

async fn watch_until(
    mut shutdown: Pin<&mut impl Future<Output = ()>>,
    root: Location,
    options: MaintainOptions,
    (pause, monitor): (Pause, &Monitor),
    context: &Context,
    ui: &Ui,
) -> Result<Report> {
    let (stop, (sender, mut events)) = (Stop::default(), mpsc::unbounded_channel());
    let send = Box::new(move |name: &str, event| drop(sender.send((name.to_owned(), event))));
    let mut watcher = tokio::spawn(watch(context.engine.clone(), root.clone(), options, (stop.clone(), pause), send));

    let (mut tables, mut is_stopping) = (BTreeMap::new(), false);
    loop {
        tokio::select! {
            biased;
            () = &mut shutdown, if !is_stopping => {
                is_stopping = true;
                stop.request();
            }
            Some((name, event)) = events.recv() => {
                if !event.is_routine() {
                    log(ui, &name, event.kind(), &event, keys_of(&event));
                }
                monitor.note(&name, &event);
                record(&mut tables, name, event);
            }
            ended = &mut watcher => break ended.map_err(Failure::failed)?,
        }
    }
    Ok(Report::new(&root, false, tables.into_values().collect()))
}

fn record(tables: &mut BTreeMap<String, TableReport>, name: String, event: Event) {
    match (event, tables.get_mut(&name)) {
        (Event::Found { uri, .. }, _) => drop(tables.insert(name.clone(), TableReport::new(&name, &uri))),
        (Event::Gone, _) => drop(tables.remove(&name)),
        (Event::Worked(work), Some(table)) => {
            // Each cleanup counts all the versions that it keeps, so these counts do not add up.
            table.work.versions_kept_by_grace = 0;
            table.work += work.into();
        }
        (Event::Notice(notice), Some(table)) => table.notices.push(notice),
        (Event::Failed { error, .. }, Some(table)) => table.error = Some(error),
        (Event::Recovered, Some(table)) => table.error = None,
        _ => {}
    }
}
