use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::{Location, MaintainOptions, wall_clock};
use lake_retention::WorkReport;
use serde::Serialize;

use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Page, Ui};
use crate::{format, parse};

/// A table that lost a version this recently may be in use.
const IN_USE: TimeDelta = TimeDelta::hours(1);

/// Compact one table and remove its old versions; needs no catalog and deletes no row
///
/// It leaves the newest LAKE_LANCE_RETAIN_VERSIONS versions, and every tagged one, and a table on hold alone. With no grace period given, it asks
/// before it removes a version that was superseded within the last hour.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake maintain /data/events.lance --dry-run
  lake maintain s3://lake/events.lance --grace 1d --delete-rate 500
  lake maintain 's3+ddb://lake/events.lance?ddbTableName=commits' --grace 1d
  LAKE_LANCE_RETAIN_VERSIONS=3 lake maintain /data/events.lance --yes")]
pub(crate) struct Args {
    /// The table's directory, or a file://, s3:// or s3+ddb:// URI
    uri: String,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else 0s]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
    /// Say what it would do, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub(super) pace: super::Pace,
}

#[derive(Serialize)]
struct Report {
    uri: String,
    dry_run: bool,
    #[serde(flatten)]
    work: WorkReport,
    warnings: Vec<String>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let location = context.engine.locate(&args.uri).await?;
    let grace = args.grace.or(context.grace);
    if grace.is_none() && !args.dry_run && !ui.always_agrees() {
        ask_if_in_use(&location, context, ui).await?;
    }
    let mut options = MaintainOptions::default();
    (options.grace, options.dry_run) = (grace.unwrap_or_default(), args.dry_run);
    let done = ui.during("Maintaining the table", context.engine.maintain(&location, &options)).await?;
    let report =
        Report { uri: location.to_string(), dry_run: args.dry_run, work: done.work.into(), warnings: done.warnings };
    ui.show(&report, |page| show(page, &report));
    Ok(())
}

async fn ask_if_in_use(location: &Location, context: &Context, ui: &Ui) -> Result<()> {
    let mut options = MaintainOptions::default();
    options.dry_run = true;
    let forecast = ui.during("Reading the table", context.engine.maintain(location, &options)).await?;
    let Some(superseded_at) = forecast.last_removed_superseded_at.filter(|at| *at > wall_clock() - IN_USE) else {
        return Ok(());
    };
    ui.tell(|page| {
        let versions = format::count(forecast.work.versions_removed, "version");
        page.line(format!("This would remove {versions}, one of them in use until {}.", format::time(superseded_at)));
        page.line("A program that still holds one may fail, or bring deleted rows back. --grace 1d would spare them.");
    });
    ui.confirm()
        .map_err(|failure| failure.hint("give a --grace that outlasts the table's readers and writers, or --yes"))
}

fn show(page: &mut Page, report: &Report) {
    let work = &report.work;
    page.line(match (work.is_idle(), report.dry_run) {
        (true, _) => format!("{} was left as it is.", report.uri),
        (false, true) => format!("Dry run: {} is unchanged. Maintaining it would come to:", report.uri),
        (false, false) => format!("Maintained {}.", report.uri),
    });
    page.fields([
        ("Fragments compacted", format::number(work.fragments_compacted)),
        ("Bytes written", format::bytes(work.bytes_written)),
        ("Versions removed", format::number(work.versions_removed)),
        ("Versions kept by grace", format::number(work.versions_kept_by_grace)),
        ("Bytes freed", format::bytes(work.bytes_freed)),
    ]);
    if work.records_removed > 0 {
        page.line(format!("Deleted {} from DynamoDB.", format::count(work.records_removed, "stale record")));
    }
    report.warnings.iter().for_each(|warning| page.line(format!("Note: {warning}")));
}
