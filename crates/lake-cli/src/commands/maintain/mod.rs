mod report;
mod watch;

use std::time::Duration;

use lake_catalog::DEFAULT_GRACE;
use lake_engine::{Error, Location, MaintainOptions};
use lake_engine_lance::LanceEngine;
use lake_retention::Notice;
use lake_retention::maintenance::{TableReport, maintain_tables};

use self::report::Report;
use super::clients::ClientArgs;
use super::table_path::{remnant_notices, table_name, tables_under};
use crate::commands::source::Source;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::Ui;
use crate::{format, parse, signal};

/// Compact tables and remove their old versions, once or continuously; needs no catalog and deletes no row
///
/// The newest LAKE_LANCE_RETAIN_VERSIONS versions and every tagged version are kept. A table on hold is left as it is.
/// With no grace period given, lake keeps the versions of the last 7 days, and leaves the cleanup of a table that sweeps
/// visit to them. For any other single table, a yes removes those versions too.
///
/// With --watch, lake runs beside your application until SIGTERM or Ctrl-C. It picks up new tables, compacts each when
/// that pays, adds new rows to its indices, and logs each action to standard error, as JSON lines with --json. It tells
/// LAKE_WEBHOOK_URL when a table fails or stays far behind, and pings LAKE_PING_URL while all is well.
#[derive(Debug, clap::Args)]
#[command(mut_arg("stop_when_stdin_closes", |flag| flag.requires("watch")))]
#[command(after_help = "Examples:
  lake maintain /data/lancedb --watch
  lake maintain /data/events.lance --dry-run
  lake maintain --namespace https://catalog.example.com
  lake maintain s3://lake/db --grace 1d --delete-rate 500
  lake maintain 's3+ddb://lake/events.lance?ddbTableName=commits' --grace 1d
  LAKE_LANCE_RETAIN_VERSIONS=3 lake maintain /data/events.lance --yes")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) source: Source,
    /// Keep running, and maintain the tables as they change
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// With --watch: serve /healthz and /metrics at this address and port
    #[arg(long, value_name = "ADDRESS", requires = "watch")]
    listen: Option<String>,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else 7d]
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
    let grace = args.grace.or(context.grace);
    let mut options = MaintainOptions::default();
    let given = args.clients.into_options().into_iter();
    options.engine_options = given.filter_map(|(name, value)| Some((name, value?))).collect();
    LanceEngine::check_options(&options.engine_options)?;
    (options.grace, options.dry_run) = (grace.unwrap_or(DEFAULT_GRACE), args.dry_run);
    if args.watch {
        return watch::run(args.source.uri(), args.listen.as_deref(), options, &args.lifeline, context, ui).await;
    }

    let location = context.engine.locate(args.source.uri()).await?;
    options.leaves_cleanup_to_sweeps = grace.is_none();
    let report = match context.engine.open(&location, None).await.map(drop) {
        Err(error @ Error::NotATable { .. }) => {
            let tables = tables_under(&location, error, context, ui).await?;
            let progress = ui.progress("Maintaining");
            let tables = maintain_tables(&context.engine, &tables, &options, |done| progress.set(done, tables.len()));
            let mut report = Report::new(&location, args.dry_run, tables.await);
            report.notices.extend(remnant_notices(&location, context).await?);
            report
        }
        opened => {
            opened?;
            if grace.is_none() && waives_grace(&location, &options, context, ui).await? {
                options.grace = Duration::ZERO;
            }
            let mut table = TableReport::new(&table_name(&location), location.as_str());
            let maintained =
                ui.with_spinner("Maintaining the table", context.engine.maintain(&location, &options)).await;
            // The work may have begun, so a table that has gone is no mistake in the command.
            table.add(maintained.map_err(|error| Failure { exit_code: 1, ..error.into() })?);
            if grace.is_none() && table.work.versions_kept_by_grace > 0 {
                table.notices.push(Notice::young_versions_kept(table.work.versions_kept_by_grace, options.grace));
            }
            Report::new(&location, args.dry_run, vec![table])
        }
    };
    ui.show(&report, |out| report.show(out));
    match report.errors {
        0 => Ok(()),
        errors => Err(Failure::reported(format!("{} failed", format::count(errors, "table")))),
    }
}

/// Whether the operator wants the versions removed that the default grace period would keep.
async fn waives_grace(location: &Location, options: &MaintainOptions, context: &Context, ui: &Ui) -> Result<bool> {
    if ui.assumes_yes() || options.dry_run || !ui.can_ask() {
        return Ok(ui.assumes_yes());
    }
    let mut options = options.clone();
    options.dry_run = true;
    let forecast = ui.with_spinner("Reading the table", context.engine.maintain(location, &options)).await?;
    if forecast.work.versions_kept_by_grace == 0 {
        return Ok(false);
    }
    ui.show_on_stderr(|out| {
        let versions = format::count(forecast.work.versions_kept_by_grace, "version");
        out.line(format!(
            "This would remove {versions} that the last {} have replaced.",
            format::duration(options.grace)
        ));
        out.line("A program that still has one open may fail, or bring deleted rows back.");
    });
    ui.confirm().map_err(|failure| {
        failure.hint("to keep them, give a --grace that outlasts the table's readers and writers")
    })?;
    Ok(true)
}
