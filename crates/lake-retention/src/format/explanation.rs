//! A dataset's settings and its explanation.

use lake_catalog::Dataset;
use lake_engine::Timestamp;

use super::{bytes, count, filtered_hold, grace, last, list, policy, reason, steps, time, time_column, timeless};
use crate::{Explanation, KeptBecause, TableStatus, VersionStatus};

pub fn settings(dataset: &Dataset) -> Vec<(&'static str, String)> {
    let registration = &dataset.registration;
    let column = match &registration.time_column {
        None if !dataset.can_lose_rows() => "none, so no row expires".to_owned(),
        column => time_column(column.as_ref()),
    };
    let failure = dataset.last_error.as_ref().map(|error| format!(", failed: {error}")).unwrap_or_default();
    let last_sweep = last(dataset.last_swept_at) + &failure;
    let mut settings = vec![
        ("Dataset", dataset.id.to_string()),
        ("URI", registration.uri.clone()),
        ("Time column", column),
        ("Policy", policy(&dataset.policy, dataset.cold_tier.is_some())),
        ("Grace period", grace(dataset.grace_seconds)),
        ("Index refresh", if registration.refresh_indices { "on" } else { "off" }.to_owned()),
    ];
    settings.splice(4..4, dataset.cold_tier.clone().map(|tier| ("Cold tier", tier)));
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
        0 if table.unreadable.is_some() => None,
        0 if table.held => table.first_move_at.map(|_| "nothing moves while it is on hold".to_owned()),
        0 if table.braked => table.first_move_at.map(|_| "nothing moves until the brake is released".to_owned()),
        0 => Some(format!("the next fragment is due to move on {}", time(table.first_move_at?))),
        _ => Some(format!("the next sweep moves {size} in {}", count(fragments, "fragment"))),
    }
}

/// Why the next sweep deletes none of the due rows, if it deletes none. It is worded to follow "rows".
fn why_kept(table: &TableStatus) -> Option<&'static str> {
    match table {
        TableStatus { held: true, .. } => Some("the hold keeps"),
        TableStatus { braked: true, .. } => Some("the brake keeps"),
        _ if table.next_sweep.rows_expired < table.rows_due => Some("cannot be deleted yet"),
        _ => None,
    }
}

pub fn last_write(table: &TableStatus, as_text: fn(Timestamp) -> String) -> Option<String> {
    table.last_write_at.map(|at| format!("{}{}", if table.last_write_is_a_bound { "by " } else { "" }, as_text(at)))
}

/// What is due, in a word or two.
pub fn due_soon(table: &TableStatus) -> String {
    match (table.next_sweep.rows_expired, table.first_due_at) {
        _ if table.unreadable.is_some() => "unreadable".to_owned(),
        _ if table.held => "on hold".to_owned(),
        _ if table.braked => "braked".to_owned(),
        _ if table.removal_due => "the table".to_owned(),
        (rows @ 1.., _) => count(rows, "row"),
        _ if table.rows_due > 0 => "blocked".to_owned(),
        _ if table.erasure_blocked => "erasure, blocked".to_owned(),
        _ if table.erasure_due || table.forget_open => "erasure".to_owned(),
        _ if !table.next_sweep.is_idle() => "maintenance".to_owned(),
        (_, Some(at)) => format!("from {}", at.format("%Y-%m-%d")),
        (_, None) => "nothing".to_owned(),
    }
}

fn next_sweep(table: &TableStatus) -> String {
    let mut steps = steps(&table.next_sweep);
    steps.extend(table.erasure_due.then(|| "rewrite the table to erase its deleted rows".to_owned()));
    steps.extend(table.forget_open.then(|| "go on to erase any rows of an open forget".to_owned()));
    steps.extend(table.erasure_blocked.then(|| "find that an erasure is blocked".to_owned()));
    steps.extend(table.unreadable.as_ref().map(|_| "fail, since the table cannot be read".to_owned()));
    match (steps.is_empty(), table.braked) {
        (_, true) => "skip it, because of the brake".to_owned(),
        _ if table.removal_due => "remove the table".to_owned(),
        (true, _) => "nothing to do".to_owned(),
        _ => steps.join(", "),
    }
}

