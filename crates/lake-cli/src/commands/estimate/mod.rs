mod report;

use std::time::Duration;

use lake_catalog::PolicyChange;
use lake_engine::{Discovered, Error, wall_clock};
use lake_retention::{EstimateOptions, estimate};

use self::report::Report;
use super::dataset::TimeColumnArgs;
use super::table_path::{remnant_notices, table_name, tables_under};
use crate::commands::source::Source;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::Ui;
use crate::{format, parse};

/// Show where the bytes of some tables are, and what lake would leave of them; needs no catalog and writes nothing
///
/// With neither --keep nor --time-column no row expires, and it shows what maintenance alone would save.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake estimate /data/lancedb
  lake estimate /data/lancedb --keep 30d
  lake estimate s3://lake/db --keep 90d --time-column created_at --json")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) source: Source,
    /// How long rows would live, such as 30d; without --time-column, each table gets its likeliest column, or else ages by written
    #[arg(long, value_name = "D", value_parser = parse::days, allow_negative_numbers = true)]
    keep: Option<i64>,
    #[command(flatten)]
    time: TimeColumnArgs,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else 7d]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let mut policy = PolicyChange::default();
    policy.cold_days = args.keep;
    policy.check()?;
    let keep_days = args.keep.and_then(|days| days.try_into().ok());
    let options =
        EstimateOptions { keep_days, time_column: args.time.into_column(), grace: args.grace.or(context.grace) };
    let location = context.engine.locate(args.source.uri()).await?;
    let tables = match context.engine.open(&location, None).await.map(drop) {
        Err(error @ Error::NotATable { .. }) => tables_under(&location, error, context, ui).await?,
        opened => opened.map(|()| vec![Discovered::new(table_name(&location), location.clone())])?,
    };
    let estimate =
        ui.with_spinner("Reading the tables", estimate(&context.engine, tables, &options, wall_clock())).await;
    let errors = estimate.errors;
    if let Some(given) =
        options.time_column.filter(|_| errors == 0 && estimate.tables.iter().all(|table| !table.expires_rows()))
    {
        let cause =
            estimate.tables.iter().flat_map(|table| &table.notices).next().map(ToString::to_string).unwrap_or_default();
        return Err(Failure::usage(format!("no table can expire by `{}`: {cause}", given.name))
            .hint("leave out --time-column to see the likely ones"));
    }
    let mut report = Report::new(args.source.uri(), &location, estimate);
    report.notices = remnant_notices(&location, context).await?;
    ui.show(&report, |out| report.show(out));
    match errors {
        0 => Ok(()),
        _ => Err(Failure::reported(format!("{} could not be read", format::count(errors, "table")))),
    }
}
