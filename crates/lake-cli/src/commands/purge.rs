use std::time::Duration;

use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use lake_retention::{Purge, PurgeReport};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Page, Ui};
use crate::{format, parse};

/// Erase a dataset's expired and deleted rows from all of its files, in both tiers
///
/// It expires what is due, rewrites the fragments that have deleted rows, builds the indices anew, and removes the older
/// versions whatever their count. It honours the grace period, holds and tags, names whatever keeps it from finishing,
/// and then exits 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake purge prod/events --dry-run
  lake purge prod/events --grace 0s")]
pub(crate) struct Args {
    /// The dataset
    #[arg(value_name = "ENV/NAME")]
    dataset: DatasetId,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else the environment's]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
    /// Say what it would do, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    let plan = retention.plan_purge(&args.dataset, wall_clock(), args.grace.or(context.grace));
    let purge = ui.during("Reading the table", plan).await?;
    if args.dry_run {
        ui.show(&purge, |page| describe(page, &purge));
        return Ok(());
    }
    if !purge.is_refused {
        ui.tell(|page| describe(page, &purge));
        ui.confirm()?;
    }
    let report = ui.during("Erasing", retention.purge(purge)).await?;
    ui.show(&report, |page| show(page, &report));
    let hint = match report.blockers.iter().any(|blocker| blocker.starts_with("the grace period")) {
        true => "run it again then, or with --grace 0s if no program has the table open",
        false => "run it again once that is out of the way",
    };
    if report.erased { Ok(()) } else { Err(Failure::reported("the erasure is not complete").hint(hint)) }
}

fn describe(page: &mut Page, purge: &Purge) {
    if !purge.is_refused {
        page.line(format!(
            "A purge of {} cannot be undone once its old versions are gone. As needed, it will:",
            purge.dataset
        ));
        page.line(format!("  delete {} past the cutoff", format::count(purge.rows_due, "row")));
        let (deleted, bytes) = (format::count(purge.rows_deleted, "row"), format::bytes(purge.bytes_to_rewrite));
        page.line(format!("  rewrite {bytes} to be rid of those and of {deleted} deleted earlier"));
        purge.indices.iter().for_each(|index| page.line(format!("  build the index {index} anew")));
        let versions = format::count(purge.versions_to_remove, "version");
        page.line(format!("  remove {versions} of those it has now, with every row that only they have"));
    }
    purge.blockers.iter().for_each(|blocker| page.line(format!("In its way: {blocker}")));
}

fn show(page: &mut Page, report: &PurgeReport) {
    let work = &report.work;
    page.line(match report.erased {
        true => format!("Nothing is left of the expired and deleted rows of {}.", report.dataset),
        false => format!("Expired or deleted rows of {} may still be stored:", report.dataset),
    });
    report.blockers.iter().for_each(|blocker| page.line(format!("  {blocker}")));
    page.fields([
        ("Rows expired", format::number(work.rows_expired)),
        ("Fragments rewritten", format::number(work.fragments_compacted)),
        ("Bytes written", format::bytes(work.bytes_written)),
        ("Versions removed", format::number(work.versions_removed)),
        ("Bytes freed", format::bytes(work.bytes_freed)),
    ]);
}
