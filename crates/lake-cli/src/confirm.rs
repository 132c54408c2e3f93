//! Makes an edit, asking first if it starts or shortens expiry or sets a cold tier.

use lake_engine::wall_clock;
use lake_retention::{Consent, Edit, Error, Impact, Question, Retention};

use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Page, Ui};

pub(crate) async fn apply<E: Edit>(ui: &Ui, retention: &Retention, edit: &E) -> Result<E::Report> {
    let mut consent = Consent::None;
    loop {
        let question =
            match ui.during("Counting the rows that are due", retention.apply(edit, &consent, wall_clock())).await {
                Err(Error::NeedsConfirmation { question }) => question,
                result => return Ok(result?),
            };
        ui.tell(|page| describe(page, &question));
        if let Err(failure) = ui.confirm() {
            return Err(Failure { question: Some(question), ..failure });
        }
        consent = if ui.always_agrees() { Consent::Anything } else { Consent::To(question) };
    }
}

fn describe(page: &mut Page, question: &Question) {
    if !question.datasets.is_empty() {
        let due = question.datasets.iter().map(|impact| impact.rows_due).sum();
        page.line(format!(
            "This starts or shortens expiry for {}. The next sweep would delete {}.",
            format::count(question.datasets.len() as u64, "dataset"),
            format::count(due, "row"),
        ));
        page.table(["DATASET", ">KEEPS", ">ROWS", "DUE"], question.datasets.iter().map(row));
    }
    if let Some(tier) = &question.cold_tier {
        page.line(format!("Sweeps will move data older than the hot days to {tier}. From a table's first move on:"));
        question.consequences.iter().for_each(|consequence| page.line(format!("  {consequence}")));
    }
    for root in &question.roots {
        let column = format::time_column(root.time_column.as_ref());
        page.line(format!("Tables that appear in {} will expire by {column}, with no further question.", root.uri));
    }
}

fn row(impact: &Impact) -> [String; 4] {
    [impact.dataset.to_string(), format!("{}d", impact.cold_days), format::number(impact.rows), format::due(impact)]
}
