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

const HOW_TO_KEEP: &str = "To keep them, raise the cold days or add a hold before the next sweep.";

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
    let Undo { run, dataset, .. } = undo;
    if undo.already_undone {
        return out.line(format!("Run {run} has been undone already, so nothing was changed."));
    }
    let (rows, at, cutoff) =
        (format::count(undo.rows, "row"), format::time(undo.expired_at), format::time(undo.cutoff));
    out.line(format!("On {at}, run {run} expired {rows} of {dataset} from before {cutoff}. This puts them back."));
    if !undo.null_columns.is_empty() {
        out.line(format!(
            "The restored rows will be null in the columns that were added since: {}.",
            undo.null_columns.join(", ")
        ));
    }
    if undo.later_changes > 0 {
        let changes = format::count(undo.later_changes, "time");
        out.line(format!("Other programs have deleted or updated rows {changes} since that run."));
        out.line("Repeat any delete that should cover the restored rows. A key written again will appear twice.");
    }
    if undo.expires_again {
        out.line("Under the current policy these rows are still due.");
    }
}
