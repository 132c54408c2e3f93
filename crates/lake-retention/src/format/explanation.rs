//! A dataset's settings and its explanation.

use lake_catalog::Dataset;

use super::{bytes, count, filtered_hold, grace, last, list, policy, reason, steps, time, time_column, timeless};
use crate::{Explanation, KeptBecause, TableStatus, VersionStatus};

pub fn settings(dataset: &Dataset) -> Vec<(&'static str, String)> {
    let registration = &dataset.registration;
    let column = match &registration.time_column {
        None if !registration.expires_rows() => "none, so no row expires".to_owned(),
        column => time_column(column.as_ref()),
    };
    let failure = dataset.last_error.as_ref().map(|error| format!(", failed: {error}")).unwrap_or_default();
    let last_sweep = last(dataset.last_swept_at) + &failure;
    let mut settings = vec![
        ("Dataset", dataset.id.to_string()),
        ("URI", registration.uri.clone()),
        ("Time column", column),
        ("Policy", policy(&dataset.policy)),
        ("Cold tier", dataset.cold_tier.clone().unwrap_or_else(|| "none, so nothing moves".to_owned())),
        ("Grace period", grace(dataset.grace_seconds)),
        ("Index refresh", if registration.refresh_indices { "on" } else { "off" }.to_owned()),
    ];
    let expires = registration.expires_column.as_ref().map(|column| ("Expires column", time_column(Some(column))));
    settings.splice(3..3, expires);
    let rules: Vec<_> = dataset.rules().map(|rule| format!("{} ({}d)", rule.name, rule.keep_days)).collect();
    settings.extend((!rules.is_empty()).then(|| ("Rules", list(&rules))));
    settings.extend(dataset.filtered_holds().map(|hold| ("Held rows", filtered_hold(hold))));
    settings.extend(registration.engine_options.iter().map(|(name, value)| ("Option", format!("{name} = {value}"))));
    settings.push(("Last sweep", last_sweep));
    settings
}

pub fn next_move(table: &TableStatus) -> Option<String> {
    let (fragments, size) = (table.next_sweep.fragments_moved, bytes(table.next_sweep.bytes_moved));
    match fragments {
        0 => Some(format!("the next fragment is due to move on {}", time(table.first_move_at?))),
        _ => Some(format!("the next sweep moves {size} in {}", count(fragments, "fragment"))),
    }
}

pub fn summary(explanation: &Explanation) -> Vec<(&'static str, String)> {
    let table = &explanation.table;
    let mut fields = settings(&explanation.dataset);
    let (rows, fragments) = (count(table.rows, "row"), count(table.fragments, "fragment"));
    fields.push(("Table", format!("{rows} in {fragments}; {} on disk", bytes(table.bytes))));
    if explanation.dataset.cold_tier.is_some() || table.cold_bytes > 0 {
        let (hot, cold) = (bytes(table.hot_bytes), bytes(table.cold_bytes));
        let split = format!("{hot} hot, {cold} cold, with {}", count(table.cold_fragments, "cold fragment"));
        fields.push(("Tiers", [Some(split), next_move(table)].into_iter().flatten().collect::<Vec<_>>().join("; ")));
    }
    if let Some(cutoff) = table.cutoff {
        let due = match (table.rows_due, table.first_due_at) {
            (0, Some(at)) => format!("the first row is due on {}", time(at)),
            (rows, _) => format!("{} due", count(rows, "row")),
        };
        fields.push(("Cutoff", format!("{}; {due}", time(cutoff))));
    }
    for kept in &table.rows_by_rule {
        let due = match (kept.rows_due, kept.first_due_at) {
            (0, None) => String::new(),
            (0, Some(at)) => format!("; the first is due on {}", time(at)),
            (rows, _) => format!("; {} due", count(rows, "row")),
        };
        fields.push(("Kept", format!("{} by {}{due}", count(kept.rows, "row"), reason(&kept.reason))));
    }
    let steps = steps(&table.next_sweep);
    fields.push(("Next sweep", if steps.is_empty() { "nothing to do".to_owned() } else { steps.join(", ") }));
    let timeless = timeless(table.null_times, table.unreadable_times);
    fields.extend(timeless.into_iter().chain(table.warnings.clone()).map(|note| ("Note", note)));
    fields
}

fn kept(kept: Option<&KeptBecause>) -> String {
    match kept {
        None => "removed".to_owned(),
        Some(KeptBecause::Grace { until }) => {
            format!("kept by the grace period, at most until {}", time(*until))
        }
        Some(KeptBecause::Recent { until_more_versions }) => format!(
            "kept among the newest (LAKE_LANCE_RETAIN_VERSIONS), for at most {}",
            count(*until_more_versions, "more version")
        ),
        Some(KeptBecause::Pinned { tags, branches }) => {
            let tags = tags.iter().map(|name| format!("tag {name}"));
            let pins: Vec<_> = tags.chain(branches.iter().map(|name| format!("branch {name}"))).collect();
            format!("kept by {}", pins.join(", "))
        }
        Some(KeptBecause::Cloned { clone }) => format!("kept for the shallow clone {clone}"),
        Some(KeptBecause::Hold) => "kept by the hold".to_owned(),
        Some(_) => "kept: it is the current version".to_owned(),
    }
}

/// Versions, their bytes, their expired bytes and their fate. Neighbours with the same kind of fate share a row.
pub fn versions(history: &[VersionStatus]) -> Vec<[String; 4]> {
    let alike = |a: &VersionStatus, b: &VersionStatus| {
        let kind = |version: &VersionStatus| version.kept.as_ref().map(std::mem::discriminant);
        kind(a) == kind(b) && !matches!(a.kept, Some(KeptBecause::Pinned { .. } | KeptBecause::Cloned { .. }))
    };
    let row = |run: &[VersionStatus]| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        [
            if run.len() > 1 { format!("{}-{}", first.version, last.version) } else { first.version.clone() },
            bytes(run.iter().map(|version| version.bytes).sum()),
            bytes(run.iter().map(|version| version.expired_bytes).sum()),
            kept(last.kept.as_ref()),
        ]
    };
    history.chunk_by(alike).map(row).collect()
}

/// Where the bytes of expired rows and of orphans are, line by line.
pub fn expired_bytes(explanation: &Explanation) -> Vec<String> {
    let Explanation { due_bytes, deleted_bytes, leftover_bytes, leftovers_due_at, table, .. } = explanation;
    let mut lines = Vec::new();
    if table.expired_bytes > 0 {
        lines.push(format!("About {} of expired rows is still on disk:", bytes(table.expired_bytes)));
        let shares = [
            (*due_bytes, "in rows that the next sweep deletes"),
            (*deleted_bytes, "in deleted rows, until their fragment expires whole or is compacted"),
            (table.expired_bytes - due_bytes - deleted_bytes, "in old versions, until they are removed"),
        ];
        for (share, why) in shares.into_iter().filter(|(share, _)| *share > 0) {
            lines.push(format!("  {} {why}", bytes(share)));
        }
    } else {
        lines.push("No expired row is on disk.".to_owned());
    }
    if let Some(at) = leftovers_due_at {
        let (bytes, at) = (bytes(*leftover_bytes), time(*at));
        lines.push(format!(
            "{bytes} is in files that no version names. A writer may yet commit them, so they stay until {at}."
        ));
    }
    lines
}
