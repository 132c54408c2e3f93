//! Writes CSV whose cells stay text when a spreadsheet opens it.

use csv::{QuoteStyle, WriterBuilder};
use lake_catalog::{AuditRecord, DatasetOutcome, RunRecord};
use lake_engine::Timestamp;
use serde_json::Value;

use super::{run_status, word};
use crate::CommandRun;

/// A spreadsheet runs a cell that starts with one of these, even after spaces. The last four are their full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '\u{ff1d}', '\u{ff0b}', '\u{ff0d}', '\u{ff20}'];

fn as_text(cell: String) -> String {
    let could_run = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(FORMULA_STARTS);
    if could_run { format!("'{cell}") } else { cell }
}

fn time(at: Timestamp) -> String {
    at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

fn csv<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    // Some spreadsheets split at `;`, which would start a new cell within unquoted text.
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::NonNumeric)
        .from_writer(format!("{}\n", header.join(",")).into_bytes());
    // Rows of one length cannot fail to be written to memory.
    rows.into_iter().for_each(|row| _ = writer.write_record(row.map(as_text)));
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

pub fn audit(records: &[AuditRecord]) -> String {
    let state = |state: &Value| if state.is_null() { String::new() } else { state.to_string() };
    let row = |record: &AuditRecord| {
        [
            record.id.to_string(),
            time(record.at),
            record.actor.clone(),
            record.action.clone(),
            record.environment.clone(),
            record.dataset.clone().unwrap_or_default(),
            state(&record.before),
            state(&record.after),
        ]
    };
    csv(["id", "at", "actor", "action", "environment", "dataset", "before", "after"], records.iter().map(row))
}

pub fn command_runs(runs: &[CommandRun]) -> String {
    let row = |run: &CommandRun| {
        let erasure = run.erasure.map(|id| id.to_string()).unwrap_or_default();
        let (actor, scope, status) = (run.actor.clone(), run.scope.clone(), run.status.clone());
        [run.id.to_string(), word(run.kind), time(run.at), actor, scope, status, run.rows.to_string(), erasure]
    };
    csv(["id", "kind", "at", "actor", "scope", "status", "rows", "erasure"], runs.iter().map(row))
}

pub fn runs(records: &[RunRecord]) -> String {
    csv(RUN_HEADER, records.iter().flat_map(run_rows))
}

const RUN_HEADER: [&str; 14] = [
    "id",
    "started_at",
    "finished_at",
    "actor",
    "scope",
    "status",
    "dataset",
    "cutoff",
    "rows_expired",
    "bytes_written",
    "bytes_moved",
    "bytes_freed",
    "versions_removed",
    "error",
];

/// A run that changed no dataset has one row, with no dataset's name.
fn run_rows(run: &RunRecord) -> Vec<[String; 14]> {
    let row = |dataset: &DatasetOutcome| {
        [
            run.id.to_string(),
            time(run.started_at),
            run.finished_at.map(time).unwrap_or_default(),
            run.actor.clone(),
            run.scope.clone().unwrap_or_default(),
            run_status(run.status).to_owned(),
            dataset.dataset.clone(),
            dataset.cutoff.map(time).unwrap_or_default(),
            dataset.rows_expired.to_string(),
            dataset.bytes_written.to_string(),
            dataset.bytes_moved.to_string(),
            dataset.bytes_freed.to_string(),
            dataset.versions_removed.to_string(),
            dataset.error.clone().unwrap_or_default(),
        ]
    };
    if run.datasets.is_empty() { vec![row(&DatasetOutcome::default())] } else { run.datasets.iter().map(row).collect() }
}

#[cfg(test)]
mod tests {
    use super::csv;

    #[test]
    fn no_cell_can_start_a_formula() {
        let rows = [["=1+1", " @SUM(A1)"], ["a;=b \"c\"", "12"], ["\t-2", "x\n+y"]].map(|row| row.map(str::to_owned));
        let expected = "a,b\n\"'=1+1\",\"' @SUM(A1)\"\n\"a;=b \"\"c\"\"\",12\n\"'\t-2\",\"x\n+y\"\n";
        assert_eq!(csv(["a", "b"], rows), expected);
    }
}
