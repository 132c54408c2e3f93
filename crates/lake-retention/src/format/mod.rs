//! Numbers, sizes and times as people read them. The command line and the page share this; it is not a public interface.

mod audit;
mod explanation;
mod policy_file;
mod receipt;
pub mod spreadsheet;

use std::time::Duration;

use bytesize::ByteSize;
use lake_catalog::{EnvName, Hold, Policy, PolicySource, RunStatus, TimeColumnSetting};
use lake_engine::{Discovered, Timestamp};

pub use self::audit::{ACTION_KINDS, actions_of, audit_sentence};
pub use self::explanation::{due_soon, expired_bytes, last_write, next_move, settings, summary, versions};
pub use self::policy_file::{change, exact_bytes, value_lines};
pub(crate) use self::policy_file::{file_entry, file_settings, root, since, toml_key};
pub use self::receipt::{
    dataset_progress, erasure_state, forget_consequence, forget_search, receipt_fields, undo_lines,
};
use crate::{ExpiredRows, HistoryLine, Impact, Reason, WorkReport};

/// What the hot days do.
pub fn tier(cold_tier: Option<&String>) -> String {
    match cold_tier {
        None => "There is no cold tier, so the hot days are stored and nothing moves.".to_owned(),
        Some(tier) => format!("Data older than the hot days moves to {tier}."),
    }
}

/// [`tier`] for those environments that have one, in order of name. If all have the same tier, that is one sentence.
pub fn tiers<'a>(environments: impl Iterator<Item = (&'a EnvName, Option<&'a String>)>) -> Vec<String> {
    let mut environments: Vec<_> = environments.collect();
    environments.dedup();
    match environments.first() {
        Some((_, first @ Some(_))) if environments.iter().all(|(_, other)| other == first) => vec![tier(*first)],
        _ => (environments.into_iter().filter(|(_, cold_tier)| cold_tier.is_some()))
            .map(|(name, cold_tier)| format!("{name}: {}", tier(cold_tier)))
            .collect(),
    }
}

