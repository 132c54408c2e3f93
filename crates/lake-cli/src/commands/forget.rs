use std::path::PathBuf;
use std::time::Duration;

use lake_catalog::{DatasetId, ErasureState, Target};
use lake_retention::{ForgetReport, ForgetRequest, ForgottenDataset};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{format, parse, values_file};

/// Erase the rows that have some values in some columns, such as one person's, from every dataset of a scope
///
/// It counts the rows, asks, deletes them, and opens an erasure request. Sweeps then remove them from every file, and
/// `lake erasures ID` gives the receipt. lake keeps no value, and only a salted hash of each until the request is done. If
/// a dataset is blocked, such as by a hold, it exits 1 and sweeps carry on once that is resolved.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lake forget prod --column user_id --value 4711 --reference DSR-2041
  lake forget prod/chats --column meta.email --values-from emails.txt --within 14d
  lake forget prod --column user_id --values-from - --yes < ids.txt")]
pub(crate) struct Args {
    /// The environment or the dataset to search
    #[arg(value_name = "ENV[/NAME]")]
    scope: Target,
    /// A column that has the values, or a path into a struct, a list or JSON, such as meta.user_id; may be repeated
    /// [default: the policy file's subject_columns]
    #[arg(long = "column", value_name = "C")]
    columns: Vec<String>,
    /// Text, an integer or a UUID; give as many as you like. Text must match exactly, case included
    #[arg(long = "value", value_name = "V", num_args = 1.., allow_negative_numbers = true)]
    #[arg(required_unless_present = "values_from", conflicts_with = "values_from")]
    values: Vec<String>,
    /// A file with one value on each line, or a CSV file whose header has a --column's exact name; - is standard input
    #[arg(long, value_name = "FILE")]
    values_from: Option<PathBuf>,
    /// The header of the column to take from that CSV file, if it has another name
    #[arg(long, value_name = "NAME", requires = "values_from", conflicts_with = "values_json")]
    csv_column: Option<String>,
    /// Read that file as a JSON array of strings, so that a value may have any character
    #[arg(long, requires = "values_from")]
    values_json: bool,
    /// The time until the request's deadline
    #[arg(long, value_name = "D", default_value = "30d", value_parser = parse::days_or_duration)]
    within: Duration,
    /// Your own name for the request, such as a ticket's number; lake keeps it for good
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reference: Option<String>,
    /// Show what would be deleted, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// It leaves out the values.
impl std::fmt::Debug for Args {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Args").field("scope", &self.scope).field("columns", &self.columns).finish_non_exhaustive()
    }
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let (retention, mut columns) = (context.retention().await?, args.columns);
    if columns.is_empty() {
        columns = retention.catalog().view().await?.environment(args.scope.environment()).await?.subject_columns;
    }
    let (values, header) = match &args.values_from {
        Some(path) if args.values_json => (values_file::read_json(path)?, None),
        Some(path) => values_file::read(path, args.csv_column.as_ref(), &columns)?,
        None => (args.values, None),
    };
    let mut request = ForgetRequest::new(args.scope, columns, values);
    (request.within, request.reference) = (args.within, args.reference);
    if let Some(header) = header {
        ui.show_on_stderr(|out| out.line(format!("The values are those under the header `{header}`.")));
    }
    let forget = ui.with_spinner("Searching", retention.plan_forget(request, context.grace)).await?;
    if args.dry_run {
        ui.show(forget.forecast(), |out| describe(out, forget.forecast()));
        return Ok(());
    }
    ui.show_on_stderr(|out| describe(out, forget.forecast()));
    ui.confirm().map_err(|failure| failure.with_plan(forget.forecast()))?;
    let report = ui.with_spinner("Deleting", retention.forget(forget)).await?;
    let id = report.erasure.unwrap_or_default();
    ui.show(&report, |out| show(out, id, &report));
    match report.state {
        ErasureState::Blocked => Err(Failure::reported(format!("erasure {id} is blocked in some datasets"))
            .hint("resolve the blockers above; the next sweep then carries on")),
        _ => Ok(()),
    }
}

fn blockers(out: &mut Text, report: &ForgetReport) {
    for dataset in &report.datasets {
        dataset.notices.iter().for_each(|blocker| out.line(format!("Blocked in {}: {blocker}", dataset.dataset)));
    }
}

fn describe(out: &mut Text, forecast: &ForgetReport) {
    let with_rows: Vec<_> = forecast.datasets.iter().filter(|dataset| dataset.rows_found > 0).collect();
    out.line(format::forget_search(forecast));
    if !with_rows.is_empty() {
        let row = |dataset: &ForgottenDataset| [dataset.dataset.to_string(), format::number(dataset.rows_found)];
        out.table(["DATASET", ">ROWS"], with_rows.into_iter().map(row));
    }
    if !forecast.datasets_without_column.is_empty() {
        let names: Vec<_> = forecast.datasets_without_column.iter().map(DatasetId::to_string).collect();
        out.line(format!("These lack the column, and are not covered: {}", format::list(&names)));
    }
    blockers(out, forecast);
    out.line(format::forget_consequence(forecast));
    forecast.notices.iter().for_each(|warning| out.line(format!("Warning: {warning}")));
}

fn show(out: &mut Text, id: u64, report: &ForgetReport) {
    let changed = report.datasets.iter().filter(|dataset| dataset.rows_deleted > 0).count() as u64;
    let (rows, datasets) = (format::count(report.rows_deleted, "row"), format::count(changed, "dataset"));
    out.line(format!(
        "Deleted {rows} from {datasets}, and opened erasure {id}, due by {}.",
        format::time(report.deadline)
    ));
    blockers(out, report);
    out.line(format!("Sweeps do the rest. `lake erasures {id}` shows how far they are."));
}
