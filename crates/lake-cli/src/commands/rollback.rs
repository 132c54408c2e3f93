use lake_engine::Point;
use lake_retention::RollbackReport;

use super::{history, target};
use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{format, parse};

/// Give a table the rows of an older version again, as a new version; needs no catalog
///
/// It shows the rows that return and the later writes that are lost, and asks. It loses no held row, and brings back no
/// forgotten one. To take back only an expiry and keep the later writes, use `lake undo`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake rollback /data/lancedb/events.lance --to 41
  lake rollback prod/events --to before-migration --dry-run
  lake rollback prod/events --to 2026-03-01T02:00:00Z --yes")]
pub(crate) struct Args {
    /// A dataset as ENV/NAME, or a table's path or URI
    pub(super) target: String,
    /// A version's number, a time in RFC 3339 or as a date, or else a tag; tag:NAME is always a tag
    #[arg(long, value_name = "VERSION|TAG|TIME")]
    to: String,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
}

fn point(text: &str) -> Point {
    // As `lake history` prints a time.
    let time = text.strip_suffix(" UTC").map_or(text.to_owned(), |time| format!("{time}.999999999Z"));
    let tag = || Point::Tag(text.strip_prefix("tag:").unwrap_or(text).to_owned());
    text.parse().map(Point::Serial).or_else(|_| parse::time(&time).map(Point::Time)).unwrap_or_else(|_| tag())
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let table = target::one_table(&args.target, true, context).await?;
    let plan = ui.with_spinner("Comparing the versions", table.plan_rollback(point(&args.to))).await?;
    if args.dry_run || plan.to == plan.from {
        ui.show(&plan, |out| describe(out, &plan));
        return Ok(());
    }
    ui.show_on_stderr(|out| describe(out, &plan));
    ui.confirm().map_err(|failure| failure.with_plan(&plan))?;
    let done = ui.with_spinner("Rolling back", table.roll_back(&plan, !ui.assumes_yes())).await?;
    ui.show(&done, |out| {
        let RollbackReport { table, version, to, from, .. } = &done;
        out.line(format!("Version {version} of {table} has the {} of version {to}.", format::count(done.rows, "row")));
        out.line(format!("To take this back, roll back to version {from}."));
        if done.expires_again {
            out.line("The policy will expire rows of it again. To keep them, keep rows longer or add a hold before the next sweep.");
        }
    });
    Ok(())
}

fn describe(out: &mut Text, plan: &RollbackReport) {
    let (RollbackReport { table, from, to, .. }, rows) = (plan, |count| format::count(count, "row"));
    if to == from {
        return out.line(format!("Version {to} is the newest of {table}, so there is nothing to roll back."));
    }
    out.line(format!("Rolling {table} back to version {to} takes back {}:", format::count(from - to, "version")));
    history::show(out, &plan.writes_lost);
    out.line(format!("{} would return, and {} would be lost.", rows(plan.rows_returned), rows(plan.rows_lost)));
    if !plan.columns_lost.is_empty() {
        out.line(format!("The table would lose {}.", format::columns(&plan.columns_lost)));
    }
    if plan.rows_forgotten > 0 {
        out.line(format!("{} of an erasure request would stay deleted.", rows(plan.rows_forgotten)));
    }
    if plan.expires_again {
        out.line("It takes back an expiry, which a sweep repeats if the policy still makes those rows due.");
    }
}