/// `1,234,567`
pub fn number(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 row`, `2 rows`
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// `a, b, c`. A long list is cut short, and ends like `and 5 more`.
pub fn list(names: &[String]) -> String {
    const NAMED: usize = 50;
    match names.split_at_checked(NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), number(rest.len() as u64)),
        _ => names.join(", "),
    }
}

/// A variant's name, as JSON has it.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn bytes(value: u64) -> String {
    ByteSize::b(value).display().si().to_string()
}

pub fn time(time: Timestamp) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn last(at: Option<Timestamp>) -> String {
    at.map_or_else(|| "never".to_owned(), time)
}

/// In the largest unit that divides it, as `--grace` takes it.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = [(86_400, 'd'), (3_600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(unit, _)| seconds > 0 && seconds.is_multiple_of(*unit));
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}

pub fn grace(seconds: u64) -> String {
    duration(Duration::from_secs(seconds))
}

/// The most characters of an error that are shown.
pub const LONGEST_ERROR: usize = 2000;

/// An error without the middle of a huge input that it quotes.
pub fn shortened(error: &str) -> String {
    let length = error.chars().count();
    if length <= LONGEST_ERROR {
        return error.to_owned();
    }
    let (start, end): (String, String) =
        (error.chars().take(300).collect(), error.chars().skip(length - 300).collect());
    format!("{start} … {end}")
}

/// A line for each different note, with the names of the tables that it is about, in the order of their first mention.
pub fn notes_once(notes: impl IntoIterator<Item = (String, String)>) -> Vec<String> {
    const NAMED: usize = 5;
    let (mut positions, mut all) = (std::collections::HashMap::new(), Vec::<(String, Vec<String>)>::new());
    for (name, note) in notes {
        let position = *positions.entry(note.clone()).or_insert(all.len());
        if position == all.len() {
            all.push((note, Vec::new()));
        }
        all[position].1.push(name);
    }
    let line = |(note, names): (String, Vec<String>)| match names.split_at_checked(NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more: {note}", named.join(", "), number(rest.len() as u64)),
        _ => format!("{}: {note}", names.join(", ")),
    };
    all.into_iter().map(line).collect()
}

/// `keep 30d (from prod)`, and then the other settings. One that comes from elsewhere than the days says so.
pub fn policy(policy: &Policy, has_cold_tier: bool) -> String {
    let source = match (policy.source, policy.name.as_deref()) {
        (PolicySource::Dataset, _) => "its own".to_owned(),
        (_, Some(record)) => format!("from {}", record.trim_start_matches("__env:")),
        (_, None) => "the default".to_owned(),
    };
    let origin = |source| match source {
        None => "",
        Some(PolicySource::Dataset) => " (its own)",
        Some(_) => " (inherited)",
    };
    let hot = has_cold_tier.then(|| format!(", hot {}d{}", policy.window.hot_days(), origin(policy.hot_source)));
    let erasure = match (policy.erase_after_days, policy.erase_source) {
        (Some(days), source) => format!(", erase within {days}d{}", origin(source)),
        (None, Some(PolicySource::Dataset)) => ", no erasure (its own)".to_owned(),
        (None, _) => String::new(),
    };
    let cap = match (policy.max_bytes, policy.max_bytes_source) {
        (Some(cap), source) => format!(", at most {}{}", bytes(cap), origin(source)),
        (None, Some(_)) => ", no cap (its own)".to_owned(),
        (None, None) => String::new(),
    };
    let idle = match (policy.drop_when_idle_days, policy.own.idle_days) {
        (Some(days), _) => format!(", dropped when idle for {days}d"),
        (None, Some(_)) => ", kept when idle (its own)".to_owned(),
        (None, None) => String::new(),
    };
    format!("keep {}d ({source}){}{erasure}{cap}{idle}", policy.window.cold_days(), hot.unwrap_or_default())
}

/// A filter on one line. A long one is cut short.
pub fn filter(text: &str) -> String {
    const SHOWN_CHARS: usize = 80;
    let line = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// `hold 3 on prod/events (tenant = 'acme'): a lawsuit`
pub fn filtered_hold(hold: &Hold) -> String {
    format!(
        "{} ({}): {}",
        crate::filter::hold_label(hold),
        filter(hold.filter.as_deref().unwrap_or_default()),
        hold.reason
    )
}

pub fn reason(reason: &Reason) -> String {
    match reason {
        Reason::Keep { keep_days } => format!("the policy (keep {keep_days}d)"),
        Reason::Rule { name, keep_days, .. } => format!("the rule `{name}` ({keep_days}d)"),
        Reason::ExpiresColumn => "their own expiry".to_owned(),
        Reason::Hold { id, reason, .. } => format!("hold {id} ({reason})"),
        Reason::Cap => "the cap".to_owned(),
        Reason::Idle { idle_days } => format!("the idle days ({idle_days}d)"),
    }
}

/// `5 rows by the policy (keep 30d), 1 row by the cap`
pub fn expired_by(expired: &[ExpiredRows]) -> String {
    list(
        &expired.iter().map(|one| format!("{} by {}", count(one.rows, "row"), reason(&one.reason))).collect::<Vec<_>>(),
    )
}

/// Such as "the column `a`".
pub fn columns(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    format!("the column{} {}", if names.len() == 1 { "" } else { "s" }, list(&quoted))
}

/// The one of `names` that `typed` is most likely a misspelling of.
pub(crate) fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &'a str| (strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()), name);
    names
        .into_iter()
        .map(likeness)
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

pub fn hold(hold: &Hold) -> String {
    if hold.filter.is_some() {
        return format!("some rows are kept by {}", filtered_hold(hold));
    }
    format!("{} is on hold, by {} since {}: {}", hold.scope, hold.by, time(hold.at), hold.reason)
}

pub fn time_column(column: Option<&TimeColumnSetting>) -> String {
    match column {
        None => "none".to_owned(),
        Some(column) if column.is_written() => "the commit that wrote each row".to_owned(),
        Some(TimeColumnSetting { name, unit: None, .. }) => name.clone(),
        Some(TimeColumnSetting { name, unit: Some(unit), .. }) => format!("{name} ({unit})"),
    }
}

/// The rows that stay because they have no time, worded as the end of a sentence. None if there are none.
pub fn timeless(null: u64, unreadable: u64) -> Option<String> {
    let kinds = [(null, "a null"), (unreadable, "an unreadable")].into_iter().filter(|(rows, _)| *rows > 0);
    let kinds: Vec<_> = kinds.map(|(rows, kind)| format!("{} with {kind} time", count(rows, "row"))).collect();
    (!kinds.is_empty()).then(|| format!("{} will never expire", kinds.join(" and ")))
}

/// The steps of a sweep, each in the imperative, such as `expire 5 rows`.
pub fn steps(work: &WorkReport) -> Vec<String> {
    let steps = [
        (work.rows_expired, format!("expire {}", count(work.rows_expired, "row"))),
        (work.fragments_compacted, format!("compact {}", count(work.fragments_compacted, "fragment"))),
        (work.rows_indexed, format!("index {}", count(work.rows_indexed, "row"))),
        (work.indices_retrained, "try a new training of a vector index".to_owned()),
        (work.bytes_moved, format!("move {} to the cold tier", bytes(work.bytes_moved))),
        (work.versions_removed, format!("remove {}", count(work.versions_removed, "version"))),
        (work.bytes_freed, format!("free {}", bytes(work.bytes_freed))),
    ];
    steps.into_iter().filter(|(amount, _)| *amount > 0).map(|(_, step)| step).collect()
}

/// What open forget requests add to a sweep, if they add anything.
pub fn also_forgotten(question: &crate::Question) -> Option<String> {
    let rows = Some(question.rows_to_forget()).filter(|rows| *rows > 0)?;
    Some(format!("It also deletes {} for open forget requests, which cannot be undone.", count(rows, "row")))
}

pub fn due(impact: &Impact) -> String {
    match (&impact.error, impact.rows_due, impact.first_due_at) {
        (Some(error), ..) => format!("unknown: {error}"),
        (None, 0, _) if impact.is_idle && impact.rows == 0 => "the table itself, which is idle and empty".to_owned(),
        (None, 0, Some(at)) if impact.rows == 0 => format!("the empty table, if it is idle on {}", time(at)),
        (None, 0, Some(at)) => format!("none now; the first on {}", time(at)),
        (None, 0, None) => "none: no row can come due".to_owned(),
        (None, rows, _) if impact.held => format!("{} once its hold is released", count(rows, "row")),
        (None, rows, _) if impact.braked => format!("{} once the brake is released", count(rows, "row")),
        (None, rows, _) if !impact.loses_rows() => {
            format!("{}, which cannot go: {}", count(rows, "row"), impact.blocker.as_deref().unwrap_or_default())
        }
        (None, rows, _) if impact.is_idle && rows == impact.rows => {
            format!("{} now, and then the idle table", count(rows, "row"))
        }
        (None, rows, _) => format!("{} now", count(rows, "row")),
    }
}

pub const MEND_A_REMNANT: &str = "put its _versions directory back from a backup, or delete what is left of it";

pub fn remnant(found: &Discovered) -> String {
    format!(
        "{} has files of a table and no version: it is half deleted, half copied or still being created",
        found.location
    )
}

/// The version, time, operation, writer, rows, change and tags of a line of a table's history.
pub fn history_row(line: &HistoryLine) -> [String; 7] {
    let commits = line.version - line.first_version + 1;
    let signed = |change: i64| format!("{}{}", if change < 0 { "-" } else { "+" }, number(change.unsigned_abs()));
    [
        if commits == 1 { line.version.to_string() } else { format!("{}-{}", line.first_version, line.version) },
        line.time.format("%Y-%m-%d %H:%M:%S UTC").to_string(),
        if commits == 1 { line.operation.replace('_', " ") } else { count(commits, &line.operation) },
        match &line.run {
            Some(run) if run.parse::<u64>().is_ok() => format!("lake, run {run}"),
            _ => line.writer.clone(),
        },
        line.rows.map(number).unwrap_or_default(),
        line.rows_change.filter(|change| *change != 0).map(signed).unwrap_or_default(),
        line.tags.join(", "),
    ]
}

pub fn run_status(status: RunStatus) -> &'static str {
    match status {
        RunStatus::Running => "running",
        RunStatus::Succeeded => "succeeded",
        RunStatus::Failed => "failed",
        RunStatus::Stopped => "stopped",
        _ => "interrupted",
    }
}
