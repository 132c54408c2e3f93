//! What `maintain` prints for a table or a directory.

use lake_engine::Location;
use lake_retention::maintenance::TableReport;
use lake_retention::{Notice, WorkReport};
use serde::Serialize;

use crate::format;
use crate::ui::Text;

#[derive(Serialize)]
pub(super) struct Report {
    uri: String,
    dry_run: bool,
    /// The sum over all tables.
    #[serde(flatten)]
    work: WorkReport,
    /// Those of all tables. In a directory, each starts with its table's name.
    #[serde(flatten, serialize_with = "lake_retention::as_warnings")]
    pub(super) notices: Vec<Notice>,
    pub(super) errors: u64,
    tables: Vec<TableReport>,
}

impl Report {
    pub(super) fn new(location: &Location, dry_run: bool, tables: Vec<TableReport>) -> Self {
        let (uri, mut work, mut notices) = (location.to_string(), WorkReport::default(), Vec::new());
        for table in &tables {
            work += table.work;
            for mut notice in table.notices.iter().cloned() {
                if table.uri != uri {
                    notice.message = format!("{}: {notice}", table.table);
                }
                notices.push(notice);
            }
        }
        let errors = tables.iter().filter(|table| table.error.is_some()).count() as u64;
        Self { uri, dry_run, work, notices, errors, tables }
    }

    pub(super) fn show(&self, out: &mut Text) {
        let Self { uri, work, .. } = self;
        out.line(match (work.is_idle(), self.dry_run) {
            (true, _) => format!("{uri} was left as it is."),
            (false, true) => format!("Dry run: {uri} is unchanged. Maintaining it would do this:"),
            (false, false) => format!("Maintained {uri}."),
        });
        let is_directory = self.tables.iter().any(|table| table.uri != *uri);
        let tables = is_directory.then(|| ("Tables", format::number(self.tables.len() as u64)));
        let indexed = (work.rows_indexed > 0).then(|| ("Rows indexed", format::number(work.rows_indexed)));
        out.fields(tables.into_iter().chain(indexed).chain([
            ("Fragments compacted", format::number(work.fragments_compacted)),
            ("Bytes written", format::bytes(work.bytes_written)),
            ("Versions removed", format::number(work.versions_removed)),
            ("Versions kept by grace", format::number(work.versions_kept_by_grace)),
            ("Bytes freed", format::bytes(work.bytes_freed)),
        ]));
        if work.records_removed > 0 {
            out.line(format!("Deleted {} of removed versions.", format::count(work.records_removed, "record")));
        }
        let own = self
            .tables
            .iter()
            .flat_map(|table| table.notices.iter().map(|notice| (table.table.clone(), notice.to_string())));
        let (count, of_tables) = (own.clone().count(), format::notes_once(own));
        let others = self.notices.iter().skip(if is_directory { count } else { 0 }).map(ToString::to_string);
        of_tables.into_iter().filter(|_| is_directory).chain(others).for_each(|note| out.line(format!("Note: {note}")));
        for (table, error) in self.tables.iter().filter_map(|table| Some((&table.table, table.error.as_ref()?))) {
            out.line(format!("{table} failed: {error}"));
        }
    }
}
