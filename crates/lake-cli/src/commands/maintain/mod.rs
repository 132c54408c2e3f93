mod report;
mod watch;

use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::DEFAULT_GRACE;
use lake_engine::{Error, Location, MaintainOptions, wall_clock};
use lake_engine_lance::LanceEngine;
use lake_retention::maintenance::{TableReport, maintain_tables};

use self::report::Report;
use super::clients::ClientArgs;
use super::table_path::{table_name, tables_under};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::Ui;
use crate::{format, parse, signal};

/// A version that was superseded this recently may still be open in another program.
const MAYBE_IN_USE_FOR: TimeDelta = TimeDelta::hours(1);

/// Compact tables and remove their old versions, once or continuously; needs no catalog and deletes no row
///
/// The newest LAKE_LANCE_RETAIN_VERSIONS versions and every tagged version are kept. A table on hold is left as it is.
/// For a single table with no grace period given, lake asks before it removes a version that was superseded within the
/// last hour.
///
/// With --watch, lake runs beside your application until SIGTERM or Ctrl-C. It picks up new tables, compacts each when
/// that pays, adds new rows to its indices, and logs each action to standard error.
#[derive(Debug, clap::Args)]
#[command(mut_arg("stop_when_stdin_closes", |flag| flag.requires("watch")))]
#[command(after_help = "Examples:
  lake maintain /data/lancedb --watch
  lake maintain /data/events.lance --dry-run
  lake maintain s3://lake/db --grace 1d --delete-rate 500
  lake maintain 's3+ddb://lake/events.lance?ddbTableName=commits' --grace 1d
  LAKE_LANCE_RETAIN_VERSIONS=3 lake maintain /data/events.lance --yes")]
pub(crate) struct Args {
    /// A table, or a directory or bucket prefix of tables, as a path or a URI
    uri: String,
    /// Keep running, and maintain the tables as they change
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else 7d; 0s for one table, once]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    lifeline: signal::Lifeline,
    #[command(flatten)]
    clients: ClientArgs,
    #[command(flatten)]
    pub(super) rate_limit: super::RateLimit,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let location = context.engine.locate(&args.uri).await?;
    let grace = args.grace.or(context.grace);
    let mut options = MaintainOptions::default();
    let given = args.clients.into_options().into_iter();
    options.engine_options = given.filter_map(|(name, value)| Some((name, value?))).collect();
    options.engine_options.iter().try_for_each(|(name, value)| LanceEngine::check_option(name, value))?;
    (options.grace, options.dry_run) = (grace.unwrap_or(DEFAULT_GRACE), args.dry_run);
    if args.watch {
        return watch::run(location, options, &args.lifeline, context, ui).await;
    }

    let report = match context.engine.open(&location, None).await.map(drop) {
        Err(error @ Error::NotATable { .. }) => {
            let tables = tables_under(&location, error, context, ui).await?;
            options.leaves_cleanup_to_sweeps = grace.is_none();
            let progress = ui.progress("Maintaining");
            let tables = maintain_tables(&context.engine, &tables, &options, |done| progress.set(done, tables.len()));
            Report::new(&location, args.dry_run, tables.await)
        }
        opened => {
            opened?;
            options.grace = grace.unwrap_or_default();
            if grace.is_none() && !args.dry_run && !ui.assumes_yes() {
                ask_if_in_use(&location, options.clone(), context, ui).await?;
            }
            let mut table = TableReport::new(&table_name(&location), location.as_str());
            table.add(ui.with_spinner("Maintaining the table", context.engine.maintain(&location, &options)).await?);
            Report::new(&location, args.dry_run, vec![table])
        }
    };
    ui.show(&report, |out| report.show(out));
    match report.errors {
        0 => Ok(()),
        errors => Err(Failure::reported(format!("{} failed", format::count(errors, "table")))),
    }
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
