use std::time::Duration;

use lake_catalog::Target;
use lake_engine::wall_clock;
use lake_retention::{OrphanedFile, Verification};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{format, parse};

/// Check files, overdue rows and erasures, external records and holds, and write nothing
///
/// Every file of every version must exist with its recorded size, in either tier. Orphans (files that no version names)
/// are listed too, but are not a problem. If there is a problem, lake says how to fix it and exits 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake verify
  lake verify prod/events --json
  lake verify --overdue-after 8d")]
pub(crate) struct Args {
    /// Only this environment or dataset
    #[arg(value_name = "ENV[/NAME]")]
    target: Option<Target>,
    /// A row or an erasure counts as overdue once it has been due for this long
    #[arg(long, value_name = "D", default_value = "36h", value_parser = parse::duration)]
    overdue_after: Duration,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let verify = context.retention().await?.verify(args.target.as_ref(), wall_clock(), args.overdue_after);
    let found = ui.with_spinner("Reading every version", verify).await?;
    ui.show(&found, |out| show(out, &found));
    match found.problems.len() as u64 {
        0 => Ok(()),
        problems => Err(Failure::reported(format!("found {}", format::count(problems, "problem")))),
    }
}

fn show(out: &mut Text, found: &Verification) {
    for problem in &found.problems {
        out.line(format!("{}: {}", problem.dataset, problem.problem));
        out.line(format!("  To fix it, {}.", problem.mend));
    }
    found.notices.iter().for_each(|notice| out.line(format!("Warning: {notice}.")));
    for orphans in found.orphans.chunk_by(|a, b| a.dataset == b.dataset) {
        let (files, bytes) =
            (format::count(orphans.len() as u64, "orphaned file"), orphans.iter().map(|file| file.bytes).sum());
        let OrphanedFile { dataset, due_at, .. } = orphans.iter().max_by_key(|file| file.due_at).unwrap_or(&orphans[0]);
        out.line(format!(
            "{dataset}: {} in {files}, which sweeps may delete from {}",
            format::bytes(bytes),
            format::time(*due_at)
        ));
    }
    let (datasets, versions) = (format::count(found.datasets, "dataset"), format::count(found.versions, "version"));
    let verdict = if found.problems.is_empty() { " No problem was found." } else { "" };
    out.line(format!("Checked {datasets}: {} in {versions}.{verdict}", format::count(found.files, "file")));
}
