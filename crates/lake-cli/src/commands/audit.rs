use std::cmp::Reverse;

use lake_catalog::AuditRecord;
use lake_retention::CommandKind;
use serde_json::{Value, json};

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

/// What an action can start with.
const SUBJECTS: [&str; 4] = ["environment", "dataset", "erasure", "token"];

fn command(kind: &str) -> Option<CommandKind> {
    [("purge", CommandKind::Purge), ("forget", CommandKind::Forget), ("undo", CommandKind::Undo)]
        .into_iter()
        .find_map(|(name, command)| (name == kind).then_some(command))
}

fn kind(text: &str) -> Result<String, String> {
    match command(text).is_some() || text.split('.').next().is_some_and(|subject| SUBJECTS.contains(&subject)) {
        true => Ok(text.to_owned()),
        false => Err(format!("a kind is an action, or one of {}, purge, forget and undo", SUBJECTS.join(", "))),
    }
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let filter = args.filter.checked(args.limit)?;
    let actions = match args.kind.as_deref().and_then(command) {
        Some(command) => command.actions().iter().copied().map(Some).collect(),
        None => vec![args.kind.as_deref()],
    };
    let (mut view, mut records) = (context.retention().await?.catalog().view().await?, Vec::new());
    for action in actions {
        records.extend(view.audit_records(&filter, action).await?);
    }
    records.sort_by_key(|record| Reverse(record.id));
    let page = args.filter.page(records, args.limit, |record| record.id);
    if args.csv {
        let header = ["id", "at", "actor", "action", "environment", "dataset", "before", "after"];
        page.show_csv(ui, &spreadsheet::csv(header, page.records.iter().map(csv_row))?);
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
    [format::time(record.at), record.actor.clone(), record.action.clone(), subject.clone(), format::difference(record)]
}

fn csv_row(record: &AuditRecord) -> [String; 8] {
    let state = |state: &Value| if state.is_null() { String::new() } else { state.to_string() };
    [
        record.id.to_string(),
        spreadsheet::time(record.at),
        record.actor.clone(),
        record.action.clone(),
        record.environment.clone(),
        record.dataset.clone().unwrap_or_default(),
        state(&record.before),
        state(&record.after),
    ]
}
