//! The list of past sweeps.

use std::collections::BTreeMap;

use lake_catalog::{DatasetOutcome, Filter, RunRecord};
use lake_retention::{Retention, UndoState};
use serde::Serialize;
use serde_json::json;

use super::Args;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{format, spreadsheet};

/// A run, and for each dataset that it expired rows from, whether that can be undone.
#[derive(Serialize)]
struct Run<'a> {
    #[serde(flatten)]
    record: &'a RunRecord,
    kind: &'static str,
    /// Whether the run can be undone in at least one dataset.
    undoable: bool,
    /// The state for each dataset. It is null if the table was not read.
    undo: BTreeMap<&'a str, Option<UndoState>>,
}

pub(super) async fn list(args: &Args, filter: &Filter, retention: &Retention, ui: &Ui) -> Result<()> {
    let page = args.filter.page(retention.catalog().runs_matching(filter).await?, args.limit, |run| run.id);
    let records = &page.records;
    if args.csv {
        page.show_csv(ui, &spreadsheet::runs(records));
        return Ok(());
    }
    let states = ui.with_spinner("Reading the tables' histories", retention.undo_states(records)).await;
    let runs: Vec<_> = (records.iter())
        .map(|record| {
            let expired = record.datasets.iter().filter(|one| one.rows_expired > 0).map(|one| one.dataset.as_str());
            let undo: BTreeMap<_, _> =
                expired.map(|name| (name, states.get(&(record.id, name.to_owned())).cloned())).collect();
            Run {
                record,
                kind: "sweep",
                undoable: undo.values().any(|state| *state == Some(UndoState::Possible)),
                undo,
            }
        })
        .collect();
    ui.show(&json!({ "runs": runs, "next": page.next }), |out| {
        if runs.is_empty() {
            return out.line(args.filter.or_no_match("No sweep has run yet. Start one with `lake sweep`."));
        }
        show(out, &runs);
        page.say_if_more(out);
    });
    Ok(())
}

fn undo(run: &Run<'_>) -> String {
    let count = |state: Option<UndoState>| run.undo.values().filter(|found| **found == state).count();
    match (run.undo.len(), count(Some(UndoState::Possible)), count(None)) {
        (0, ..) => String::new(),
        (all, possible, _) if possible == all => "possible".to_owned(),
        (all, ..) if count(Some(UndoState::Undone)) == all => "undone".to_owned(),
        (_, 0, 0) => "no longer possible".to_owned(),
        (all, possible, 0) => format!("possible for {possible} of {all}"),
        (all, possible, unread) => format!("possible for {possible} of {all}; {unread} not checked"),
    }
}

fn show(out: &mut Text, runs: &[Run<'_>]) {
    let header = [">RUN", "STARTED", ">TOOK", "STATUS", "SCOPE", ">SWEPT", ">ERRORS", ">EXPIRED", ">FREED", "UNDO"];
    out.table(header, runs.iter().map(|run| row(run.record, undo(run))));
    let failures = runs.iter().map(|run| run.record).flat_map(|run| {
        let failure = |dataset: &DatasetOutcome| {
            Some(format!("Run {}: {}: {}", run.id, dataset.dataset, dataset.error.as_ref()?))
        };
        run.datasets.iter().filter_map(failure)
    });
    for (position, failure) in failures.enumerate() {
        if position == 0 {
            out.blank_line();
        }
        out.line(failure);
    }
}

fn row(run: &RunRecord, undo: String) -> [String; 10] {
    [
        run.id.to_string(),
        format::time(run.started_at),
        run.finished_at.map(|at| format!("{:.1}s", (at - run.started_at).as_seconds_f64())).unwrap_or_default(),
        format::run_status(run.status).to_owned(),
        run.scope.clone().unwrap_or_else(|| "all".to_owned()),
        format::number(run.swept),
        format::number(run.errors),
        format::number(run.datasets.iter().map(|dataset| dataset.rows_expired).sum()),
        format::bytes(run.datasets.iter().map(|dataset| dataset.bytes_freed).sum()),
        undo,
    ]
}
