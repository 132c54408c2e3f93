use lake_catalog::DatasetId;
use lake_engine::wall_clock;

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

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let explain = context.retention().await?.explain(&args.dataset, wall_clock(), context.grace);
    let explanation = ui.with_spinner("Reading the table", explain).await?;
    ui.show(&explanation, |out| {
        out.fields(format::summary(&explanation));
        out.blank_line();
        out.table(["VERSIONS", ">BYTES", ">EXPIRED", "IN THE NEXT SWEEP"], format::versions(&explanation.history));
        out.blank_line();
        format::expired_bytes(&explanation).iter().for_each(|line| out.line(line));
    });
    Ok(())
}
