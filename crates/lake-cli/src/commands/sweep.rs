use std::num::NonZeroUsize;
use std::time::Duration;

use lake_engine::{Timestamp, wall_clock};
use lake_retention::{DatasetReport, DatasetStatus, SweepOptions, SweepReport};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{format, parse, signal};

/// Expire, compact, index, tier and clean up the datasets
///
/// A sweep replaces a nightly `optimize()`. One dataset's failure does not stop the others, and sweeps that overlap
/// share the work. It is safe to kill a sweep at any point. On SIGTERM it stops before its next commit or deletion,
/// frees its leases, and exits 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake sweep
  lake sweep prod --dry-run
  lake sweep --dry-run --now 2030-01-01
  lake sweep --jobs 8 --max-rewrite-bytes 50GB")]
pub(crate) struct Args {
    #[command(flatten)]
    scope: super::scope::Scope,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Count rows' ages from this RFC 3339 time or date, and release the brake; a future time needs --dry-run
    #[arg(long, value_name = "T", value_parser = parse::time)]
    now: Option<Timestamp>,
    /// Exit 1 if SIGTERM ends the sweep early, as it does without this flag too
    #[arg(long)]
    fail_if_stopped: bool,
    /// Share one pass with every sweep that is given this name, even one that starts after the others have ended
    #[arg(long, value_name = "NAME", conflicts_with = "dry_run")]
    pass_name: Option<String>,
    #[command(flatten)]
    lifeline: signal::Lifeline,
    #[command(flatten)]
    pub(super) limits: Limits,
}

// The flags that `sweep` and `serve` share.
#[derive(Debug, clap::Args)]
pub(super) struct Limits {
    /// Keep each version for this long after it was superseded [default: LAKE_GRACE, else the environment's]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    grace: Option<Duration>,
    /// How many datasets to work on at once [default: 4]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Compact at most this much in total, such as 50GB, and leave the rest to the next sweep; expiry is never deferred
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_rewrite_bytes: Option<u64>,
    /// Give up on a dataset after this long [default: 6h]
    #[arg(long, value_name = "D", value_parser = parse::timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub(super) rate_limit: super::RateLimit,
}

impl Limits {
    pub(super) fn apply(&self, options: &mut SweepOptions, context: &Context) {
        options.grace = self.grace.or(context.grace);
        options.alerts = context.alerts.clone();
        options.jobs = self.jobs.unwrap_or(options.jobs);
        options.max_rewrite_bytes = self.max_rewrite_bytes;
        options.timeout = self.timeout.unwrap_or(options.timeout);
    }
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let mut options = SweepOptions::new(args.now.unwrap_or_else(wall_clock));
    options.scope = args.scope.checked()?;
    (options.dry_run, options.now_is_confirmed) = (args.dry_run, args.now.is_some());
    options.pass_name = args.pass_name;
    args.limits.apply(&mut options, context);
    options.check()?;

    let (terminated, stop) = (args.lifeline.or(signal::terminated()?), options.stop.clone());
    tokio::spawn(async move {
        terminated.await;
        stop.request();
    });
    let retention = context.retention().await?;
    let progress = ui.progress(if args.dry_run { "Planning" } else { "Sweeping" });
    let report = retention.sweep(options, |done, total| progress.set(done, total)).await?;
    drop(progress);
    ui.show(&report, |out| show(out, &report));
    if report.stopped {
        return Err(Failure::reported("the sweep was stopped before its end").hint("run it again to sweep the rest"));
    }
    Failure::if_any_dataset_failed(report.errors)
}

pub(crate) fn show(out: &mut Text, report: &SweepReport) {
    if report.datasets.is_empty() {
        return out.line(super::dataset::NO_DATASETS);
    }
    let header =
        ["DATASET", "STATUS", ">EXPIRED", ">COMPACTED", ">INDEXED", ">WRITTEN", ">MOVED", ">VERSIONS", ">FREED"];
    out.table(header, report.datasets.iter().map(row));
    out.blank_line();
    let all = report.datasets.iter().flat_map(|dataset| notes(dataset).map(|note| (dataset.dataset.clone(), note)));
    format::notes_once(all).into_iter().for_each(|line| out.line(line));

    let total = |of: fn(&DatasetReport) -> u64| report.datasets.iter().map(of).sum::<u64>();
    let kept_by_grace = total(|dataset| dataset.work.versions_kept_by_grace);
    if kept_by_grace > 0 {
        let verb = if report.dry_run { "would keep" } else { "kept" };
        out.line(format!("The grace period {verb} {}.", format::count(kept_by_grace, "version")));
    }
    if report.stopped {
        out.line("The sweep was told to stop.");
    }
    if report.skipped > 0 {
        out.line(format!("{} left to another sweep.", format::count(report.skipped, "dataset")));
    }
    let datasets = format::count(report.swept, "dataset");
    let rows = format::count(total(|dataset| dataset.work.rows_expired), "row");
    let versions = format::count(total(|dataset| dataset.work.versions_removed), "version");
    let freed = format::bytes(total(|dataset| dataset.work.bytes_freed));
    out.line(match report.run_id {
        Some(id) => format!("Run {id} swept {datasets}: expired {rows}, removed {versions} and freed {freed}."),
        None => format!(
            "Dry run as of {}: a sweep of {datasets} would expire {rows}, remove {versions} and free {freed}.",
            format::time(report.now)
        ),
    });
}

fn row(dataset: &DatasetReport) -> [String; 9] {
    let status = match dataset.status {
        DatasetStatus::Swept => "swept",
        DatasetStatus::Planned => "planned",
        DatasetStatus::Held => "held",
        DatasetStatus::Skipped => "skipped",
        DatasetStatus::Failed => "failed",
        _ => "idle",
    };
    let work = &dataset.work;
    [
        dataset.dataset.clone(),
        status.to_owned(),
        format::number(work.rows_expired),
        format::number(work.fragments_compacted),
        format::number(work.rows_indexed),
        format::bytes(work.bytes_written),
        format::bytes(work.bytes_moved),
        format::number(work.versions_removed),
        format::bytes(work.bytes_freed),
    ]
}

fn notes(dataset: &DatasetReport) -> impl Iterator<Item = String> {
    let discovered = dataset.discovered.then(|| "newly found in a followed directory".to_owned());
    let deferred = (dataset.bytes_deferred > 0)
        .then(|| format!("--max-rewrite-bytes leaves {} to compact later", format::bytes(dataset.bytes_deferred)));
    let records = dataset.work.records_removed;
    let records = (records > 0).then(|| format!("deleted {} of removed versions", format::count(records, "record")));
    let retrained = (dataset.work.indices_retrained > 0).then(|| match dataset.status {
        DatasetStatus::Planned => "would train a drifted vector index anew, and keep that if it is better".to_owned(),
        _ => "trained a drifted vector index anew".to_owned(),
    });
    let timeless = format::timeless(dataset.null_times, dataset.unreadable_times);
    let forgotten = (dataset.rows_forgotten > 0)
        .then(|| format!("deleted {} for forget requests", format::count(dataset.rows_forgotten, "row")));
    let by_rule = (!dataset.rows_expired_by.is_empty()).then(|| format::expired_by(&dataset.rows_expired_by));
    [dataset.error.clone(), discovered, by_rule, forgotten, deferred, retrained, records, timeless]
        .into_iter()
        .flatten()
        .chain(dataset.notices.iter().map(ToString::to_string))
}
