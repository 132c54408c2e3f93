use clap::{ArgGroup, Subcommand};
use lake_catalog::{DatasetId, EraseAfter, Target};
use lake_retention::{ClearPolicy, Consent, NoticeKind, PolicyView, SetPolicy};

use crate::context::Context;
use crate::failure::Result;
use crate::parse::{self, OrNone};
use crate::ui::{Text, Ui};
use crate::{confirm, format};

/// Get, set or clear how long rows stay hot and how long they live
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake retention set prod --keep 30d
  lake retention get prod/events --json
  lake retention clear prod")]
pub(crate) enum Command {
    /// Show the policy in effect
    Get {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
    },
    /// Set an environment's policy or a dataset's override; asks if that shortens expiry or changes erasure
    ///
    /// Each flag may come alone. What is not given stays as it is, inherited or not.
    #[command(group(ArgGroup::new("change").required(true).multiple(true)
        .args(["keep", "hot_days", "cold_days", "max_bytes", "erase_after_days", "drop_when_idle"])))]
    #[command(after_help = "Examples:
  lake retention set prod --keep 30d
  lake retention set prod/invoices --hot 7d --keep 10y
  lake retention set prod/events --max-bytes 50GB
  lake retention set prod --erase-within 30d")]
    Set {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// How long rows live, from 1 to 3650 days, such as 30d, 6w, 18 months or 1y (365 days); the hot days follow it down unless they are given
        #[arg(long, value_name = "D", value_parser = parse::days, allow_negative_numbers = true)]
        keep: Option<i64>,
        /// The age at which data moves to the cold tier, if there is one; at most --keep
        #[arg(long = "hot", visible_alias = "hot-days", value_name = "D", value_parser = parse::days, allow_negative_numbers = true)]
        hot_days: Option<i64>,
        /// The same as --keep
        #[arg(long, value_name = "N", value_parser = parse::days, allow_negative_numbers = true, conflicts_with = "keep")]
        cold_days: Option<i64>,
        /// The most that each table's live rows may take, such as 50GB, or `off`; the rows that come due first go early
        #[arg(long, value_name = "SIZE", value_parser = parse::size_or_off)]
        max_bytes: Option<OrNone<u64>>,
        /// Make sweeps erase a row from every file within this many days of its expiry or deletion, or `off` [default: unchanged]
        #[arg(
            long = "erase-within",
            visible_alias = "erase-after-days",
            value_name = "D",
            allow_negative_numbers = true
        )]
        erase_after_days: Option<EraseAfter>,
        /// Expire all rows of a table that has had no write for this long, and remove it after the grace period, or `off`
        #[arg(long, value_name = "D", value_parser = parse::days_or_off, allow_negative_numbers = true)]
        drop_when_idle: Option<OrNone<i64>>,
    },
    /// Clear an environment's policy or a dataset's override; asks if that shortens expiry or changes erasure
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
        Command::Set { target, keep, hot_days, cold_days, max_bytes, erase_after_days, drop_when_idle } => {
            let mut edit = SetPolicy::new(target.clone(), None);
            (edit.parts.hot_days, edit.parts.cold_days) = (hot_days, keep.or(cold_days));
            (edit.parts.max_bytes, edit.erase_after) = (max_bytes.map(|OrNone(cap)| cap), erase_after_days);
            edit.parts.idle_days = drop_when_idle.map(|OrNone(days)| days);
            edit.parts.check()?;
            let retention = context.retention().await?;
            let consent = if erase_after_days == Some(EraseAfter::OFF) { Consent::EndOfErasure } else { Consent::None };
            let report = confirm::apply_with(ui, retention, &edit, consent).await?;
            ui.show(&report, |out| {
                out.line(format!("Set the policy, which applies to {}.", format::count(report.attached, "dataset")));
                show_policy(out, &target, &report.now, &report.overrides);
            });
        }
        Command::Clear { target } => {
            let (retention, edit) = (context.retention().await?, ClearPolicy(target.clone()));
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

fn show_policy(out: &mut Text, target: &Target, view: &PolicyView, overrides: &[DatasetId]) {
    out.line(format!("{target}: {}", format::policy(&view.policy, view.cold_tier.is_some())));
    if !overrides.is_empty() {
        let names: Vec<_> = overrides.iter().map(ToString::to_string).collect();
        out.line(format!("These datasets keep their own override: {}", names.join(", ")));
    }
    if view.cold_tier.is_some() || view.policy.own.hot_days.is_some() {
        out.line(format::tier(view.cold_tier.as_ref()));
    }
    let notes = view.notices.iter().filter(|notice| notice.kind == NoticeKind::NothingExpires);
    notes.for_each(|notice| out.line(format!("Warning: {notice}.")));
}
