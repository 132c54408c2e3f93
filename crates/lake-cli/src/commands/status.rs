use lake_catalog::Target;
use lake_engine::wall_clock;
use lake_retention::{Status, TableStatus};
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

/// Show each dataset's policy, size, and what is due
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake status
  lake status prod --json")]
pub(crate) struct Args {
    /// Only this environment or dataset
    #[arg(value_name = "ENV[/NAME]")]
    target: Option<Target>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let status = context.retention().await?.status(args.target.as_ref(), wall_clock(), context.grace);
    let datasets = ui.with_spinner("Reading the tables", status).await?;
    let errors = datasets.iter().filter(|status| status.error.is_some()).count() as u64;
    ui.show(&json!({ "errors": errors, "datasets": datasets }), |out| show(out, &datasets));
    Failure::if_any_dataset_failed(errors)
}

fn show(out: &mut Text, datasets: &[Status]) {
    if datasets.is_empty() {
        return out.line(super::dataset::NO_DATASETS);
    }
    let header = [
        "DATASET",
        "POLICY",
        ">ROWS",
        ">HOT",
        ">COLD",
        ">VERSIONS",
        ">UNINDEXED",
        ">EXPIRED ON DISK",
        "LAST WRITE",
        "DUE",
    ];
    out.table(header, datasets.iter().map(row));
    out.blank_line();
    let mut notes = Vec::new();
    for Status { dataset, table, error, .. } in datasets {
        // A brake that still applies is among the table's warnings, and one that no longer does is not worth a note.
        let failed = dataset
            .last_error
            .as_ref()
            .filter(|_| table.is_some() && !dataset.sweep_state.braked)
            .map(|why| format!("last sweep failed: {why}"));
        let timeless = table.as_ref().and_then(|table| format::timeless(table.null_times, table.unreadable_times));
        let warnings = table.iter().flat_map(|table| &table.notices).map(|notice| &notice.message);
        let moves = table.as_ref().and_then(format::next_move);
        // The error of a table that was read is among its warnings.
        for note in
            error.iter().filter(|_| table.is_none()).chain(&failed).chain(&timeless).chain(&moves).chain(warnings)
        {
            notes.push((dataset.id.to_string(), note.clone()));
        }
    }
    format::notes_once(notes).into_iter().for_each(|line| out.line(line));
    let tiers = datasets.iter().map(|Status { dataset, .. }| (dataset.id.environment(), dataset.cold_tier.as_ref()));
    format::tiers(tiers).into_iter().for_each(|line| out.line(line));
}

fn row(status: &Status) -> [String; 10] {
    let cell = |of: fn(&TableStatus) -> String| status.table.as_ref().map_or_else(|| "?".to_owned(), of);
    let (dataset, registration) = (&status.dataset, &status.dataset.registration);
    let policy = match (&registration.time_column, dataset.rules().count() as u64) {
        (Some(_), 0) => format::policy(&dataset.policy, dataset.cold_tier.is_some()),
        (Some(_), rules) => format!(
            "{}, {}",
            format::policy(&dataset.policy, dataset.cold_tier.is_some()),
            format::count(rules, "rule")
        ),
        (None, _) => {
            let idle = dataset.policy.drop_when_idle_days.map(|days| format!(", dropped when idle for {days}d"));
            let times = if registration.expires_rows() { "each row's own expiry" } else { "no time column" };
            format!("{times}{}", idle.unwrap_or_default())
        }
    };
    [
        status.dataset.id.to_string(),
        policy,
        cell(|table| format::number(table.rows)),
        cell(|table| format::bytes(table.hot_bytes)),
        cell(|table| if table.unreadable.is_some() { "?".to_owned() } else { format::bytes(table.cold_bytes) }),
        cell(|table| format::number(table.versions)),
        cell(|table| format::number(table.unindexed_rows)),
        cell(|table| format::bytes(table.expired_bytes)),
        cell(|table| format::last_write(table, |at| at.format("%Y-%m-%d").to_string()).unwrap_or_default()),
        if status.table.is_none() && dataset.is_held() { "on hold".to_owned() } else { cell(format::due_soon) },
    ]
}
