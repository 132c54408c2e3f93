//! Makes an edit, asking first if it needs a yes.

use lake_engine::wall_clock;
use lake_retention::{Consent, Edit, Error, Impact, Question, Retention};

use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

pub(crate) async fn apply<E: Edit>(ui: &Ui, retention: &Retention, edit: &E) -> Result<E::Report> {
    apply_with(ui, retention, edit, Consent::None).await
}

/// `consent` is what the command line itself has agreed to.
pub(crate) async fn apply_with<E: Edit>(
    ui: &Ui,
    retention: &Retention,
    edit: &E,
    mut consent: Consent,
) -> Result<E::Report> {
    loop {
        let question = match ui
            .with_spinner("Counting the rows that are due", retention.apply(edit, &consent, wall_clock()))
            .await
        {
            Err(Error::NeedsConfirmation { question }) => question,
            result => return Ok(result?),
        };
        ui.show_on_stderr(|out| describe(out, &question));
        if let Err(failure) = ui.confirm() {
            return Err(Failure { question: Some(question), ..failure });
        }
        consent = if ui.assumes_yes() { Consent::Anything } else { Consent::To(question) };
    }
}

fn describe(out: &mut Text, question: &Question) {
    const SHOWN: usize = 20;
    question.changes.iter().take(SHOWN).for_each(|one| out.line(format!("{}: {}", one.target, format::change(one))));
    if question.changes.len() > SHOWN {
        out.line(format!("and {}", format::count((question.changes.len() - SHOWN) as u64, "more change")));
    }
    describe_effects(out, question);
    question.notices.iter().for_each(|notice| out.line(format!("Warning: {notice}.")));
}

/// What sweeps would do after the change.
pub(crate) fn describe_effects(out: &mut Text, question: &Question) {
    if !question.datasets.is_empty() {
        out.line(format!(
            "This {} {}. The next sweep would delete {}.",
            if question.changes.is_empty() { "lets rows go from" } else { "starts or shortens expiry for" },
            format::count(question.datasets.len() as u64, "dataset"),
            format::count(question.rows_deleted(), "row"),
        ));
        out.table(["DATASET", ">KEEPS", ">ROWS", "DUE"], question.datasets.iter().map(row));
        format::also_forgotten(question).iter().for_each(|line| out.line(line));
    }
    if let Some(tier) = &question.cold_tier {
        out.line(format!(
            "Sweeps will move data older than the hot days to {tier}. Once any of a table's data has moved:"
        ));
        question.consequences.iter().for_each(|consequence| out.line(format!("  {consequence}")));
    }
    for root in &question.roots {
        let by = match root.entries.is_empty() {
            true if root.time_column.is_none() => "once they are idle".to_owned(),
            true => format!("by {}", format::time_column(root.time_column.as_ref())),
            false => "as the policy file says".to_owned(),
        };
        out.line(format!("Tables that appear in {} will expire {by}, without another confirmation.", root.uri));
    }
}

fn row(impact: &Impact) -> [String; 4] {
    [impact.dataset.to_string(), format!("{}d", impact.cold_days), format::number(impact.rows), format::due(impact)]
}
