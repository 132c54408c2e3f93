use clap::Subcommand;
use lake_catalog::{DatasetId, EraseAfter, RetentionWindow, Target};
use lake_retention::{ClearPolicy, NoticeKind, PolicyView, SetPolicy};

use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{confirm, format};

/// Get, set or clear how long rows stay hot and how long they live
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake retention set prod --hot-days 7 --cold-days 30
  lake retention get prod/events --json
  lake retention clear prod")]
pub(crate) enum Command {
    /// Show the policy in effect
    Get {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
    },
    /// Set an environment's policy or a dataset's override; asks if that shortens expiry
    #[command(after_help = "Examples:
  lake retention set prod --hot-days 7 --cold-days 30
  lake retention set prod/invoices --hot-days 7 --cold-days 3650
  lake retention set prod --erase-after-days 30")]
    Set {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// Days after which data belongs in the cold tier, from 1 to 3650
        #[arg(long, value_name = "N", allow_negative_numbers = true, requires = "cold_days")]
        #[arg(required_unless_present = "erase_after_days")]
        hot_days: Option<i64>,
        /// Days after which rows are deleted, from the hot days to 3650
        #[arg(long, value_name = "N", allow_negative_numbers = true, requires = "hot_days")]
        #[arg(required_unless_present = "erase_after_days")]
        cold_days: Option<i64>,
        /// Make sweeps erase a row from every file within N days of its expiry or deletion, or `off` [default: unchanged]
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        erase_after_days: Option<EraseAfter>,
    },
    /// Clear an environment's policy or a dataset's override; asks if that shortens expiry
    ///
    /// An environment goes back to the defaults, and a dataset to its environment's policy.
    Clear {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    match command {
        Command::Get { target } => {
            let view = context.retention().await?.policy(&target).await?;
            ui.show(&view, |out| show_policy(out, &target, &view, &[]));
        }
        Command::Set { target, hot_days, cold_days, erase_after_days } => {
            let window = hot_days.zip(cold_days).map(|(hot, cold)| RetentionWindow::new(hot, cold)).transpose()?;
            let mut edit = SetPolicy::new(target.clone(), window);
            edit.erase_after = erase_after_days;
            let retention = context.retention().await?;
            confirm_erasure(ui, &retention.rehearse(&edit).await?.now)?;
            let report = confirm::apply(ui, retention, &edit).await?;
            ui.show(&report, |out| {
                out.line(format!("Set the policy, which applies to {}.", format::count(report.attached, "dataset")));
                show_policy(out, &target, &report.now, &report.overrides);
            });
        }
        Command::Clear { target } => {
            let (retention, edit) = (context.retention().await?, ClearPolicy(target.clone()));
            confirm_erasure(ui, &retention.rehearse(&edit).await?.now)?;
            let report = confirm::apply(ui, retention, &edit).await?;
            ui.show(&report, |out| {
                out.line(match report.cleared {
                    true => {
                        format!("Cleared the policy, which applied to {}.", format::count(report.detached, "dataset"))
                    }
                    false => format!("{target} had no policy of its own."),
                });
                show_policy(out, &target, &report.now, &report.overrides);
            });
        }
    }
    Ok(())
}

/// Names the datasets for which a change turns erasure on. It asks only at a terminal, since scripts that were written
/// before the question must keep working.
fn confirm_erasure(ui: &Ui, after: &PolicyView) -> Result<()> {
    let Some(notice) = after.notices.iter().find(|notice| notice.kind == NoticeKind::ErasureTurnedOn) else {
        return Ok(());
    };
    ui.show_on_stderr(|out| out.line(format!("Warning: {notice}.")));
    if ui.can_ask() { ui.confirm() } else { Ok(()) }
}

fn show_policy(out: &mut Text, target: &Target, view: &PolicyView, overrides: &[DatasetId]) {
    out.line(format!("{target}: {}", format::policy(&view.policy)));
    if !overrides.is_empty() {
        let names: Vec<_> = overrides.iter().map(ToString::to_string).collect();
        out.line(format!("These datasets keep their own override: {}", names.join(", ")));
    }
    out.line(format::tier(view.cold_tier.as_ref()));
    let not_yet_shown = view.notices.iter().filter(|notice| notice.kind != NoticeKind::ErasureTurnedOn);
    not_yet_shown.for_each(|notice| out.line(format!("Warning: {notice}.")));
}
