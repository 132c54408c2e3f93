//! The list of past purges, forgets or undos.

use lake_retention::CommandRun;
use serde_json::json;

use super::Args;
use crate::commands::record_filter::NO_MATCH;
use crate::failure::Result;
use crate::ui::Ui;
use crate::{format, spreadsheet};

pub(super) fn show(args: &Args, runs: Vec<CommandRun>, ui: &Ui) -> Result<()> {
    let page = args.filter.page(runs, args.limit, |run| run.id);
    let row = |run: &CommandRun| {
        let erasure = run.erasure.map(|id| id.to_string()).unwrap_or_default();
        [
            run.id.to_string(),
            format::word(run.kind),
            format::time(run.at),
            run.actor.clone(),
            run.scope.clone(),
            run.status.clone(),
            format::number(run.rows),
            erasure,
        ]
    };
    if args.csv {
        page.show_csv(ui, &spreadsheet::command_runs(&page.records));
        return Ok(());
    }
    ui.show(&json!({ "runs": page.records, "next": page.next }), |out| {
        if page.records.is_empty() {
            return out.line(NO_MATCH);
        }
        let rows = page.records.iter().map(row);
        out.table([">ID", "KIND", "WHEN", "WHO", "SCOPE", "STATUS", ">ROWS", ">ERASURE"], rows);
        page.say_if_more(out);
    });
    Ok(())
}
