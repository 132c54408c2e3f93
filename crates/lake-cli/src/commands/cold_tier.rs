use clap::Subcommand;
use lake_catalog::EnvName;
use lake_retention::Retention;

use crate::failure::Result;
use crate::ui::Ui;
use crate::{confirm, format};

/// Set or clear the cold tier, where data older than the hot days goes
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake env cold-tier set prod s3://lake-cold/prod
  lake env cold-tier clear prod")]
pub(crate) enum Command {
    /// Make sweeps move old data to URI; asks for confirmation, and checks that lake can write there
    Set {
        /// The environment
        env: EnvName,
        /// A directory or an s3:// prefix, outside any table
        uri: String,
    },
    /// Stop moving data; data that has moved stays readable, and is still deleted as it expires
    Clear {
        /// The environment
        env: EnvName,
    },
}

pub(crate) async fn run(command: Command, retention: &Retention, ui: &Ui) -> Result<()> {
    let (env, uri) = match command {
        Command::Set { env, uri } => (env, Some(uri)),
        Command::Clear { env } => (env, None),
    };
    let edit = ui.with_spinner("Checking the cold tier", retention.cold_tier(env, uri.as_deref())).await?;
    let report = confirm::apply(ui, retention, &edit).await?;
    ui.show(&report, |out| {
        out.line(format!("{}: {}", report.environment, format::tier(report.cold_tier.as_ref())));
        if let Some(previous) = report.previous.as_ref().filter(|_| report.changed) {
            out.line(format!(
                "Data that has moved to {previous} stays there until it expires or you run `lake dataset recall`."
            ));
        }
    });
    Ok(())
}
