use lake_catalog::EnvName;
use lake_retention::{DiscoveredTable, DiscoveryReport, DiscoveryStatus, Retention};
use serde_json::json;

use super::dataset::TimeColumnArgs;
use crate::failure::{Failure, Result};
use crate::ui::{Page, Ui};
use crate::{confirm, format};

/// Register every table in a directory or a bucket, and have each sweep register those that appear later
///
/// Without --time-column it suggests one for each table. A table that lacks the column is only maintained, and flagged.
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
        ui.show(&document, |page| page.line(format!("Sweeps no longer look for new tables in {root}.")));
        return Ok(());
    }
    let edit =
        ui.during("Looking for tables", retention.discovery(args.env, &args.root, args.time.into_column())).await?;
    let report = confirm::apply(ui, retention, &edit).await?;
    ui.show(&report, |page| show(page, &report));
    Failure::unless_none(report.errors)
}

fn show(page: &mut Page, report: &DiscoveryReport) {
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
        page.table(["DATASET", "STATUS", "TIME COLUMN"], report.datasets.iter().map(row));
        page.gap();
    }
    for table in &report.datasets {
        table.flag.iter().for_each(|flag| page.line(format!("{}: only maintained: {flag}", table.dataset)));
        table.error.iter().for_each(|error| page.line(format!("{}: {error}", table.dataset)));
    }
    page.line(format!(
        "Registered {} of {} in {}. Each sweep will look there for more.",
        format::number(report.registered),
        format::count(report.datasets.len() as u64, "table"),
        report.root.uri
    ));
    if report.root.time_column.is_none() {
        page.line("No row expires without a time column. To name one, run this again with --time-column.");
    }
}
