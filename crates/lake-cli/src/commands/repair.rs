use lake_retention::{RepairRequest, TableRepair};
use serde::Serialize;

use super::target;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

/// How many of a table's actions are listed. `--json` has all.
const LISTED: usize = 30;

/// Make damaged tables open, search and take writes again, and lose the least that can be; needs no catalog
///
/// It rebuilds torn manifests, makes lost files again from what is left, and rebuilds broken indices. Only then does it
/// drop unreadable rows and retire the versions that have them, and for that it asks. What it takes out of a table stays
/// under _lake/set-aside for the grace period. It does nothing to a healthy table.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake repair /data/lancedb/events.lance
  lake repair /data/lancedb --dry-run
  lake repair prod --max-rows-lost 100")]
pub(crate) struct Args {
    /// ENV[/NAME], or the path or URI of a table or a directory of tables
    pub(super) target: String,
    /// Agree to lose up to this many rows; with more or an unknown count, exit 2 and change nothing, even with --yes
    #[arg(long, value_name = "N")]
    max_rows_lost: Option<u64>,
    /// Find the damage as `lake verify --deep` does
    #[arg(long)]
    deep: bool,
    /// Show what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Report {
    dry_run: bool,
    rows_lost: u64,
    rows_incomplete: u64,
    errors: u64,
    tables: Vec<TableRepair>,
}

impl Report {
    fn new(dry_run: bool, tables: Vec<TableRepair>) -> Self {
        let sum = |of: fn(&TableRepair) -> u64| tables.iter().map(of).sum();
        let (rows_lost, rows_incomplete) = (sum(|table| table.rows_lost), sum(|table| table.rows_incomplete));
        Self { dry_run, rows_lost, rows_incomplete, errors: sum(|table| table.error.is_some().into()), tables }
    }

    fn is_loss_unknown(&self) -> bool {
        self.tables.iter().any(|table| table.may_bring_rows_back)
    }

    fn show(&self, out: &mut Text) {
        let damaged = || self.tables.iter().filter(|table| !table.actions.is_empty());
        for TableRepair { table, actions, .. } in damaged() {
            out.line(if self.dry_run {
                format!("A repair of {table} would:")
            } else {
                format!("Repaired {table}, in these steps:")
            });
            actions.iter().take(LISTED).for_each(|action| out.line(format!("  {}", action.message)));
            if actions.len() > LISTED {
                out.line(format!("  and {} more", actions.len() - LISTED));
            }
        }
        for (table, error) in self.tables.iter().filter_map(|table| Some((&table.table, table.error.as_ref()?))) {
            out.line(format!("{table} cannot be repaired now: {error}"));
        }
        if damaged().next().is_some() {
            let more = if self.is_loss_unknown() { ", and those of a lost commit" } else { "" };
            let label = if self.dry_run { "Rows that it would drop" } else { "Rows dropped" };
            out.line(format!("{label}: {}{more}", format::number(self.rows_lost)));
        } else if self.errors == 0 {
            out.line(format!("Nothing to repair in {}.", format::count(self.tables.len() as u64, "table")));
        }
    }
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let (tables, remnants) = target::tables(&args.target, true, context).await?;
    let (request, mut plans) = (RepairRequest { dry_run: true, deep: args.deep, max_rows_lost: None }, Vec::new());
    for table in &tables {
        plans.push(ui.with_spinner("Looking for damage", table.repair(request)).await);
    }
    plans.extend(remnants.into_iter().map(|found| TableRepair {
        error: Some(format!("{}; {}", format::remnant(&found), format::MEND_A_REMNANT)),
        uri: found.location.to_string(),
        table: found.name,
        ..TableRepair::default()
    }));
    let mut report = Report::new(true, plans);
    if !args.dry_run {
        agree(&report, args.max_rows_lost, ui).map_err(|failure| failure.with_plan(&report))?;
        let mut damaged: Vec<_> =
            tables.iter().zip(&mut report.tables).filter(|(_, plan)| !plan.actions.is_empty()).collect();
        // A clone may lose nothing once its source has been mended.
        damaged.sort_by_key(|(_, plan)| plan.rows_lost);
        for (table, plan) in damaged {
            let max_rows_lost = plan.needs_confirmation.then_some(plan.rows_lost + plan.rows_incomplete);
            *plan = ui
                .with_spinner("Repairing", table.repair(RepairRequest { dry_run: false, max_rows_lost, ..request }))
                .await;
        }
        report = Report::new(false, report.tables);
    }
    ui.show(&report, |out| report.show(out));
    match report.errors {
        0 => Ok(()),
        errors => Err(Failure::reported(format!("{} could not be repaired", format::count(errors, "table")))),
    }
}

fn agree(plan: &Report, max_rows_lost: Option<u64>, ui: &Ui) -> Result<()> {
    if !plan.tables.iter().any(|table| table.needs_confirmation) {
        return Ok(());
    }
    let rows = plan.rows_lost + plan.rows_incomplete;
    if max_rows_lost.map_or(!ui.assumes_yes(), |most| rows > most || plan.is_loss_unknown()) {
        ui.show_on_stderr(|out| plan.show(out));
    }
    match max_rows_lost {
        None => ui.confirm(),
        Some(_) if plan.is_loss_unknown() => Err(Failure::usage("the rows of a lost commit cannot be counted")
            .hint("nothing was changed; to give them up, pass --yes without --max-rows-lost")),
        Some(most) if rows <= most => Ok(()),
        Some(most) => {
            let message =
                format!("{} would be lost or incomplete, and --max-rows-lost is {most}", format::count(rows, "row"));
            Err(Failure::usage(message)
                .hint("nothing was changed; put the files back from a backup, or raise the limit"))
        }
    }
}
