//! `maintain --watch`: logs each event as it happens, and prints the sum of them at the end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::pin::Pin;
use std::time::Duration;

use lake_engine::{Error, Location, MaintainOptions, wall_clock};
use lake_retention::Stop;
use lake_retention::maintenance::{Event, Pause, TableReport, watch};
use tokio::sync::mpsc;

use super::report::Report;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::signal::{self, Lifeline};
use crate::ui::Ui;

const LOOK_FOR_THE_ROOT_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn run(
    uri: &str,
    options: MaintainOptions,
    lifeline: &Lifeline,
    context: &Context,
    ui: &Ui,
) -> Result<()> {
    let ((lines, requests), pause) = (mpsc::unbounded_channel(), Pause::default());
    let shutdown = lifeline.reading_or(lines, signal::terminated_or_interrupted()?);
    let found = locate(uri, context).await?;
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
        watch_until(shutdown, root, options, pause.clone(), context, ui).await
    };
    let report = tokio::select! {
        report = watching => report?,
        never = pause_on_request(requests, &pause, ui) => match never {},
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
        log(ui, uri, "waiting for it, since it does not exist yet");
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

fn log(ui: &Ui, name: &str, event: impl Display) {
    ui.show_on_stderr(|out| out.line(format!("{} {name}: {event}", wall_clock().format("%FT%TZ"))));
}

async fn watch_until(
    mut shutdown: Pin<&mut impl Future<Output = ()>>,
    root: Location,
    options: MaintainOptions,
    pause: Pause,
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
                if !matches!(event, Event::Found { is_new: false, .. }) {
                    log(ui, &name, &event);
                }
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
