use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use lake_retention::Undo;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Page, Ui};

/// Put back the rows that a sweep expired, which is possible throughout the grace period
///
/// Later writes and deletes stay, and rows that were deleted before that sweep stay deleted. It is safe to kill and to
/// repeat. `lake runs` shows which sweeps can still be undone.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake hold add prod/events --reason 'Restoring'
  lake undo prod/events
  lake undo prod/events --run 41 --yes")]
pub(crate) struct Args {
    /// The dataset
    #[arg(value_name = "ENV/NAME")]
    dataset: DatasetId,
    /// The run to undo [default: the last that expired any of its rows]
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Say what it would do, and write nothing
    #[arg(long)]
    dry_run: bool,
}

const AGAIN: &str = "To keep them, raise the cold days or add a hold before the next sweep.";

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    let plan = retention.plan_undo(&args.dataset, args.run.as_deref(), wall_clock());
    let undo = ui.during("Reading the table's history", plan).await?;
    if args.dry_run {
        ui.show(&undo, |page| describe(page, &undo));
        return Ok(());
    }
    if !undo.already_undone {
        ui.tell(|page| describe(page, &undo));
        ui.confirm()?;
    }
    let report = ui.during("Putting the rows back", retention.undo(undo, wall_clock())).await?;
    ui.show(&report, |page| {
        match report.rows_restored {
            0 => describe(page, &report.undo),
            rows => page.line(format!("Put back {} in {}.", format::count(rows, "row"), args.dataset)),
        }
        if report.undo.expires_again {
            page.line(format!("The present policy will expire restored rows again. {AGAIN}"));
        }
    });
    Ok(())
}

fn describe(page: &mut Page, undo: &Undo) {
    let Undo { run, dataset, .. } = undo;
    if undo.already_undone {
        return page.line(format!("Run {run} has been undone already, so nothing was changed."));
    }
    let (rows, at, cutoff) =
        (format::count(undo.rows, "row"), format::time(undo.expired_at), format::time(undo.cutoff));
    page.line(format!("On {at}, run {run} expired {rows} of {dataset} from before {cutoff}. This puts them back."));
    if !undo.null_columns.is_empty() {
        page.line(format!("They will be null in the columns that were added since: {}.", undo.null_columns.join(", ")));
    }
    if undo.later_changes > 0 {
        let changes = format::count(undo.later_changes, "time");
        page.line(format!("Other programs have deleted or updated rows {changes} since, while these were away."));
        page.line("Repeat any delete that should cover them. A key that was written again will be there twice.");
    }
    if undo.expires_again {
        page.line("Under the present policy they are still due.");
    }
}
