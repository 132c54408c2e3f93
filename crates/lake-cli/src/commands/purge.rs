use std::time::Duration;

use lake_catalog::Target;
use lake_engine::wall_clock;
use lake_retention::{Purge, PurgeReport};

use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{format, parse};

/// Erase expired and deleted rows from all the files of a dataset or an environment, in both tiers
///
/// A purge expires the rows that are due, rewrites the fragments that have deleted rows, rebuilds the indices, and
/// removes the older versions regardless of the version count. It honours the grace period, holds and tags. If anything
/// keeps it from finishing, it lists the blockers and exits 1. Its request stays open, and sweeps finish it.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake purge prod/events --dry-run
  lake purge prod/events --grace 0s")]
pub(crate) struct Args {
    /// A dataset, or an environment for all of its datasets
    #[arg(value_name = "ENV[/NAME]")]
    target: Target,
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else the environment's]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
    /// Your own name for the request, such as a ticket's number; lake keeps it for good
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reference: Option<String>,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    let Target::Dataset(id) = &args.target else { return run_on_all(&args, context, ui).await };
    let plan = retention.plan_purge(id, wall_clock(), args.grace.or(context.grace));
    let purge = ui.with_spinner("Reading the table", plan).await?.with_reference(args.reference)?;
    if args.dry_run {
        ui.show(&purge, |out| describe(out, &purge));
        return Ok(());
    }
    if !purge.is_refused {
        ui.show_on_stderr(|out| describe(out, &purge));
        ui.confirm()?;
    }
    let report = ui.with_spinner("Erasing", retention.purge(purge)).await?;
    ui.show(&report, |out| show(out, &report));
    let hint = match (report.done_by, report.erasure) {
        (Some(at), Some(id)) => format!(
            "the first sweep after {} finishes erasure {id}; to finish now, add --grace 0s if no program has the table open",
            format::time(at)
        ),
        (_, Some(id)) => {
            format!("resolve the blockers above; sweeps then carry on with erasure {id}, or run `lake purge` again")
        }
        _ => "resolve the blockers above, then run `lake purge` again".to_owned(),
    };
    if report.erased { Ok(()) } else { Err(Failure::reported("the erasure is not complete").hint(hint)) }
}

/// One question covers every dataset, and one that fails does not stop the others.
async fn run_on_all(args: &Args, context: &Context, ui: &Ui) -> Result<()> {
    let (retention, mut plans, mut failures) = (context.retention().await?, Vec::new(), Vec::new());
    retention.policy(&args.target).await?;
    let datasets = retention.catalog().view().await?.datasets(Some(&args.target)).await?;
    for dataset in datasets {
        let plan = retention.plan_purge(&dataset.id, wall_clock(), args.grace.or(context.grace));
        match ui.with_spinner("Reading the tables", plan).await {
            Ok(plan) => plans.push(plan.with_reference(args.reference.clone())?),
            Err(error) => failures.push(Failed { dataset: dataset.id.to_string(), error: error.to_string() }),
        }
    }
    let describe_all = |out: &mut Text| {
        plans.iter().for_each(|plan| describe(out, plan));
        show_failures(out, &failures);
    };
    if args.dry_run {
        ui.show(&json!({ "datasets": plans, "failed": failures }), describe_all);
        return Failure::if_any_dataset_failed(failures.len() as u64);
    }
    if plans.iter().any(|plan| !plan.is_refused) {
        ui.show_on_stderr(describe_all);
        ui.confirm()?;
    }
    let mut reports = Vec::new();
    for plan in plans {
        let dataset = plan.dataset.to_string();
        match ui.with_spinner("Erasing", retention.purge(plan)).await {
            Ok(report) => reports.push(report),
            Err(error) => failures.push(Failed { dataset, error: error.to_string() }),
        }
    }
    let left = failures.len() + reports.iter().filter(|report| !report.erased).count();
    ui.show(&json!({ "erased": left == 0, "datasets": reports, "failed": failures }), |out| {
        reports.iter().for_each(|report| show(out, report));
        show_failures(out, &failures);
        out.line(format!(
            "Erased {}.",
            format::count(reports.iter().filter(|report| report.erased).count() as u64, "dataset")
        ));
    });
    match left {
        0 => Ok(()),
        _ => {
            Err(Failure::reported(format!("the erasure is not complete in {}", format::count(left as u64, "dataset")))
                .hint("`lake erasures` shows what each request waits for"))
        }
    }
}

#[derive(Serialize)]
struct Failed {
    dataset: String,
    error: String,
}

fn show_failures(out: &mut Text, failures: &[Failed]) {
    failures.iter().for_each(|Failed { dataset, error }| out.line(format!("{dataset} failed: {error}")));
}

fn describe(out: &mut Text, purge: &Purge) {
    if let Some(id) = purge.continues {
        let versions = format::count(purge.versions_to_remove, "version");
        out.line(format!("This continues erasure {id} of {}, and removes {versions} for good.", purge.dataset));
    } else if !purge.is_refused {
        out.line(format!(
            "A purge of {} cannot be undone once its old versions are gone. As needed, it will:",
            purge.dataset
        ));
        out.line(format!("  delete {} past the cutoff", format::count(purge.rows_due, "row")));
        let (deleted, bytes) = (format::count(purge.rows_deleted, "row"), format::bytes(purge.bytes_to_rewrite));
        out.line(format!("  rewrite {bytes} to remove those rows and {deleted} deleted earlier"));
        purge.indices.iter().for_each(|index| out.line(format!("  rebuild the index {index}")));
        let versions = format::count(purge.versions_to_remove, "version");
        out.line(format!("  remove {versions} that the table has now, and every row that no other version has"));
    }
    purge.notices.iter().for_each(|blocker| out.line(format!("Blocker: {blocker}")));
}

fn show(out: &mut Text, report: &PurgeReport) {
    let work = &report.work;
    out.line(match report.erased_until {
        Some(at) => format!(
            "Nothing is left of the rows of {} that had expired or been deleted by {}.",
            report.dataset,
            format::time(at)
        ),
        None => format!("Expired or deleted rows of {} may still be stored:", report.dataset),
    });
    for notice in &report.notices {
        out.line(if PurgeReport::is_blocker(notice) { format!("  {notice}") } else { format!("Warning: {notice}") });
    }
    out.fields([
        ("Rows expired", format::number(work.rows_expired)),
        ("Fragments rewritten", format::number(work.fragments_compacted)),
        ("Bytes written", format::bytes(work.bytes_written)),
        ("Versions removed", format::number(work.versions_removed)),
        ("Bytes freed", format::bytes(work.bytes_freed)),
    ]);
}