pub fn summary(explanation: &Explanation) -> Vec<(&'static str, String)> {
    let table = &explanation.table;
    let mut fields = settings(&explanation.dataset);
    let (rows, fragments) = (count(table.rows, "row"), count(table.fragments, "fragment"));
    fields.push(("Table", format!("{rows} in {fragments}; {} on disk", bytes(table.bytes))));
    fields.extend(last_write(table, time).map(|when| ("Last write", when)));
    if explanation.dataset.cold_tier.is_some() || table.cold_bytes > 0 {
        let (hot, cold) = (bytes(table.hot_bytes), bytes(table.cold_bytes));
        let fragments = count(table.cold_fragments, "cold fragment");
        let split = match table.unreadable {
            Some(_) => format!("{hot} hot, and {fragments} that cannot be read"),
            None => format!("{hot} hot, {cold} cold, with {fragments}"),
        };
        fields.push(("Tiers", [Some(split), next_move(table)].into_iter().flatten().collect::<Vec<_>>().join("; ")));
    }
    let but = why_kept(table).map(|why| format!(", which {why}")).unwrap_or_default();
    if let Some(cutoff) = table.cutoff {
        let due = match (table.rows_due, table.first_due_at) {
            (0, Some(at)) => format!("the first row is due on {}", time(at)),
            (0, None) => "no row is due".to_owned(),
            (rows, _) => format!("{} due{but}", count(rows, "row")),
        };
        fields.push(("Cutoff", format!("{}; {due}", time(cutoff))));
    }
    for kept in &table.rows_by_rule {
        let due = match (kept.rows_due, kept.first_due_at) {
            (0, None) => String::new(),
            (0, Some(at)) => format!("; the first is due on {}", time(at)),
            (rows, _) => format!("; {} due{but}", count(rows, "row")),
        };
        fields.push(("Kept", format!("{} by {}{due}", count(kept.rows, "row"), reason(&kept.reason))));
    }
    fields.push(("Next sweep", next_sweep(table)));
    let timeless = timeless(table.null_times, table.unreadable_times);
    fields.extend(timeless.into_iter().chain(table.notices.iter().map(ToString::to_string)).map(|note| ("Note", note)));
    fields
}

fn kept(version: &VersionStatus) -> String {
    match &version.kept {
        None => "removed".to_owned(),
        Some(KeptBecause::Grace { until }) => {
            format!("kept by the grace period, at most until {}", time(*until))
        }
        Some(KeptBecause::Recent { until_more_versions }) => format!(
            "kept among the newest (LAKE_LANCE_RETAIN_VERSIONS), until there {} {}{}",
            if *until_more_versions == 1 { "is" } else { "are" },
            count(*until_more_versions, "more version"),
            version.grace_until.map(|end| format!(" and the grace period ends on {}", time(end))).unwrap_or_default()
        ),
        Some(KeptBecause::Pinned { tags, branches }) => {
            let tags = tags.iter().map(|name| format!("tag {name}"));
            let pins: Vec<_> = tags.chain(branches.iter().map(|name| format!("branch {name}"))).collect();
            format!("kept by {}", pins.join(", "))
        }
        Some(KeptBecause::Cloned { clone }) => format!("kept for the shallow clone {clone}"),
        Some(KeptBecause::Brake) => "kept by the brake".to_owned(),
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
            kept(last),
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
        let due = format!("in rows that {}", why_kept(table).unwrap_or("the next sweep deletes"));
        let shares = [
            (*due_bytes, due.as_str()),
            (*deleted_bytes, "in deleted rows, until their fragment expires whole or is compacted"),
            (table.expired_bytes - due_bytes - deleted_bytes, "in old versions, until they are removed"),
        ];
        for (share, why) in shares.into_iter().filter(|(share, _)| *share > 0) {
            lines.push(format!("  {} {why}", bytes(share)));
        }
    } else if table.rows_expired_earlier == 0 && table.unreadable.is_none() {
        lines.push("No expired row is on disk.".to_owned());
    }
    if table.rows_expired_earlier > 0 {
        let rows = count(table.rows_expired_earlier, "row");
        lines.push(format!("Old versions may still have {rows} that sweeps expired under earlier settings."));
    }
    if let Some(at) = leftovers_due_at {
        let (bytes, at) = (bytes(*leftover_bytes), time(*at));
        lines.push(format!(
            "{bytes} is in files that no version names. A writer may yet commit them, so they stay until {at}."
        ));
    }
    lines
}
