//! What `estimate` prints: the figures, and the next step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lake_engine::Location;
use lake_retention::{Estimate, Notice, TableEstimate};
use serde::Serialize;
use serde_json::json;

use crate::format;
use crate::ui::Text;

/// How many of the largest tables are listed. `--json` has all.
const LISTED: usize = 20;

#[derive(Serialize)]
pub(super) struct Report {
    uri: String,
    #[serde(flatten)]
    estimate: Estimate,
    /// The commands to type next.
    next: Vec<String>,
    /// The policy file that would do what was estimated. None if no row would expire.
    policy_file: Option<String>,
    /// Those that are about no table of the estimate.
    #[serde(flatten, serialize_with = "lake_retention::as_warnings")]
    pub(super) notices: Vec<Notice>,
}

/// The directory gets the commonest column, and each table that has another gets an entry of its own.
fn policy_file(location: &Location, estimate: &Estimate) -> Option<String> {
    let timed = || estimate.tables.iter().filter(|table| table.expires_rows());
    let choice = |table: &TableEstimate| (table.time_column.clone(), table.time_unit.clone());
    let entry = |path: &str, (column, unit): (Option<String>, Option<String>)| {
        let unit = unit.map(|unit| format!("time_unit = \"{unit}\"\n")).unwrap_or_default();
        let age = column.map_or("age_by = \"written\"".to_owned(), |column| format!("time_column = {}", json!(column)));
        format!("\n[[env.prod.tables]]\npath = {}\n{age}\n{unit}", json!(path))
    };
    let mut counts = BTreeMap::new();
    timed().for_each(|table| *counts.entry(choice(table)).or_insert(0) += 1);
    let (commonest, _) =
        counts.into_iter().max_by_key(|((column, unit), count)| (column.is_some(), unit.is_none(), *count))?;
    let others: String =
        timed().filter(|table| choice(table) != commonest).map(|table| entry(&table.uri, choice(table))).collect();
    Some(format!("[env.prod]\nkeep = \"{}d\"\n{}{others}", estimate.keep_days?, entry(location.as_str(), commonest)))
}

impl Report {
    /// `typed` is the path as it was given.
    pub(super) fn new(typed: &str, location: &Location, estimate: Estimate) -> Self {
        let (path, policy_file) = (shlex::try_quote(typed).unwrap_or_default(), policy_file(location, &estimate));
        let could_expire = estimate.keep_days.is_none();
        let mut next = match policy_file {
            Some(_) => vec!["lake apply lake.toml".to_owned(), "lake sweep".to_owned()],
            None => vec![format!("lake maintain {path} --watch")],
        };
        next.extend(could_expire.then(|| format!("lake estimate {path} --keep 30d")));
        Self { uri: location.to_string(), estimate, next, policy_file, notices: Vec::new() }
    }

    pub(super) fn show(&self, out: &mut Text) {
        self.notices.iter().for_each(|notice| out.line(format!("Note: {notice}")));
        let (estimate, usage) = (&self.estimate, &self.estimate.usage);
        let (tables, rows) = (format::count(estimate.tables.len() as u64, "table"), format::count(usage.rows, "row"));
        out.line(format!("{} has {tables} with {rows} in {}.", self.uri, format::bytes(usage.bytes_now)));
        out.blank_line();
        let kinds = [
            ("Live rows", usage.live_bytes),
            ("Deleted rows", usage.deleted_bytes),
            ("Old versions", usage.old_version_bytes),
            ("Manifests", usage.manifest_bytes),
            ("Indices", usage.index_bytes),
            ("Orphans", usage.orphan_bytes),
        ];
        let share = |bytes: u64| format!("{:.0}%", 100.0 * bytes as f64 / usage.bytes_now.max(1) as f64);
        out.table(
            ["WHERE", ">BYTES", ">SHARE"],
            kinds.map(|(kind, bytes)| [kind.to_owned(), format::bytes(bytes), share(bytes)]),
        );
        out.blank_line();
        self.show_tables(out);
        out.blank_line();
        out.line(match estimate.keep_days {
            Some(days) => format!(
                "Keeping {} expires {}.",
                format::count(days.into(), "day"),
                format::count(usage.rows_due, "row")
            ),
            None => "Maintenance alone deletes no row.".to_owned(),
        });
        let (first, grace) = (format::bytes(usage.bytes_after_first_sweep), format::grace(estimate.grace_seconds));
        out.fields([
            ("Now", format::bytes(usage.bytes_now)),
            ("After the first sweep", format!("{first}, while the grace period ({grace}) keeps old versions")),
            (
                "After the grace period",
                format!("{} ({} of now)", format::bytes(usage.bytes_after), share(usage.bytes_after)),
            ),
        ]);
        if usage.bytes_at_least < usage.bytes_after / 10 * 9 {
            let least = format::bytes(usage.bytes_at_least);
            out.line(format!(
                "The newest versions always stay. Once later writes replace them, this falls to {least}."
            ));
            out.line("To free that without waiting, keep fewer: run lake with LAKE_LANCE_RETAIN_VERSIONS=1.");
        }
        out.blank_line();
        if let Some(file) = &self.policy_file {
            out.line("To get there, save this as lake.toml:");
            out.blank_line();
            file.lines().for_each(|line| out.line(format!("  {line}").trim_end()));
            out.blank_line();
        }
        out.line("Next:");
        self.next.iter().for_each(|command| out.line(format!("  {command}")));
    }

    fn show_tables(&self, out: &mut Text) {
        let mut tables: Vec<_> = self.estimate.tables.iter().filter(|table| table.error.is_none()).collect();
        tables.sort_by_key(|table| Reverse(table.usage.bytes_now));
        let unlisted = tables.split_off(tables.len().min(LISTED)).len() as u64;
        let row = |table: &&TableEstimate| {
            let usage = &table.usage;
            let [rows, due, fragments, versions] =
                [usage.rows, usage.rows_due, usage.fragments, usage.versions].map(format::number);
            let written = table.age_by.map(|_| "none; ages by written".to_owned());
            let column = table.time_column.clone().or(written).unwrap_or_else(|| table.time_columns.join(", "));
            [
                table.table.clone(),
                rows,
                due,
                fragments,
                versions,
                format::bytes(usage.bytes_now),
                format::bytes(usage.bytes_after),
                column,
            ]
        };
        out.table(
            ["TABLE", ">ROWS", ">DUE", ">FRAGMENTS", ">VERSIONS", ">NOW", ">AFTER", "TIME COLUMN"],
            tables.iter().map(row),
        );
        if unlisted > 0 {
            out.line(format!("and {}; --json has them all", format::count(unlisted, "smaller table")));
        }
        out.blank_line();
        for table in tables {
            table.notices.iter().for_each(|warning| out.line(format!("{}: {warning}", table.table)));
        }
        for (table, error) in
            self.estimate.tables.iter().filter_map(|table| Some((&table.table, table.error.as_ref()?)))
        {
            out.line(format!("{table} could not be read: {error}"));
        }
    }
}
