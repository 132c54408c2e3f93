use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::{Location, MaintainOptions, wall_clock};
use lake_retention::{Notice, WorkReport};
use serde::Serialize;

use super::clients::ClientArgs;
use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{format, parse};

/// A version that was superseded this recently may still be open in another program.
const MAYBE_IN_USE_FOR: TimeDelta = TimeDelta::hours(1);

/// Compact one table and remove its old versions; needs no catalog and deletes no row
///
/// The newest LAKE_LANCE_RETAIN_VERSIONS versions and every tagged version are kept. A table on hold is left as it is.
/// If no grace period is given, lake asks before it removes a version that was superseded within the last hour.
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
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    clients: ClientArgs,
    #[command(flatten)]
    pub(super) rate_limit: super::RateLimit,
}

#[derive(Serialize)]
struct Report {
    uri: String,
    dry_run: bool,
    #[serde(flatten)]
    work: WorkReport,
    warnings: Vec<String>,
    notices: Vec<Notice>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let location = context.engine.locate(&args.uri).await?;
    let grace = args.grace.or(context.grace);
    let mut options = MaintainOptions::default();
    let given = args.clients.into_options().into_iter();
    options.engine_options = given.filter_map(|(name, value)| Some((name, value?))).collect();
    if grace.is_none() && !args.dry_run && !ui.assumes_yes() {
        ask_if_in_use(&location, options.clone(), context, ui).await?;
    }
    (options.grace, options.dry_run) = (grace.unwrap_or_default(), args.dry_run);
    let done = ui.with_spinner("Maintaining the table", context.engine.maintain(&location, &options)).await?;
    let report = Report {
        uri: location.to_string(),
        dry_run: args.dry_run,
        work: done.work.into(),
        warnings: done.warnings,
        notices: done.notices.into_iter().map(Notice::from).collect(),
    };
    ui.show(&report, |out| show(out, &report));
    Ok(())
}

async fn ask_if_in_use(location: &Location, mut options: MaintainOptions, context: &Context, ui: &Ui) -> Result<()> {
    options.dry_run = true;
    let forecast = ui.with_spinner("Reading the table", context.engine.maintain(location, &options)).await?;
    let Some(superseded_at) = forecast.last_removed_superseded_at.filter(|at| *at > wall_clock() - MAYBE_IN_USE_FOR)
    else {
        return Ok(());
    };
    ui.show_on_stderr(|out| {
        let versions = format::count(forecast.work.versions_removed, "version");
        out.line(format!(
            "This would remove {versions}, one of which was current until {}.",
            format::time(superseded_at)
        ));
        out.line("A program that still has one open may fail, or bring deleted rows back. --grace 1d would keep them.");
    });
    ui.confirm()
        .map_err(|failure| failure.hint("give a --grace that outlasts the table's readers and writers, or --yes"))
}

fn show(out: &mut Text, report: &Report) {
    let work = &report.work;
    out.line(match (work.is_idle(), report.dry_run) {
        (true, _) => format!("{} was left as it is.", report.uri),
        (false, true) => format!("Dry run: {} is unchanged. Maintaining it would do this:", report.uri),
        (false, false) => format!("Maintained {}.", report.uri),
    });
    out.fields([
        ("Fragments compacted", format::number(work.fragments_compacted)),
        ("Bytes written", format::bytes(work.bytes_written)),
        ("Versions removed", format::number(work.versions_removed)),
        ("Versions kept by grace", format::number(work.versions_kept_by_grace)),
        ("Bytes freed", format::bytes(work.bytes_freed)),
    ]);
    if work.records_removed > 0 {
        out.line(format!("Deleted {} from DynamoDB.", format::count(work.records_removed, "stale record")));
    }
    report.warnings.iter().for_each(|warning| out.line(format!("Note: {warning}")));
}
