use lake_retention::{HistoryLine, HistoryPage};

use super::target;
use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Text, Ui};

/// List a table's versions, newest first, with what each did to its rows; needs no catalog and writes nothing
///
/// A run of ten or more small appends is one line, so that a delete among them stands out.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake history /data/lancedb/events.lance
  lake history prod/events --before 4200 --limit 100")]
pub(crate) struct Args {
    /// A dataset as ENV/NAME, or a table's path or URI
    pub(super) target: String,
    /// Show at most this many lines
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Show only the versions below this one
    #[arg(long, value_name = "VERSION")]
    before: Option<u64>,
    /// Give each append a line of its own
    #[arg(long)]
    no_fold: bool,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let table = target::one_table(&args.target, false, context).await?;
    let page = HistoryPage { before: args.before, limit: args.limit as usize, folds: !args.no_fold };
    let history = ui.with_spinner("Reading the versions", table.history(page)).await?;
    ui.show(&history, |out| {
        show(out, &history.versions);
        history.next.iter().for_each(|next| out.line(format!("For older versions, add --before {next}.")));
    });
    Ok(())
}

pub(super) fn show(out: &mut Text, lines: &[HistoryLine]) {
    out.table(
        [">VERSION", "TIME", "OPERATION", "WRITER", ">ROWS", ">CHANGE", "TAGS"],
        lines.iter().map(format::history_row),
    );
}
