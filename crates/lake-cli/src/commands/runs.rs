use lake_catalog::{DatasetOutcome, RunRecord};
use serde_json::json;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Page, Ui};

/// Show past sweeps, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake runs
  lake runs --limit 1 --json")]
pub(crate) struct Args {
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let runs = context.retention().await?.catalog().runs(args.limit).await?;
    ui.show(&json!({ "runs": runs }), |page| show(page, &runs));
    Ok(())
}

fn show(page: &mut Page, runs: &[RunRecord]) {
    if runs.is_empty() {
        return page.line("No sweep has run yet. Start one with `lake sweep`.");
    }
    let header = [">RUN", "STARTED", ">TOOK", "STATUS", "SCOPE", ">SWEPT", ">ERRORS", ">EXPIRED", ">FREED"];
    page.table(header, runs.iter().map(row));
    let failures = runs.iter().flat_map(|run| {
        let failure = |dataset: &DatasetOutcome| {
            Some(format!("Run {}: {}: {}", run.id, dataset.dataset, dataset.error.as_ref()?))
        };
        run.datasets.iter().filter_map(failure)
    });
    for (position, failure) in failures.enumerate() {
        if position == 0 {
            page.gap();
        }
        page.line(failure);
    }
}

fn row(run: &RunRecord) -> [String; 9] {
    [
        run.id.to_string(),
        format::time(run.started_at),
        run.finished_at.map(|at| format!("{:.1}s", (at - run.started_at).as_seconds_f64())).unwrap_or_default(),
        format::run_status(run.status).to_owned(),
        run.scope.clone().unwrap_or_else(|| "all".to_owned()),
        format::number(run.swept),
        format::number(run.errors),
        format::number(run.datasets.iter().map(|dataset| dataset.rows_expired).sum()),
        format::bytes(run.datasets.iter().map(|dataset| dataset.bytes_freed).sum()),
    ]
}
