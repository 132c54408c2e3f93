//! `maintain --watch`: logs each event as it happens, and prints the sum of them at the end.

use std::collections::BTreeMap;

use lake_engine::{Location, MaintainOptions, wall_clock};
use lake_retention::Stop;
use lake_retention::maintenance::{Event, TableReport, watch};
use tokio::sync::mpsc;

use super::report::Report;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::signal::{self, Lifeline};
use crate::ui::Ui;

pub(super) async fn run(
    root: Location,
    options: MaintainOptions,
    lifeline: &Lifeline,
    context: &Context,
    ui: &Ui,
) -> Result<()> {
    let mut shutdown = std::pin::pin!(lifeline.or(signal::terminated_or_interrupted()?));
    // A wrong bucket or key should fail the start, not fill a log that nobody reads.
    context.engine.discover(&root).await?;
    if lifeline.stop_when_stdin_closes {
        // The program that holds the lifeline waits for this line.
        ui.show_on_stderr(|out| out.line(format!("Watching {root}")));
    }
    let (stop, (sender, mut events)) = (Stop::default(), mpsc::unbounded_channel());
    let log = Box::new(move |name: &str, event| drop(sender.send((name.to_owned(), event))));
    let mut watcher = tokio::spawn(watch(context.engine.clone(), root.clone(), options, stop.clone(), log));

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
                    ui.show_on_stderr(|out| out.line(format!("{} {name}: {event}", wall_clock().format("%FT%TZ"))));
                }
                record(&mut tables, name, event);
            }
            ended = &mut watcher => break ended.map_err(Failure::failed)?,
        }
    }
    let report = Report::new(&root, false, tables.into_values().collect());
    ui.show(&report, |out| report.show(out));
    Ok(())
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
        (Event::Notice(notice), Some(table)) => table.add_notice(notice),
        (Event::Failed { error, .. }, Some(table)) => table.error = Some(error),
        (Event::Recovered, Some(table)) => table.error = None,
        _ => {}
    }
}
