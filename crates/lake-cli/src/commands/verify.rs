use std::time::Duration;

use lake_engine::{Discovered, wall_clock};
use lake_retention::{OrphanedFile, Problem, TableRef, Verification};

use super::target::{self, Resolved};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{format, parse};

/// Check the files of tables, and for datasets their overdue rows, erasures and holds too; writes nothing
///
/// It finds the files of any version that are missing, short, empty or full of zeros, in either tier. A path needs no
/// catalog. Orphans (files that no version names) are listed too, but are not a problem. If there is a problem, lake says
/// how to fix it and exits 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake verify
  lake verify /data/lancedb --deep
  lake verify prod/events --json
  lake verify --overdue-after 8d")]
pub(crate) struct Args {
    /// ENV[/NAME], or the path or URI of a table or a directory of tables [default: every dataset]
    pub(super) target: Option<String>,
    /// Also read every live row, and compare the indices with a scan
    #[arg(long)]
    deep: bool,
    /// A row or an erasure counts as overdue once it has been due for this long
    #[arg(long, value_name = "D", default_value = "36h", value_parser = parse::duration)]
    overdue_after: Duration,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let found = ui.with_spinner("Reading every version", verify(&args, context)).await?;
    ui.show(&found, |out| show(out, &found));
    match found.problems.len() as u64 {
        0 => Ok(()),
        problems => Err(Failure::reported(format!("found {}", format::count(problems, "problem")))),
    }
}

async fn verify(args: &Args, context: &Context) -> Result<Verification> {
    let scope = match &args.target {
        None => None,
        Some(text) => match target::resolve(text, context).await? {
            Resolved::Datasets(target) => Some(target),
            Resolved::Path(tables, remnants) => {
                let mut all = TableRef::verify_all(&tables, args.deep).await;
                let problem = |found: &Discovered| {
                    Problem::new(&found.name, format::remnant(found), format::MEND_A_REMNANT.to_owned())
                };
                all.problems.extend(remnants.iter().map(problem));
                return Ok(all);
            }
        },
    };
    Ok(context.retention().await?.verify(scope.as_ref(), wall_clock(), args.overdue_after, args.deep).await?)
}

fn show(out: &mut Text, found: &Verification) {
    for problem in &found.problems {
        let rows = if problem.rows > 0 { format!(" ({})", format::count(problem.rows, "row")) } else { String::new() };
        out.line(format!("{}: {}{rows}", problem.dataset, problem.problem));
        out.line(format!("  To fix it, {}.", problem.mend));
    }
    found.index_health.iter().for_each(|index| out.line(format!("{}: the index {index}.", index.dataset)));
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
