use lake_catalog::{AuditRecord, EnvName};
use serde_json::json;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Text, Ui};

/// Show who changed what in the catalog, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake audit --env prod
  lake audit --limit 1000 --json")]
pub(crate) struct Args {
    /// Only the changes to this environment
    #[arg(long)]
    env: Option<EnvName>,
    /// How many changes to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let records = context.retention().await?.catalog().view().await?.audit_log(args.env.as_ref(), args.limit).await?;
    ui.show(&json!({ "records": records }), |out| show(out, &records));
    Ok(())
}

fn show(out: &mut Text, records: &[AuditRecord]) {
    if records.is_empty() {
        return out.line("No change has been recorded.");
    }
    let row = |record: &AuditRecord| {
        let subject = record.dataset.as_ref().unwrap_or(&record.environment);
        [
            format::time(record.at),
            record.actor.clone(),
            record.action.clone(),
            subject.clone(),
            format::difference(record),
        ]
    };
    out.table(["WHEN", "WHO", "ACTION", "TARGET", "CHANGE"], records.iter().map(row));
}
