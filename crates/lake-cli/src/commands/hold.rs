use clap::Subcommand;
use lake_catalog::{EnvName, Hold, Target};
use lake_retention::HoldReport;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

/// Stop all deletion from a dataset or an environment, until the hold is released
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake hold add prod/events --reason 'Case 2026-114'
  lake hold add prod --reason 'Audit'
  lake hold release prod/events")]
pub(crate) enum Command {
    /// Stop expiry, erasure and cleanup, and tag the current version; waits for any sweep that is working on the target
    Add {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// Why the hold is needed; shown with the hold and in the audit log
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// End a hold and remove its tag; the next sweep deletes what has come due
    Release {
        /// What the hold was placed on
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
    },
    /// List the holds
    List {
        /// Only the holds in this environment
        env: Option<EnvName>,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Add { target, reason } => {
            let report =
                ui.with_spinner("Waiting for sweeps, and tagging", retention.add_hold(&target, &reason)).await?;
            finish(ui, &report, "is on hold, but its table has no tag until the next sweep adds one", |out| {
                out.line(format!(
                    "{target} is on hold. The hold's tag pins a version of {}.",
                    format::count(report.tables, "table")
                ));
            })
        }
        Command::Release { target } => {
            let report =
                ui.with_spinner("Waiting for sweeps, and removing tags", retention.release_hold(&target)).await?;
            let holds = retention.catalog().view().await?.holds(Some(target.environment())).await?;
            let still =
                holds.iter().filter(|hold| hold.is_of_environment() || matches!(target, Target::Environment(_)));
            finish(ui, &report, "keeps its tag, and so its rows, until you run `lake hold release` again", |out| {
                out.line(match (&report.hold, report.tables) {
                    (Some(_), _) => format!("Released the hold on {target}. The next sweep deletes what has come due."),
                    (None, 0) => format!("{target} had no hold of its own."),
                    (None, tables) => {
                        format!(
                            "{target} had no hold, but {} still had the hold's tag.",
                            format::count(tables, "table")
                        )
                    }
                });
                still.for_each(|hold| out.line(format!("Note: {}", format::hold(hold))));
            })
        }
        Command::List { env } => {
            let mut view = retention.catalog().view().await?;
            if let Some(env) = &env {
                view.environment(env).await?;
            }
            let holds = view.holds(env.as_ref()).await?;
            let row = |hold: &Hold| [hold.scope.clone(), format::time(hold.at), hold.by.clone(), hold.reason.clone()];
            ui.show(&json!({ "holds": holds }), |out| match holds.is_empty() {
                true => out.line("Nothing is on hold."),
                false => out.table(["HELD", "SINCE", "BY", "REASON"], holds.iter().map(row)),
            });
            Ok(())
        }
    }
}

fn finish(ui: &Ui, report: &HoldReport, consequence: &str, summary: impl FnOnce(&mut Text)) -> Result<()> {
    ui.show(report, |out| {
        summary(out);
        report.errors.iter().for_each(|failed| out.line(format!("{} {consequence}: {}", failed.dataset, failed.error)));
    });
    Failure::if_any_dataset_failed(report.errors.len() as u64)
}
