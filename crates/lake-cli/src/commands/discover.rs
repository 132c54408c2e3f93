use lake_catalog::EnvName;
use lake_retention::{DiscoveredTable, DiscoveryReport, DiscoveryStatus, Retention};
use serde_json::json;

use super::dataset::TimeColumnArgs;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{confirm, format};

/// Register every table in a directory or a bucket, and have each sweep register those that appear later
///
/// Without --time-column, lake suggests a column for each table. A table that lacks the given column is flagged: sweeps
/// maintain it, but none of its rows expire.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake dataset discover prod /data/lancedb
  lake dataset discover prod s3://lake/lancedb --time-column created_at")]
pub(crate) struct Args {
    /// The environment to register them in
    env: EnvName,
    /// The directory, or an s3:// or s3+ddb:// prefix, such as a LanceDB database
    root: String,
    #[command(flatten)]
    time: TimeColumnArgs,
    /// Stop following the directory instead; its datasets stay registered
    #[arg(long, conflicts_with_all = ["time_column", "time_unit"])]
    forget: bool,
}

pub(crate) async fn run(args: Args, retention: &Retention, ui: &Ui) -> Result<()> {
    if args.forget {
        let root = retention.forget_root(&args.env, &args.root).await?;
        let document = json!({ "forgotten": root.as_str() });
        ui.show(&document, |out| out.line(format!("Sweeps no longer look for new tables in {root}.")));
        return Ok(());
    }
    let edit = ui
        .with_spinner("Looking for tables", retention.discovery(args.env, &args.root, args.time.into_column()))
        .await?;
    let report = confirm::apply(ui, retention, &edit).await?;
    ui.show(&report, |out| show(out, &report));
    Failure::if_any_dataset_failed(report.errors)
}

fn show(out: &mut Text, report: &DiscoveryReport) {
    let row = |table: &DiscoveredTable| {
        let status = match table.status {
            DiscoveryStatus::Registered => "registered",
            DiscoveryStatus::Updated => "updated",
            DiscoveryStatus::Failed => "failed",
            _ => "already registered",
        };
        let column = match (&table.time_column, &table.suggested_time_columns[..]) {
            (Some(column), _) => column.clone(),
            (None, []) => "none".to_owned(),
            (None, likely) => format!("none; likely: {}", likely.join(", ")),
        };
        [table.dataset.clone(), status.to_owned(), column]
    };
    if !report.datasets.is_empty() {
        out.table(["DATASET", "STATUS", "TIME COLUMN"], report.datasets.iter().map(row));
        out.blank_line();
    }
    for table in &report.datasets {
        table
            .flag
            .iter()
            .for_each(|flag| out.line(format!("{}: maintained, but no row expires: {flag}", table.dataset)));
        table.error.iter().for_each(|error| out.line(format!("{}: {error}", table.dataset)));
    }
    out.line(format!(
        "Registered {} of {} in {}. Each sweep will look there for new tables.",
        format::number(report.registered),
        format::count(report.datasets.len() as u64, "table"),
        report.root.uri
    ));
    if report.root.time_column.is_none() {
        out.line("No row expires without a time column. To name one, run this again with --time-column.");
    }
}
