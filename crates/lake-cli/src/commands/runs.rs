use std::collections::BTreeMap;

use lake_catalog::{DatasetOutcome, RunRecord};
use lake_retention::UndoState;
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Text, Ui};

/// Show past sweeps, newest first, and which can still be undone
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake runs
  lake runs --limit 1 --json")]
pub(crate) struct Args {
    /// How many runs to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
}

/// A run, and for each dataset that it expired rows from, whether that can be undone.
#[derive(Serialize)]
struct Run<'a> {
    #[serde(flatten)]
    record: &'a RunRecord,
    /// Whether the run can be undone in at least one dataset.
    undoable: bool,
    /// The state for each dataset. It is null if the table was not read.
    undo: BTreeMap<&'a str, Option<UndoState>>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    let records = retention.catalog().runs(args.limit).await?;
    let states = ui.with_spinner("Reading the tables' histories", retention.undo_states(&records)).await;
    let runs: Vec<_> = (records.iter())
        .map(|record| {
            let expired = record.datasets.iter().filter(|one| one.rows_expired > 0).map(|one| one.dataset.as_str());
            let undo: BTreeMap<_, _> =
                expired.map(|name| (name, states.get(&(record.id, name.to_owned())).cloned())).collect();
            Run { record, undoable: undo.values().any(|state| *state == Some(UndoState::Possible)), undo }
        })
        .collect();
    ui.show(&json!({ "runs": runs }), |out| show(out, &runs));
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
    if runs.is_empty() {
        return out.line("No sweep has run yet. Start one with `lake sweep`.");
    }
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
