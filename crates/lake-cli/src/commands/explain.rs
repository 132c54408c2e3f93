use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use lake_retention::{Explanation, IndexReport};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::Ui;

/// Say what the next sweep will do to a dataset, and why each old version or expired byte is still kept
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake explain prod/events")]
pub(crate) struct Args {
    /// The dataset
    #[arg(value_name = "ENV/NAME")]
    dataset: DatasetId,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    index_health: &'a [IndexReport],
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let explain = context.retention().await?.explain(&args.dataset, wall_clock(), context.grace);
    let explanation = ui.with_spinner("Reading the table", explain).await?;
    // An index that cannot be read must not hide the rest, and `verify` names it.
    let indices =
        ui.with_spinner("Measuring its indices", context.retention().await?.index_health(&args.dataset)).await;
    let indices =
        indices.inspect_err(|error| tracing::warn!(%error, "could not measure the vector indices")).unwrap_or_default();
    ui.show(&Report { explanation: &explanation, index_health: &indices }, |out| {
        out.fields(format::summary(&explanation));
        out.blank_line();
        out.table(["VERSIONS", ">BYTES", ">EXPIRED", "IN THE NEXT SWEEP"], format::versions(&explanation.history));
        out.blank_line();
        format::expired_bytes(&explanation).iter().for_each(|line| out.line(line));
        indices.iter().for_each(|index| out.line(format!("The index {index}.")));
    });
    Ok(())
}
