use clap::Subcommand;
use lake_catalog::{EnvName, Hold, Target};
use lake_retention::{FilteredHoldReport, HoldReport, ReleaseFilteredHold, ReleaseHold};
use serde_json::json;

use super::filter::FilterArgs;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{confirm, format};

/// Stop deletion from a dataset or an environment, of all rows or of some, until the hold is released
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake hold add prod/events --reason 'Case 2026-114'
  lake hold add prod --reason 'Audit'
  lake hold add prod/events --where \"tenant = 'acme'\" --reason 'Case 2026-115'
  lake hold release prod/events
  lake hold release prod/events --id 1")]
pub(crate) enum Command {
    /// Stop expiry, erasure and cleanup, and tag the current version; waits for any sweep that is working on the target
    ///
    /// With a filter, it keeps only the matching rows from expiry, a cap and `lake forget`. Such a hold lives in this catalog
    /// only: it tags no version, and old versions still go.
    Add {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// Why the hold is needed; shown with the hold and in the audit log
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        filter: FilterArgs,
    },
    /// End a hold and remove its tag; it asks first if rows have come due, since the next sweep deletes them
    Release {
        /// What the hold was placed on
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// End the hold with a filter that has this id, in place of the whole hold
        #[arg(long, value_name = "ID")]
        id: Option<u64>,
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
        Command::Add { target, reason, filter } => {
            if let Some(filter) = filter.into_text()? {
                let add = retention.add_filtered_hold(&target, &filter, &reason);
                let report = ui.with_spinner("Checking the filter, and waiting for sweeps", add).await?;
                show_filtered(
                    ui,
                    &report,
                    "Added",
                    &format!("End it with `lake hold release {target} --id {}`.", report.id),
                );
                return Ok(());
            }
            let report =
                ui.with_spinner("Waiting for sweeps, and tagging", retention.add_hold(&target, &reason)).await?;
            finish(ui, &report, "is on hold, but its table has no tag until the next sweep adds one", |out| {
                out.line(format!(
                    "{target} is on hold. The hold's tag pins a version of {}.",
                    format::count(report.tables, "table")
                ));
            })
        }
        Command::Release { target, id: Some(id) } => {
            let report = confirm::apply(ui, retention, &ReleaseFilteredHold(target, id)).await?;
            show_filtered(ui, &report, "Released", "The next sweep deletes what has come due.");
            Ok(())
        }
        Command::Release { target, id: None } => {
            let untag =
                retention.remove_hold_tags(&target, confirm::apply(ui, retention, &ReleaseHold(target.clone())).await?);
            let report = ui.with_spinner("Waiting for sweeps, and removing tags", untag).await?;
            let holds = retention.catalog().view().await?.holds(Some(target.environment())).await?;
            let is_near = |hold: &&Hold| {
                hold.is_of_environment() || matches!(target, Target::Environment(_)) || hold.scope == target.to_string()
            };
            let still = holds.iter().filter(is_near);
            finish(ui, &report, "keeps its tag, and so its rows, until you run `lake hold release` again", |out| {
                out.line(match (&report.hold, report.tables) {
                    (Some(_), _) => format!("Released the hold on {target}. The next sweep deletes what has come due."),
                    (None, 0) if holds.iter().any(|hold| hold.scope == target.to_string()) => {
                        format!("{target} had no whole hold. A hold with a filter is released by its --id.")
                    }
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
                false if holds.iter().any(|hold| hold.filter.is_some()) => {
                    out.table(["HELD", "ID", "ROWS", "SINCE", "BY", "REASON"], holds.iter().map(row_with_filter));
                }
                false => out.table(["HELD", "SINCE", "BY", "REASON"], holds.iter().map(row)),
            });
            Ok(())
        }
    }
}

fn row_with_filter(hold: &Hold) -> [String; 6] {
    let (id, rows) =
        (hold.id.map(|id| id.to_string()), hold.filter.as_deref().map_or("all".to_owned(), format::filter));
    [hold.scope.clone(), id.unwrap_or_default(), rows, format::time(hold.at), hold.by.clone(), hold.reason.clone()]
}

fn show_filtered(ui: &Ui, report: &FilteredHoldReport, verb: &str, next: &str) {
    ui.show(report, |out| {
        out.line(format!("{verb} {}", format::filtered_hold(&report.hold)));
        if let Some((live, expired)) = report.rows_held.zip(report.rows_expired) {
            let expired = (expired > 0).then(|| {
                format!(", and matches {} that `lake undo` can put back", format::count(expired, "expired row"))
            });
            out.line(format!("It keeps {}{}.", format::count(live, "live row"), expired.unwrap_or_default()));
        }
        out.line(next);
        report.notices.iter().for_each(|warning| out.line(format!("Note: {warning}.")));
    });
}

fn finish(ui: &Ui, report: &HoldReport, consequence: &str, summary: impl FnOnce(&mut Text)) -> Result<()> {
    ui.show(report, |out| {
        summary(out);
        report.errors.iter().for_each(|failed| out.line(format!("{} {consequence}: {}", failed.dataset, failed.error)));
    });
    Failure::if_any_dataset_failed(report.errors.len() as u64)
}
