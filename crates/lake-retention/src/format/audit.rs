//! An audit record as a sentence.

use lake_catalog::AuditRecord;
use serde_json::Value;

use super::{bytes, count, exact_bytes, filter, grace, list};
use crate::CommandKind;

/// What the audit log can be filtered by, besides a whole action.
pub const ACTION_KINDS: [&str; 9] =
    ["environment", "dataset", "erasure", "token", "store", "policy", "purge", "forget", "undo"];

/// The changes that decide how long rows live.
const OF_A_POLICY: [&str; 11] = [
    "environment.lake_retention_set",
    "environment.lake_retention_cleared",
    "environment.rule_added",
    "environment.rule_removed",
    "environment.grace_set",
    "environment.file_applied",
    "dataset.lake_retention_set",
    "dataset.lake_retention_cleared",
    "dataset.rule_added",
    "dataset.rule_removed",
    "dataset.updated",
];

/// The actions, or their first words, that a kind stands for.
pub fn actions_of(kind: &str) -> Result<Vec<&str>, String> {
    Ok(match kind {
        "policy" => OF_A_POLICY.to_vec(),
        "purge" => CommandKind::Purge.actions().to_vec(),
        "forget" => CommandKind::Forget.actions().to_vec(),
        "undo" => CommandKind::Undo.actions().to_vec(),
        _ if kind.split('.').next().is_some_and(|subject| ACTION_KINDS[..5].contains(&subject)) => vec![kind],
        _ => return Err(format!("a kind is an action, or one of {}", ACTION_KINDS.join(", "))),
    })
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => list(&items.iter().map(text).collect::<Vec<_>>()),
        Value::Object(pairs) => text(&pairs.iter().map(|(key, value)| format!("{key} = {}", text(value))).collect()),
        other => other.to_string(),
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn days(value: &Value) -> String {
    value.as_u64().map_or("off".to_owned(), |days| count(days, "day"))
}

fn seconds(value: &Value) -> String {
    match value.as_u64() {
        None => "that of the environment".to_owned(),
        Some(seconds) if seconds > 0 && seconds.is_multiple_of(86_400) => count(seconds / 86_400, "day"),
        Some(seconds) => grace(seconds),
    }
}

/// A key of a record, its name in a sentence, and how its value reads.
type Setting = (&'static str, &'static str, fn(&Value) -> String);

const SETTINGS: [Setting; 19] = [
    ("cold_days", "the cold days", days),
    ("hot_days", "the hot days", days),
    ("erase_after_days", "erasure", days),
    ("max_bytes", "the cap", |value| value.as_u64().map_or("off".to_owned(), exact_bytes)),
    ("grace_seconds", "the grace period", seconds),
    ("own_grace_seconds", "the grace period", seconds),
    ("cold_tier", "the cold tier", text),
    ("time_column", "the time column", text),
    ("time_unit", "the time unit", text),
    ("age_by", "ages by", text),
    ("drop_when_idle_days", "dropping idle tables", days),
    ("iso_8601_only", "reading only ISO 8601", |value| (*value == true).to_string()),
    ("expires_column", "the expires column", text),
    ("expires_unit", "the unit of the expires column", text),
    ("refresh_indices", "refreshing indices", text),
    ("engine_options", "the options", text),
    ("exclude", "the names left out", text),
    ("subject_columns", "the subject columns", text),
    ("copy_of", "waiting as a copy of", text),
];

/// `: the cold days from 90 days to 7 days`, or nothing if no setting differs.
fn differences(before: &Value, after: &Value) -> String {
    let differing = SETTINGS.iter().filter(|(key, ..)| before[key] != after[key]);
    let all: Vec<_> = differing
        .map(|(key, name, read)| format!("{name} from {} to {}", read(&before[key]), read(&after[key])))
        .collect();
    if all.is_empty() { String::new() } else { format!(": {}", all.join("; ")) }
}

fn rule(rule: &Value) -> String {
    format!(
        "`{}`, which keeps rows for {} where {}",
        text(&rule["name"]),
        days(&rule["keep_days"]),
        filter(&text(&rule["where"]))
    )
}

fn hold(hold: &Value) -> String {
    let reason = text(&hold["reason"]);
    match hold["where"].as_str() {
        Some(rows) => format!("hold {} on the rows where {} ({reason})", hold["id"], filter(rows)),
        None => format!("the hold ({reason})"),
    }
}

/// The end of a sentence about an erasure: whether it is done, and else why not.
fn erasure_result(result: &Value) -> String {
    let blockers: Vec<_> = result["blockers"].as_array().into_iter().flatten().map(text).collect();
    match (result["erased"] == true, &blockers[..]) {
        (true, _) => {
            format!("The rows are erased from every file, which freed {}", bytes(number(&result["bytes_freed"])))
        }
        (_, []) => "Nothing is erased yet".to_owned(),
        _ => format!("Nothing is erased yet: {}", blockers.join("; ")),
    }
}

/// What the record's actor did. It names neither the actor nor the target.
pub fn audit_sentence(record: &AuditRecord) -> String {
    let (before, after) = (&record.before, &record.after);
    let rows = |key: &str| count(number(&after[key]), "row");
    let by_column = || match after["time_column"].as_str() {
        None if after["age_by"].is_string() => ", to expire by when each row was written".to_owned(),
        name => name.map(|name| format!(", to expire by `{name}`")).unwrap_or_default(),
    };
    let sentence = match record.action.split_once('.').unwrap_or_default() {
        ("token", "created") => format!("Created the {} token `{}`", text(&after["role"]), text(&after["name"])),
        ("token", "revoked") => format!("Revoked the {} token `{}`", text(&before["role"]), text(&before["name"])),
        ("store", "set") if before.is_null() => {
            format!("Added the store `{}`, for {}", text(&after["name"]), text(&after["prefix"]))
        }
        ("store", "set") => format!("Changed the store `{}`, for {}", text(&after["name"]), text(&after["prefix"])),
        ("store", "removed") => {
            format!("Removed the store `{}`, for {}", text(&before["name"]), text(&before["prefix"]))
        }
        (_, "created") => format!("Created the {}environment", if after["system"] == true { "system " } else { "" }),
        (_, "deleted") => "Deleted the environment".to_owned(),
        (_, "lake_retention_set") => format!("Set the policy{}", differences(before, after)),
        (_, "lake_retention_cleared") => format!("Cleared the policy{}", differences(before, after)),
        (_, "updated" | "grace_set" | "cold_tier_set" | "cold_tier_cleared" | "subject_columns_set") => {
            format!("Changed the settings{}", differences(before, after))
        }
        (_, "root_followed") if before.is_null() => {
            format!("Followed the directory {}{}", text(&after["uri"]), by_column())
        }
        (_, "root_followed") => {
            format!("Changed what new tables in {} get{}", text(&after["uri"]), differences(before, after))
        }
        (_, "root_forgotten") => format!("Stopped following the directory {}", text(&before["uri"])),
        (_, "file_applied") => format!("Applied {}, whose SHA-256 is {}", text(&after["file"]), text(&after["sha256"])),
        (_, "registered") => format!("Registered the table {}{}", text(&after["uri"]), by_column()),
        (_, "unregistered") => format!("Unregistered the table {}", text(&before["uri"])),
        (_, "moved") => format!("Followed the table from {} to {}", text(&before["uri"]), text(&after["uri"])),
        (_, "removed") => format!("Removed the idle table {}", text(&after["uri"])),
        (_, "retired") => format!("Retired the dataset, whose table {} was dropped", text(&before["uri"])),
        (_, "time_forms_confirmed") => "Agreed that rows expire by every form of time that lake reads".to_owned(),
        (_, "rule_added") if before.is_null() => format!("Added the rule {}", rule(after)),
        (_, "rule_added") => format!("Replaced the rule {}, with {}", rule(before), rule(after)),
        (_, "rule_removed") => format!("Removed the rule {}", rule(before)),
        (_, "hold_added") => format!("Added {}", hold(after)),
        (_, "hold_released") => format!("Released {}", hold(before)),
        (_, "brake_released") => format!("Released the brake for run {}, with {} due", after["run"], rows("rows_due")),
        (_, "undone") => format!("Undid run {}, which put back {}", text(&after["run"]), rows("rows_restored")),
        (_, "repaired") => format!("Repaired the table, which lost {}", rows("rows_lost")),
        (_, "rolled_back") => format!(
            "Rolled the table back from version {} to {}, which returned {} and lost {}",
            after["from"],
            after["to"],
            rows("rows_returned"),
            rows("rows_lost")
        ),
        (_, "purged") => format!("Ran a purge, which expired {}. {}", rows("rows_expired"), erasure_result(after)),
        (_, "erased") => format!("Worked on an erasure in run {}. {}", after["run_id"], erasure_result(after)),
        (_, "forgotten") => format!("Deleted {} for erasure {}", rows("rows_deleted"), after["erasure"]),
        (_, "recalled") => format!("Recalled {} from the cold tier", bytes(number(&after["bytes_recalled"]))),
        (_, "adopted") => format!("Adopted the cold files of {}", text(&after["uri"])),
        (_, "requested") => {
            let reference = after["reference"].as_str().map(|text| format!(" ({text})")).unwrap_or_default();
            let values = count(number(&after["values"]), "value");
            format!(
                "Opened erasure {}{reference}, to forget {values} of `{}`",
                after["erasure"],
                text(&after["column"])
            )
        }
        (_, "completed") => format!("Completed erasure {}", after["erasure"]),
        (_, "waived") => {
            format!("Gave up erasure {} in {}: {}", after["erasure"], text(&after["datasets"]), text(&after["reason"]))
        }
        _ => format!("Recorded {}{}", record.action, differences(before, after)),
    };
    sentence + "."
}
