use clap::Subcommand;
use lake_catalog::{EnvName, Hold, Target};
use lake_retention::HoldReport;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Page, Ui};

/// Stop all deletion from a dataset or an environment, until further notice
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake hold add prod/events --reason 'Case 2026-114'
  lake hold add prod --reason 'Audit'
  lake hold release prod/events")]
pub(crate) enum Command {
    /// Stop expiry, erasure and cleanup, and tag the current version; waits for a sweep that is at work on it
    Add {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// Why, for the audit log and for whoever wonders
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
        /// Only those in this environment
        env: Option<EnvName>,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Add { target, reason } => {
            let report = ui.during("Waiting for sweeps, and tagging", retention.add_hold(&target, &reason)).await?;
            finish(ui, &report, "is held but has no tag yet, which the next sweep adds", |page| {
                page.line(format!(
                    "{target} is on hold. Its tag pins a version of {}.",
                    format::count(report.tables, "table")
                ));
            })
        }
        Command::Release { target } => {
            let report = ui.during("Waiting for sweeps, and removing tags", retention.release_hold(&target)).await?;
            let holds = retention.catalog().view().await?.holds(Some(target.environment())).await?;
            let still =
                holds.iter().filter(|hold| hold.is_of_environment() || matches!(target, Target::Environment(_)));
            finish(ui, &report, "keeps its tag, and so its rows, until this is repeated", |page| {
                page.line(match (&report.hold, report.tables) {
                    (Some(_), _) => format!("Released the hold on {target}. The next sweep deletes what has come due."),
                    (None, 0) => format!("{target} had no hold of its own."),
                    (None, tables) => {
                        format!("{target} had no hold, but {} still had its tag.", format::count(tables, "table"))
                    }
                });
                still.for_each(|hold| page.line(format!("Note: {}", format::hold(hold))));
            })
        }
        Command::List { env } => {
            let mut view = retention.catalog().view().await?;
            if let Some(env) = &env {
                view.environment(env).await?;
            }
            let holds = view.holds(env.as_ref()).await?;
            let row = |hold: &Hold| [hold.scope.clone(), format::time(hold.at), hold.by.clone(), hold.reason.clone()];
            ui.show(&json!({ "holds": holds }), |page| match holds.is_empty() {
                true => page.line("Nothing is on hold."),
                false => page.table(["HELD", "SINCE", "BY", "REASON"], holds.iter().map(row)),
            });
            Ok(())
        }
    }
}

fn finish(ui: &Ui, report: &HoldReport, consequence: &str, summary: impl FnOnce(&mut Page)) -> Result<()> {
    ui.show(report, |page| {
        summary(page);
        report
            .errors
            .iter()
            .for_each(|failed| page.line(format!("{} {consequence}: {}", failed.dataset, failed.error)));
    });
    Failure::unless_none(report.errors.len() as u64)
}
