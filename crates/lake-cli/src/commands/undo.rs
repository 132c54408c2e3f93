use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use lake_retention::Undo;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Text, Ui};

/// Put back the rows that a sweep expired, which is possible throughout the grace period
///
/// Later writes and deletes stay, and rows that were deleted before that sweep stay deleted. It is safe to kill an undo
/// and to repeat it. `lake runs` shows which sweeps can still be undone.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake hold add prod/events --reason 'Restoring'
  lake undo prod/events
  lake undo prod/events --run 41 --yes")]
pub(crate) struct Args {
    /// The dataset
    #[arg(value_name = "ENV/NAME")]
    dataset: DatasetId,
    /// The run to undo [default: the last run that expired any of the dataset's rows]
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
}

const HOW_TO_KEEP: &str = "To keep them, raise --keep or add a hold before the next sweep.";

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    let plan = retention.plan_undo(&args.dataset, args.run.as_deref(), wall_clock());
    let undo = ui.with_spinner("Reading the table's history", plan).await?;
    if args.dry_run {
        ui.show(&undo, |out| describe(out, &undo));
        return Ok(());
    }
    if !undo.already_undone {
        ui.show_on_stderr(|out| describe(out, &undo));
        ui.confirm()?;
    }
    let report = ui.with_spinner("Putting the rows back", retention.undo(undo, wall_clock())).await?;
    ui.show(&report, |out| {
        match report.rows_restored {
            0 => describe(out, &report.undo),
            rows => out.line(format!("Put back {} in {}.", format::count(rows, "row"), args.dataset)),
        }
        if report.undo.expires_again {
            out.line(format!("The current policy will expire restored rows again. {HOW_TO_KEEP}"));
        }
    });
    Ok(())
}

fn describe(out: &mut Text, undo: &Undo) {
    format::undo_lines(undo).iter().for_each(|line| out.line(line));
}
