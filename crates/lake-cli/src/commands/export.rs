use lake_catalog::EnvName;

use crate::context::Context;
use crate::failure::Result;
use crate::ui::Ui;

/// Print the policy file that matches the catalog
///
/// Planning that file shows no change. Holds, tokens and erasure requests are not part of it.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake export > lake.toml
  lake export prod")]
pub(crate) struct Args {
    /// Only this environment
    #[arg(value_name = "ENV", conflicts_with = "env")]
    only: Option<EnvName>,
    /// The same as the argument ENV
    #[arg(long)]
    env: Option<EnvName>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let export = context.retention().await?.export(args.only.as_ref().or(args.env.as_ref()));
    ui.show_file("toml", &ui.with_spinner("Reading the tables", export).await?);
    Ok(())
}
