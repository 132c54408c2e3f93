use lake_catalog::{ErasureKind, ErasureState};
use lake_retention::Receipt;
use serde_json::json;

use super::record_filter::{NO_MATCH, RecordFilter};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

/// List the erasure requests, newest first, or show the receipt of one
///
/// A policy, `lake purge` and `lake forget` each open requests. One is open while sweeps work on it, blocked while it
/// needs an operator, and done once lake has read the table and found no file that could hold its rows.
#[derive(Debug, clap::Args)]
#[command(mut_arg("target", |target| target.value_name("ID|ENV[/NAME]").help("A request's number, to show its receipt; or only this environment or dataset")))]
#[command(after_help = "Examples:
  lake erasures --state blocked
  lake erasures 12
  lake erasures 12 --waive 'The table was dropped, see DSR-2041'")]
pub(crate) struct Args {
    /// Give up the request's blocked datasets, except those that only a hold blocks; they never count as done, and the
    /// receipt shows who gave up and why
    #[arg(long, value_name = "REASON", requires = "target")]
    waive: Option<String>,
    /// Only those that this opened
    #[arg(long, value_enum)]
    kind: Option<Kind>,
    /// Only those in this state
    #[arg(long, value_enum)]
    state: Option<State>,
    #[command(flatten)]
    filter: RecordFilter,
    /// How many requests to show
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: u32,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    Policy,
    Purge,
    Forget,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum State {
    Open,
    Blocked,
    Done,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let filter = args.filter.checked(args.limit)?;
    let retention = context.retention().await?;
    let id: Option<u64> = args.filter.scope.target.as_ref().and_then(|target| target.to_string().parse().ok());
    if id.is_none() && args.waive.is_some() || id.is_some() && (args.kind.is_some() || args.state.is_some()) {
        return Err(Failure::usage("--waive is for one request, and --kind and --state are for a list")
            .hint("see `lake erasures --help`"));
    }
    if let Some(id) = id {
        let mut receipt = retention.erasure(id, None).await?;
        if let Some(reason) = &args.waive {
            let names = Vec::from_iter(receipt.to_waive().into_iter().map(|one| one.dataset.clone()));
            if !names.is_empty() {
                let names = format::list(&names);
                ui.show_on_stderr(|out| {
                    out.line(format!(
                        "Sweeps will stop working on erasure {id} in {names}, so its rows may stay there."
                    ))
                });
                ui.confirm()?;
            }
            receipt = retention.waive_erasure(&receipt, reason).await?;
        }
        ui.show(&json!({ "erasures": [&receipt], "next": null }), |out| show_receipt(out, &receipt));
        return Ok(());
    }
    let kind = args.kind.map(|kind| match kind {
        Kind::Policy => ErasureKind::Policy,
        Kind::Purge => ErasureKind::Purge,
        Kind::Forget => ErasureKind::Forget,
    });
    let state = args.state.map(|state| match state {
        State::Open => ErasureState::Open,
        State::Blocked => ErasureState::Blocked,
        State::Done => ErasureState::Done,
    });
    let page =
        args.filter.page(retention.erasures(&filter, kind, state).await?, args.limit, |receipt| receipt.record.id);
    ui.show(&json!({ "erasures": page.records, "next": page.next }), |out| match &page.records[..] {
        [] if kind.is_some() || state.is_some() => out.line(NO_MATCH),
        [] => out.line(args.filter.or_no_match("No erasure has been requested.")),
        receipts => {
            out.table(
                [">ID", "KIND", "STATE", "SCOPE", "REQUESTED", "DEADLINE", ">ROWS", "REFERENCE"],
                receipts.iter().map(row),
            );
            page.say_if_more(out);
        }
    });
    Ok(())
}

fn row(receipt: &Receipt) -> [String; 8] {
    let record = &receipt.record;
    [
        record.id.to_string(),
        format::word(record.kind),
        format::erasure_state(receipt),
        record.scope.clone(),
        format::time(record.requested_at),
        format::time(record.deadline),
        format::number(record.rows_deleted),
        record.details.reference.clone().unwrap_or_default(),
    ]
}

fn show_receipt(out: &mut Text, receipt: &Receipt) {
    let record = &receipt.record;
    out.line(format!(
        "Erasure {} ({}) of {}: {}",
        record.id,
        format::word(record.kind),
        record.scope,
        format::erasure_state(receipt)
    ));
    out.fields(format::receipt_fields(receipt));
    for dataset in &record.datasets {
        out.blank_line();
        out.line(format!("{}: {}", dataset.dataset, format::word(dataset.state)));
        format::dataset_progress(dataset).iter().for_each(|line| out.line(format!("  {line}")));
    }
    out.blank_line();
    out.line("Beyond lake's reach:");
    receipt.beyond_reach.iter().for_each(|place| out.line(format!("  {place}")));
}
