//! Maintains each table of a directory once.

use std::sync::Arc;

use futures::{StreamExt, stream};
use lake_engine::{Discovered, MaintainOptions, MaintainReport, TableEngine};
use serde::Serialize;

use crate::datasets::clones::protect_sources;
use crate::isolate::{TIMEOUT, isolated};
use crate::notices::Notice;
use crate::retention::READS_AT_ONCE;
use crate::sweep::options::SweepOptions;
use crate::sweep::report::WorkReport;

/// What was done to one table, or would be.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableReport {
    /// Its name in the directory.
    pub table: String,
    /// Where it is.
    pub uri: String,
    /// The work.
    #[serde(flatten)]
    pub work: WorkReport,
    /// What its operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
    /// Why it failed.
    pub error: Option<String>,
}

impl TableReport {
    /// A report with no work yet.
    pub fn new(table: &str, uri: &str) -> Self {
        Self { table: table.to_owned(), uri: uri.to_owned(), ..Self::default() }
    }

    /// Adds what an engine has done.
    pub fn add(&mut self, done: MaintainReport) {
        self.work += done.work.into();
        self.notices.extend(done.notices.into_iter().map(Notice::from));
    }
}

/// Records each shallow clone among `tables` in its source. That must come before the cleanup of any of them.
///
/// Returns each table's notices. A table that cannot be read has none, since its own turn reports that.
pub(super) async fn protect_clones(engine: &Arc<dyn TableEngine>, tables: &[Discovered]) -> Vec<Vec<Notice>> {
    let protect = |table: &Discovered| {
        let (engine, location) = (engine.clone(), table.location.clone());
        let work = async move { Ok(protect_sources(engine.open(&location, None).await?.as_mut()).await?) };
        async { isolated(TIMEOUT, work).await.unwrap_or_default() }
    };
    stream::iter(tables.iter().map(protect).collect::<Vec<_>>()).buffered(READS_AT_ONCE).collect().await
}

/// Maintains the tables, a few at a time. One's failure does not stop the others. `progress` is called with the number
/// that are finished.
pub async fn maintain_tables(
    engine: &Arc<dyn TableEngine>,
    tables: &[Discovered],
    options: &MaintainOptions,
    progress: impl Fn(usize),
) -> Vec<TableReport> {
    let SweepOptions { jobs, timeout, .. } = SweepOptions::new(Default::default());
    let mut reports: Vec<_> =
        tables.iter().map(|table| TableReport::new(&table.name, table.location.as_str())).collect();
    if !options.dry_run {
        for (report, notices) in reports.iter_mut().zip(protect_clones(engine, tables).await) {
            report.notices.extend(notices);
        }
    }
    let maintain = |(position, table): (usize, &Discovered)| {
        let (engine, location, options) = (engine.clone(), table.location.clone(), options.clone());
        async move { (position, isolated(timeout, async move { Ok(engine.maintain(&location, &options).await?) }).await) }
    };
    let mut results = stream::iter(tables.iter().enumerate()).map(maintain).buffer_unordered(jobs.get()).enumerate();
    while let Some((finished_before, (position, result))) = results.next().await {
        match result {
            Ok(done) => reports[position].add(done),
            Err(error) => reports[position].error = Some(error),
        }
        progress(finished_before + 1);
    }
    reports
}
