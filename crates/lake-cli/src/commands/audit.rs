use lake_catalog::AuditRecord;
use serde_json::json;

use super::record_filter::{NO_MATCH, RecordFilter};
use crate::context::Context;
use crate::failure::Result;
use crate::ui::Ui;
use crate::{format, spreadsheet};

/// Show who changed what in the catalog, newest first
///
/// The audit log is never pruned.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake audit --env prod
  lake audit --dataset prod/events --kind purge
  lake audit --since 2026-01-01 --until 2026-03-31 --all --csv > audit.csv")]
pub(crate) struct Args {
    /// Only this action, such as dataset.hold_added; or those that start with environment, dataset, erasure or token; or those
    /// of a purge, a forget or an undo
    #[arg(long, value_parser = kind)]
    kind: Option<String>,
    #[command(flatten)]
    filter: RecordFilter,
    /// How many changes to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

fn kind(text: &str) -> Result<String, String> {
    format::actions_of(text).map(|_| text.to_owned())
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let filter = args.filter.checked(args.limit)?;
    let actions = args.kind.as_deref().and_then(|kind| format::actions_of(kind).ok()).unwrap_or_default();
    let records = context.retention().await?.catalog().view().await?.audit_records_of(&filter, &actions).await?;
    let page = args.filter.page(records, args.limit, |record| record.id);
    if args.csv {
        page.show_csv(ui, &spreadsheet::audit(&page.records));
        return Ok(());
    }
    ui.show(&json!({ "records": page.records, "next": page.next }), |out| match (&page.records[..], &args.kind) {
        ([], None) => out.line(args.filter.or_no_match("No change has been recorded.")),
        ([], Some(_)) => out.line(NO_MATCH),
        (records, _) => {
            out.table(["WHEN", "WHO", "ACTION", "TARGET", "CHANGE"], records.iter().map(row));
            page.say_if_more(out);
        }
    });
    Ok(())
}

fn row(record: &AuditRecord) -> [String; 5] {
    let subject = record.dataset.as_ref().unwrap_or(&record.environment);
    [
        format::time(record.at),
        record.actor.clone(),
        record.action.clone(),
        subject.clone(),
        format::audit_sentence(record),
    ]
}
