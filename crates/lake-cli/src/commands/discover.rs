use lake_catalog::EnvName;
use lake_engine::wall_clock;
use lake_retention::{DiscoveredTable, DiscoveryOptions, DiscoveryReport, DiscoveryStatus, Retention};
use serde_json::json;

use super::dataset::TimeColumnArgs;
use crate::commands::source::Source;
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
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    time: TimeColumnArgs,
    /// Leave out the tables whose names match, such as 'tmp/*', now and in later sweeps; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Register the tables that are there now, and do not have sweeps look for more
    #[arg(long)]
    no_follow: bool,
    /// Show what would be registered and how many rows would be due, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop following the directory instead; its datasets stay registered
    #[arg(long, conflicts_with_all = ["time_column", "time_unit", "age_by", "exclude", "no_follow", "dry_run"])]
    forget: bool,
}

pub(crate) async fn run(args: Args, retention: &Retention, ui: &Ui) -> Result<()> {
    if args.forget {
        let root = confirm::apply(ui, retention, &retention.root_to_forget(args.env, args.source.uri()).await).await?;
        let document = json!({ "forgotten": root.as_str() });
        ui.show(&document, |out| out.line(format!("Sweeps no longer look for new tables in {root}.")));
        return Ok(());
    }
    let mut options = DiscoveryOptions::default();
    (options.time_column, options.exclude, options.once) = (args.time.into_column(), args.exclude, args.no_follow);
    let edit = ui.with_spinner("Looking for tables", retention.discovery(args.env, args.source.uri(), options)).await?;
    let report = match args.dry_run {
        true => {
            ui.with_spinner("Counting the rows that are due", retention.preview_discovery(&edit, wall_clock())).await?
        }
        false => confirm::apply(ui, retention, &edit).await?,
    };
    ui.show(&report, |out| show(out, &report));
    Failure::if_any_dataset_failed(report.errors)
}

fn show(out: &mut Text, report: &DiscoveryReport) {
    let row = |table: &DiscoveredTable| {
        let status = match table.status {
            DiscoveryStatus::Registered if report.dry_run => "would be registered",
            DiscoveryStatus::Updated if report.dry_run => "would be updated",
            DiscoveryStatus::Registered => "registered",
            DiscoveryStatus::Updated => "updated",
            DiscoveryStatus::Failed => "failed",
            _ => "already registered",
        };
        let column = match (&table.time_column, &table.suggested_time_columns[..]) {
            (Some(column), _) => column.clone(),
            _ if table.age_by.is_some() => "none; ages by written".to_owned(),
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
    report.notices.iter().for_each(|notice| out.line(format!("Note: {notice}")));
    for impact in report.due.iter().flatten() {
        out.line(format!("{}: due: {}", impact.dataset, format::due(impact)));
    }
    let (registered, tables) =
        (format::number(report.registered), format::count(report.datasets.len() as u64, "table"));
    let summary = format!("{registered} of {tables} in {}", report.root.uri);
    out.line(match (report.dry_run, report.followed) {
        (true, _) => format!("Dry run: this would register {summary}."),
        (false, true) => format!("Registered {summary}. Each sweep will look there for new tables."),
        (false, false) => format!("Registered {summary}. Sweeps will not look there for new tables."),
    });
    if !report.root.exclude.is_empty() {
        out.line(format!("Tables whose names match {} are left out.", report.root.exclude.join(" or ")));
    }
    if report.root.time_column.is_none() {
        out.line("No row expires by its age yet. Run this again with --time-column, or with --age-by written.");
    }
}
