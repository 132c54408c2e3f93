mod commands;
mod sweeps;

use lake_retention::CommandKind;

use super::record_filter::RecordFilter;
use crate::context::Context;
use crate::failure::Result;
use crate::ui::Ui;

/// Show past sweeps, newest first, and which can still be undone
///
/// With --kind it shows purges, forgets or undos instead. The record of a sweep that changed nothing is pruned after 90
/// days, and all others are kept.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake runs
  lake runs --limit 1 --json
  lake runs --kind forget --actor ada
  lake runs --dataset prod/events --since 2026-01-01 --all --csv > runs.csv")]
pub(crate) struct Args {
    /// Which command's runs to show
    #[arg(long, value_enum, default_value_t = Kind::Sweep)]
    kind: Kind,
    #[command(flatten)]
    filter: RecordFilter,
    /// How many runs to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
    /// Print CSV that is safe to open in a spreadsheet; a sweep has a row for each dataset that it changed
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Sweep,
    Purge,
    Forget,
    Undo,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let filter = args.filter.checked(args.limit)?;
    let retention = context.retention().await?;
    let kind = match args.kind {
        Kind::Sweep => return sweeps::list(&args, &filter, retention, ui).await,
        Kind::Purge => CommandKind::Purge,
        Kind::Forget => CommandKind::Forget,
        Kind::Undo => CommandKind::Undo,
    };
    commands::show(&args, retention.command_runs(kind, &filter).await?, ui)
}
