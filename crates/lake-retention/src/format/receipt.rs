//! What the command line and the page say of an erasure, and before a forget or an undo.

use lake_catalog::{ErasureDataset, ErasureState};

use super::{count, number, time, word};
use crate::{ForgetReport, Receipt, Undo};

pub fn erasure_state(receipt: &Receipt) -> String {
    let record = &receipt.record;
    let is_waived = record.state != ErasureState::Done && !record.datasets.iter().any(ErasureDataset::is_active);
    let remark = match (receipt.overdue, is_waived) {
        (true, _) => ", overdue",
        (_, true) => ", waived",
        _ if record.done_at > Some(record.deadline) => ", late",
        _ => "",
    };
    format!("{}{remark}", word(record.state))
}

pub fn receipt_fields(receipt: &Receipt) -> Vec<(&'static str, String)> {
    let (record, details) = (&receipt.record, &receipt.record.details);
    let fields = [
        ("Reference", details.reference.clone()),
        ("Requested", Some(format!("{} by {}", time(record.requested_at), record.requested_by))),
        (
            "Covers",
            details
                .values
                .map(|values| format!("{} in {}", count(values, "value"), super::columns(details.all_columns()))),
        ),
        ("Deadline", Some(time(record.deadline))),
        ("Done", record.done_at.map(time)),
        ("Rows deleted", Some(number(record.rows_deleted))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// One dataset's steps, line by line. What was checked is indented.
pub fn dataset_progress(dataset: &ErasureDataset) -> Vec<String> {
    let deleted = format!("Deleted {}", count(dataset.rows_deleted, "row"));
    let steps =
        [(deleted.as_str(), dataset.deleted_at), ("Scrubbed", dataset.scrubbed_at), ("Checked", dataset.done_at)];
    let mut lines: Vec<_> =
        steps.into_iter().filter_map(|(step, at)| Some(format!("{step} on {}", time(at?)))).collect();
    lines.extend(dataset.checked.iter().map(|finding| format!("  {finding}")));
    lines.extend(match &dataset.waiting_for {
        Some(cause) => Some(format!("Waiting: {cause}")),
        None => (dataset.state == ErasureState::Open).then(|| "Waiting for a sweep".to_owned()),
    });
    lines.extend(dataset.notices.iter().map(|blocker| format!("Blocked: {}", blocker.message)));
    lines.extend(
        dataset
            .waived
            .iter()
            .map(|waiver| format!("Waived by {} on {}: {}", waiver.by, time(waiver.at), waiver.reason)),
    );
    lines
}

pub fn forget_search(forecast: &ForgetReport) -> String {
    format!(
        "Searched {} of {} for {}, and found {}.",
        super::columns(&forecast.columns),
        count(forecast.datasets.len() as u64, "dataset"),
        count(forecast.values, "value"),
        count(forecast.datasets.iter().map(|dataset| dataset.rows_found).sum(), "live row"),
    )
}

pub fn forget_consequence(forecast: &ForgetReport) -> String {
    format!(
        "A forget deletes {} at once, and cannot be undone. Sweeps then erase the rows from every file by {}. That \
         removes the older versions of each table that may have had them.",
        count(forecast.rows_deleted, "row"),
        time(forecast.deadline),
    )
}

pub fn undo_lines(undo: &Undo) -> Vec<String> {
    let Undo { run, dataset, .. } = undo;
    if undo.already_undone {
        return vec![format!("Run {run} has been undone already, so nothing was changed.")];
    }
    let (rows, at, cutoff) = (count(undo.rows, "row"), time(undo.expired_at), time(undo.cutoff));
    let back = match undo.rows_forgotten {
        0 => "them back".to_owned(),
        left => {
            format!("back {}, since a forget request covers the other {}", count(undo.rows - left, "row"), number(left))
        }
    };
    let mut lines =
        vec![format!("On {at}, run {run} expired {rows} of {dataset} from before {cutoff}. This puts {back}.")];
    if !undo.null_columns.is_empty() {
        let columns = undo.null_columns.join(", ");
        lines.push(format!("The restored rows will be null in the columns that were added since: {columns}."));
    }
    if undo.later_changes > 0 {
        lines.push(format!("Rows have been deleted or updated {} since that run.", count(undo.later_changes, "time")));
        lines.push(
            "Repeat any delete that should cover the restored rows. A key written again will appear twice.".to_owned(),
        );
    }
    lines.extend(undo.expires_again.then(|| "Under the current policy these rows are still due.".to_owned()));
    lines
}
