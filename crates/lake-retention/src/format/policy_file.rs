//! Settings in the words of a policy file, and changes to them.

use lake_catalog::{Limit, Root, TableEntry, TableSettings, TimeColumnSetting};
use toml::Value;

use super::{count, filter, grace, list, time_column};
use crate::SettingChange;

/// A size that reads back as the same number of bytes.
pub fn exact_bytes(bytes: u64) -> String {
    let units = [
        (10_u64.pow(12), "TB"),
        (10_u64.pow(9), "GB"),
        (1 << 30, "GiB"),
        (1_000_000, "MB"),
        (1 << 20, "MiB"),
        (1000, "kB"),
        (1, "B"),
    ];
    // A size with a unit is read as a float.
    let unit = units
        .into_iter()
        .find(|(unit, _)| bytes.is_multiple_of(*unit) && bytes < if *unit == 1 { 100_000 } else { 1 << 53 });
    unit.map_or_else(|| bytes.to_string(), |(unit, name)| format!("{}{name}", bytes / unit))
}

pub(crate) fn toml_key(name: &str) -> String {
    let is_bare = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    // A key in quotes has the escapes of JSON.
    if is_bare { name.to_owned() } else { serde_json::json!(name).to_string() }
}

/// All but the rules, which have tables of their own.
pub(crate) fn file_settings(settings: &TableSettings) -> Vec<(&'static str, Value)> {
    let days = |days: u32| format!("{days}d");
    let names = |names: &Vec<String>| if let [only] = &names[..] { only.clone().into() } else { names.clone().into() };
    let or_off = |text: Option<String>| text.unwrap_or_else(|| "off".to_owned()).into();
    let policy = settings.policy;
    let is_by_written = settings.time_columns.as_ref().is_some_and(|names| names[..] == [TimeColumnSetting::WRITTEN]);
    let pairs = [
        ("time_column", settings.time_columns.as_ref().filter(|_| !is_by_written).map(names)),
        ("age_by", is_by_written.then(|| "written".into())),
        ("time_unit", settings.time_unit.clone().map(Value::from)),
        ("expires_column", settings.expires_columns.as_ref().map(names)),
        ("expires_unit", settings.expires_unit.clone().map(Value::from)),
        ("keep", policy.cold_days.map(days).map(Value::from)),
        ("hot", policy.hot_days.map(days).map(Value::from)),
        ("grace", settings.grace_seconds.map(grace).map(Value::from)),
        ("erase_within", policy.erase_after_days.map(|limit| or_off(limit.value().map(days)))),
        ("max_bytes", policy.max_bytes.map(Limit::value).map(|cap| or_off(cap.map(exact_bytes)))),
        ("drop_when_idle", policy.idle_days.map(|limit| or_off(limit.value().map(days)))),
        ("refresh_indices", settings.refresh_indices.map(Value::from)),
        ("options", (!settings.options.is_empty()).then(|| settings.options.clone().into())),
        ("ignore", settings.ignore.map(Value::from)),
    ];
    pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub(crate) fn file_entry(entry: &TableEntry) -> Vec<(&'static str, Value)> {
    let own = [
        ("match", entry.glob.clone().map(Value::from)),
        ("name", entry.name.clone().map(Value::from)),
        ("separate", entry.separate.then_some(true.into())),
    ];
    own.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(file_settings(&entry.settings)).collect()
}

/// What a followed directory gives its new tables. Each entry of a policy file has a line.
pub(crate) fn root(root: &Root) -> String {
    let describe = |entry: &TableEntry| {
        let within = (!entry.within.is_empty()).then(|| format!("in {}", entry.within));
        let pairs = file_entry(entry).into_iter().map(|(key, value)| format!("{key} = {value}"));
        let rules =
            entry.settings.rules.iter().map(|(name, (filter, days))| format!("rule {name} = {days}d where {filter}"));
        within.into_iter().chain(pairs).chain(rules).collect::<Vec<_>>().join(", ").replace(['\r', '\n'], " ")
    };
    let plain = root.entries.is_empty().then(|| match &root.time_column {
        Some(column) if column.is_written() => "age by written".to_owned(),
        column => format!("time column {}", time_column(column.as_ref())),
    });
    let exclude = (!root.exclude.is_empty()).then(|| format!("leaving out {}", root.exclude.join(" and ")));
    plain.into_iter().chain(root.entries.iter().map(describe)).chain(exclude).collect::<Vec<_>>().join("\n")
}

/// A setting's value on one line, or on one for each entry of a followed directory.
pub fn value_lines(change: &SettingChange, value: &str) -> Vec<String> {
    if change.setting.starts_with("rule ") { vec![filter(value)] } else { value.lines().map(str::to_owned).collect() }
}

/// `keep: 30d -> 14d`
pub fn change(change: &SettingChange) -> String {
    if change.setting == "environment" && change.before.is_none() {
        return if change.after.as_deref() == Some("system") {
            "a new system environment"
        } else {
            "a new environment"
        }
        .to_owned();
    }
    let text = |value: &Option<String>| {
        value.as_ref().map_or("none".to_owned(), |value| value_lines(change, value).join("; "))
    };
    let values = [("joined", &change.values_added), ("left", &change.values_removed)]
        .into_iter()
        .filter(|(_, values)| !values.is_empty());
    let values: String = values
        .map(|(verb, values)| format!("; {} {verb} the list: {}", count(values.len() as u64, "value"), list(values)))
        .collect();
    format!("{}: {} -> {}{values}", change.setting, text(&change.before), text(&change.after))
}

/// The end of a sentence that says that some settings have changed.
pub(crate) fn since(changes: &[SettingChange]) -> String {
    let changes: Vec<_> = changes.iter().map(change).collect();
    if changes.is_empty() { String::new() } else { format!(" ({})", changes.join("; ")) }
}
