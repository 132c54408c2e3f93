use std::time::Duration;

use clap::Subcommand;
use lake_catalog::{EnvName, Environment};
use lake_retention::{EnvironmentDetails, SetGrace};
use serde_json::json;

use crate::context::Context;
use crate::failure::Result;
use crate::ui::{Text, Ui};
use crate::{confirm, format, parse};

/// Manage environments: named groups of datasets that share a policy
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake env create prod
  lake env set prod --grace 3d")]
pub(crate) enum Command {
    /// Create an environment
    Create {
        /// The environment's name
        env: EnvName,
        /// Make it a system environment, which refuses policy changes
        #[arg(long)]
        system: bool,
    },
    /// Change an environment's settings; a shorter grace period asks first
    Set {
        /// The environment's name
        env: EnvName,
        /// The grace period: how long sweeps keep a version after it was superseded, such as 90m or 7d
        #[arg(long, value_name = "D", value_parser = parse::duration)]
        grace: Duration,
    },
    #[command(subcommand)]
    ColdTier(super::cold_tier::Command),
    /// List the environments
    List,
    /// Show an environment, its datasets and the directories that it follows
    Show {
        /// The environment's name
        env: EnvName,
    },
    /// Delete an environment and unregister its datasets; no table loses a row
    Delete {
        /// The environment's name
        env: EnvName,
        /// Delete it even if a dataset has data in a cold tier
        #[arg(long)]
        force: bool,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Create { env, system } => {
            let created = retention.create_environment(&env, system).await?;
            let environment = retention.environment(&env).await?.environment;
            let mut document = json!(environment);
            document["created"] = created.into();
            ui.show(&document, |out| {
                let verb = if created { "Created" } else { "There already is an" };
                out.line(format!(
                    "{verb} environment {env}, with {}.",
                    format::policy(&environment.policy, environment.cold_tier.is_some())
                ));
                environment.cold_tier.iter().for_each(|tier| out.line(format::tier(Some(tier))));
            });
        }
        Command::Set { env, grace } => {
            let environment = confirm::apply(ui, retention, &SetGrace(env.clone(), grace)).await?;
            let grace = format::grace(environment.grace_seconds);
            ui.show(&environment, |out| out.line(format!("Sweeps of {env} now have a grace period of {grace}.")));
        }
        Command::ColdTier(command) => super::cold_tier::run(command, retention, ui).await?,
        Command::List => {
            let environments = retention.catalog().view().await?.environments().await?;
            ui.show(&json!({ "environments": environments }), |out| list(out, &environments));
        }
        Command::Show { env } => {
            let details = retention.environment(&env).await?;
            ui.show(&details, |out| show(out, &details));
        }
        Command::Delete { env, force } => {
            let unregistered = retention.delete_environment(&env, force).await?;
            ui.show(&json!({ "deleted": env, "unregistered": unregistered }), |out| {
                let datasets = format::count(unregistered, "dataset");
                out.line(format!("Deleted environment {env} and unregistered {datasets}. No table lost a row."));
            });
        }
    }
    Ok(())
}

fn kind(environment: &Environment) -> String {
    if environment.system { "system" } else { "ordinary" }.to_owned()
}

fn list(out: &mut Text, environments: &[Environment]) {
    if environments.is_empty() {
        return out.line("There is no environment yet. Create one with `lake env create ENV`.");
    }
    let row = |env: &Environment| {
        [
            env.name.to_string(),
            kind(env),
            format::policy(&env.policy, env.cold_tier.is_some()),
            format::grace(env.grace_seconds),
        ]
    };
    out.table(["ENVIRONMENT", "KIND", "POLICY", ">GRACE"], environments.iter().map(row));
    out.blank_line();
    let tiers = environments.iter().map(|env| (&env.name, env.cold_tier.as_ref()));
    format::tiers(tiers).into_iter().for_each(|line| out.line(line));
}

fn show(out: &mut Text, details: &EnvironmentDetails) {
    let environment = &details.environment;
    let roots = (details.roots.iter()).map(|root| {
        ("Follows", format!("{} (time column: {})", root.uri, format::time_column(root.time_column.as_ref())))
    });
    let settings = [
        ("Environment", environment.name.to_string()),
        ("Kind", kind(environment)),
        ("Policy", format::policy(&environment.policy, environment.cold_tier.is_some())),
        ("Grace period", format::grace(environment.grace_seconds)),
    ];
    let tier = environment.cold_tier.clone().map(|tier| ("Cold tier", tier));
    out.fields(settings.into_iter().chain(tier).chain(roots));
    out.blank_line();
    super::dataset::list(out, &details.datasets);
}
