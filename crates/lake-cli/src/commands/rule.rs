use clap::Subcommand;
use lake_catalog::{Rule, Target};
use lake_retention::{RemoveRule, RuleReport};
use serde_json::json;

use super::filter::FilterArgs;
use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{confirm, format, parse};

/// Keep the rows that match a filter for longer or shorter than the others
///
/// Of the rules that match a row, the longest wins. A row that matches none lives as long as the policy keeps rows.
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake rule add prod/events free --where \"plan = 'free'\" --keep 14d
  lake rule list prod
  lake rule remove prod/events free")]
pub(crate) enum Command {
    /// Add a rule, or replace the one of that name; asks if rows would go sooner
    #[command(mut_group("filter", |group| group.required(true)), after_help = "Examples:
  lake rule add prod errors --where \"level IN ('error', 'fatal')\" --keep 365d
  lake rule add prod/events paid --where-from paid-tenants.sql --keep 90d")]
    Add {
        /// An environment or a dataset
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// The rule's name
        rule: String,
        #[command(flatten)]
        filter: FilterArgs,
        /// How long the matching rows live, from 1 to 3650 days, such as 30d
        #[arg(long, value_name = "D", value_parser = parse::days, allow_negative_numbers = true)]
        keep: i64,
    },
    /// List the rules
    List {
        /// Only those within this environment, or those of this dataset and its environment
        #[arg(value_name = "ENV[/NAME]")]
        target: Option<Target>,
    },
    /// Remove a rule; asks if rows would go sooner
    Remove {
        /// What the rule is on
        #[arg(value_name = "ENV[/NAME]")]
        target: Target,
        /// The rule's name
        rule: String,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Add { target, rule, filter, keep } => {
            let filter = filter.into_text()?.unwrap_or_default();
            let edit = ui.with_spinner("Checking the filter", retention.rule(target, &rule, &filter, keep)).await?;
            let report = confirm::apply(ui, retention, &edit).await?;
            show(ui, &report, if report.changed { "Added" } else { "Already had" });
        }
        Command::List { target } => {
            let rules = retention.rules(target.as_ref()).await?;
            ui.show(&json!({ "rules": rules }), |out| list(out, &rules));
        }
        Command::Remove { target, rule } => {
            show(ui, &confirm::apply(ui, retention, &RemoveRule(target, rule)).await?, "Removed");
        }
    }
    Ok(())
}

fn show(ui: &Ui, report: &RuleReport, verb: &str) {
    let Rule { name, scope, filter, keep_days, .. } = &report.rule;
    ui.show(report, |out| {
        out.line(format!("{verb} the rule `{name}` of {scope}: {keep_days}d where {}", format::filter(filter)));
        report.notices.iter().for_each(|warning| out.line(format!("Note: {warning}.")));
    });
}

fn list(out: &mut Text, rules: &[Rule]) {
    if rules.is_empty() {
        return out.line("There is no rule. Add one with `lake rule add`.");
    }
    let row = |rule: &Rule| {
        [rule.scope.clone(), rule.name.clone(), format!("{}d", rule.keep_days), format::filter(&rule.filter)]
    };
    out.table(["ON", "RULE", ">KEEP", "WHERE"], rules.iter().map(row));
}
