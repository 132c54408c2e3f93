//! Says where a table's bytes are, and what sweeps would leave of them. It needs no catalog, and writes nothing.

use std::collections::HashSet;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use lake_catalog::{DEFAULT_GRACE, RetentionWindow};
use lake_engine::{Discovered, Facts, Fate, Table, TableEngine, TimeColumn, TimeUnit, Timestamp};
use serde::Serialize;

use crate::Result;
use crate::assess::{Assessment, Options, assess};
use crate::datasets::entries::Choice;
use crate::datasets::time_column::{self, column_of};
use crate::isolate::{TIMEOUT, isolated};
use crate::notices::Notice;
use crate::plan::cap::live_bytes;
use crate::plan::table_policy::TablePolicy;
use crate::plan::{Plan, plan};
use crate::retention::READS_AT_ONCE;

/// The policy to estimate for. With neither days nor a column, no row expires.
#[derive(Clone, Debug, Default)]
pub struct EstimateOptions {
    /// With only a column, rows live for the default number of days.
    pub keep_days: Option<u32>,
    /// With only days, each table gets its likeliest column.
    pub time_column: Option<TimeColumn>,
    /// By default, that of an environment.
    pub grace: Option<Duration>,
}

/// Where some tables' bytes are, and what would be left.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    /// Live rows.
    pub rows: u64,
    /// Those that a sweep would expire.
    pub rows_due: u64,
    /// The current versions' fragments.
    pub fragments: u64,
    /// Versions.
    pub versions: u64,
    /// The bytes of all files. The next six add up to it.
    pub bytes_now: u64,
    /// In live rows.
    pub live_bytes: u64,
    /// In the deleted rows of the current version.
    pub deleted_bytes: u64,
    /// In the data that only old versions have, and in the small files that record commits and deletions.
    pub old_version_bytes: u64,
    /// In the manifests of all versions.
    pub manifest_bytes: u64,
    /// In the indices of all versions.
    pub index_bytes: u64,
    /// In files that no version names.
    pub orphan_bytes: u64,
    /// After the first sweep, while the grace period keeps what it has replaced.
    pub bytes_after_first_sweep: u64,
    /// Once the grace period is over, if nothing more is written. The newest versions stay even then.
    pub bytes_after: u64,
    /// Once later writes have pushed out those versions too, not counting what those writes add.
    pub bytes_at_least: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.rows_due += other.rows_due;
        self.fragments += other.fragments;
        self.versions += other.versions;
        self.bytes_now += other.bytes_now;
        self.live_bytes += other.live_bytes;
        self.deleted_bytes += other.deleted_bytes;
        self.old_version_bytes += other.old_version_bytes;
        self.manifest_bytes += other.manifest_bytes;
        self.index_bytes += other.index_bytes;
        self.orphan_bytes += other.orphan_bytes;
        self.bytes_after_first_sweep += other.bytes_after_first_sweep;
        self.bytes_after += other.bytes_after;
        self.bytes_at_least += other.bytes_at_least;
    }
}

/// One table's estimate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableEstimate {
    /// Its name in the directory.
    pub table: String,
    /// Where it is.
    pub uri: String,
    /// Its figures.
    #[serde(flatten)]
    pub usage: Usage,
    /// The columns most likely to hold its rows' times, the likeliest first.
    pub time_columns: Vec<String>,
    /// The column that `rows_due` was counted by.
    pub time_column: Option<String>,
    /// `written`, if they were counted by the commit that last wrote each row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_by: Option<&'static str>,
    /// Its unit, if it has epochs.
    pub time_unit: Option<String>,
    /// What its operator should know.
    #[serde(flatten, serialize_with = "crate::notices::as_warnings")]
    pub notices: Vec<Notice>,
    /// Why it could not be read.
    pub error: Option<String>,
}

impl TableEstimate {
    /// Whether `rows_due` was counted by anything.
    pub fn expires_rows(&self) -> bool {
        self.time_column.is_some() || self.age_by.is_some()
    }
}

/// The estimate of a table, or of a directory of them.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// How long rows would live. None if no row would expire.
    pub keep_days: Option<u32>,
    /// The grace period.
    pub grace_seconds: u64,
    /// The sums over the tables that could be read.
    #[serde(flatten)]
    pub usage: Usage,
    /// How many could not.
    pub errors: u64,
    /// Each table.
    pub tables: Vec<TableEstimate>,
}

/// Estimates for a sweep at `now`. One table's failure does not stop the others.
pub async fn estimate(
    engine: &Arc<dyn TableEngine>,
    tables: Vec<Discovered>,
    options: &EstimateOptions,
    now: Timestamp,
) -> Estimate {
    let default_days = options.time_column.as_ref().map(|_| RetentionWindow::default().cold_days());
    let options = EstimateOptions { keep_days: options.keep_days.or(default_days), ..options.clone() };
    let read = |found: Discovered| {
        let (engine, options, location) = (engine.clone(), options.clone(), found.location.clone());
        let work = async move { of_table(engine.open(&location, None).await?.as_mut(), &options, now).await };
        async move {
            let estimate = isolated(TIMEOUT, work).await;
            let estimate =
                estimate.unwrap_or_else(|error| TableEstimate { error: Some(error), ..TableEstimate::default() });
            TableEstimate { table: found.name, uri: found.location.to_string(), ..estimate }
        }
    };
    let tables: Vec<_> = stream::iter(tables).map(read).buffered(READS_AT_ONCE).collect().await;
    let mut usage = Usage::default();
    tables.iter().for_each(|table| usage += table.usage);
    let errors = tables.iter().filter(|table| table.error.is_some()).count() as u64;
    let grace_seconds = options.grace.unwrap_or(DEFAULT_GRACE).as_secs();
    Estimate { keep_days: options.keep_days, grace_seconds, usage, errors, tables }
}

/// The first of `names` that plausibly holds its rows' times, in whatever unit suits it.
async fn likeliest(table: &mut dyn Table, names: &[String]) -> Option<TimeColumn> {
    for name in names {
        for unit in [None].into_iter().chain(TimeUnit::ALL.iter().copied().map(Some)) {
            let column = TimeColumn::new(name, unit);
            if time_column::check(table, &column).await.is_ok() {
                if time_column::is_plausible(table, &column).await.is_ok_and(|is_plausible| is_plausible) {
                    return Some(column);
                }
                break;
            }
        }
    }
    None
}

async fn of_table(table: &mut dyn Table, options: &EstimateOptions, now: Timestamp) -> Result<TableEstimate> {
    let columns = table.columns().await?;
    let (time_columns, mut notices) = (time_column::suggestions(&columns), Vec::new());
    let column = match (&options.time_column, options.keep_days) {
        (Some(given), _) => {
            let (names, unit) = (std::slice::from_ref(&given.name), given.unit.map(|unit| unit.to_string()));
            let chosen = Choice { names, unit: unit.as_ref() }.make(table, &columns).await?;
            notices.extend(chosen.as_ref().err().map(|flag| Notice::no_time_column(flag)));
            chosen.unwrap_or_default().as_ref().map(column_of).transpose()?
        }
        (None, Some(_)) => {
            let found = likeliest(table, &time_columns).await;
            let by_commit = table.lifecycle().map(|_| TimeColumn::written());
            let reason = match by_commit {
                Some(_) => "no column seems to hold its rows' times, so each counts from the commit that wrote it",
                None => "no column seems to hold its rows' times",
            };
            notices.extend(found.is_none().then(|| Notice::no_time_column(reason)));
            found.or(by_commit)
        }
        (None, None) => None,
    };
    let days = options.keep_days.unwrap_or(RetentionWindow::default().cold_days());
    let policy = TablePolicy::new(now, column.clone(), TimeDelta::days(days.into()));
    let in_detail = Options { usage: true, overhead: true, ..Options::default() };
    let Assessment { facts, policy, .. } = assess(table, None, policy, in_detail).await?;
    notices.extend(facts.notices.iter().cloned().map(Notice::from));
    notices.extend(facts.is_held().then(lake_engine::internal::notices::held_and_left_alone).map(Notice::from));
    Ok(TableEstimate {
        usage: usage(&facts, policy, options.grace.unwrap_or(DEFAULT_GRACE)),
        time_columns,
        time_unit: column.as_ref().and_then(|column| column.unit).map(|unit| unit.to_string()),
        age_by: column.as_ref().filter(|column| column.is_written()).map(|_| "written"),
        time_column: column.filter(|column| !column.is_written()).map(|column| column.name),
        notices,
        ..TableEstimate::default()
    })
}

fn usage(facts: &Facts, policy: TablePolicy, grace: Duration) -> Usage {
    // A full disk only spreads the work over more sweeps.
    let facts = &mut facts.clone();
    facts.room = None;
    let (settled, first) =
        (plan(facts, &policy, policy.now), plan(facts, &TablePolicy { grace, ..policy.clone() }, policy.now));
    let (live_bytes, data_bytes) = (live_bytes(facts), facts.total(|part| part.bytes));
    let index_bytes = facts.snapshots.iter().map(|snapshot| snapshot.index_bytes).sum();
    let accounted = data_bytes + facts.manifest_bytes + index_bytes + facts.leftover_bytes;
    let orphans_left = facts.leftover_bytes - facts.leftover_bytes_due;
    let left = |plan: &Plan, is_kept: fn(&Fate) -> bool| bytes_left(facts, plan, is_kept);
    let is_held = policy.is_held(facts);
    Usage {
        rows: facts.total(|part| part.rows),
        rows_due: settled.forecast.rows_expired,
        fragments: facts.parts.len() as u64,
        versions: facts.snapshots.len() as u64,
        bytes_now: facts.stored_bytes,
        live_bytes,
        deleted_bytes: data_bytes - live_bytes,
        old_version_bytes: facts.stored_bytes.saturating_sub(accounted),
        manifest_bytes: facts.manifest_bytes,
        index_bytes,
        orphan_bytes: facts.leftover_bytes,
        bytes_after_first_sweep: left(&first, |fate| *fate != Fate::Removed)
            + if is_held { facts.leftover_bytes } else { orphans_left },
        bytes_after: left(&settled, |fate| *fate != Fate::Removed) + if is_held { facts.leftover_bytes } else { 0 },
        bytes_at_least: left(&settled, |fate| !matches!(fate, Fate::Removed | Fate::Recent(_))),
    }
}

/// The bytes of the table without its orphans, after the plan and a cleanup that leaves the snapshots which are kept.
fn bytes_left(facts: &Facts, plan: &Plan, is_kept: fn(&Fate) -> bool) -> u64 {
    let Some((current, old)) = facts.snapshots.split_last() else { return 0 };
    let (old_fates, new_fates) = plan.fates.split_at(old.len());
    let freed: u64 = old.iter().zip(old_fates).filter(|(_, (_, fate))| !is_kept(fate)).map(|(old, _)| old.bytes).sum();
    let others = facts.stored_bytes.saturating_sub(facts.leftover_bytes + freed + current.bytes);
    let kept = new_fates.iter().filter(|(_, fate)| is_kept(fate)).count() as u64;
    if new_fates.len() == 1 {
        return others + current.bytes;
    }

    let groups = || plan.compact.iter().flat_map(|batch| &batch.groups);
    let merged: HashSet<_> = groups().flat_map(|group| &group.parts).collect();
    let absorbed: HashSet<_> = groups().flat_map(|group| group.parts.iter().skip(1)).collect();
    let expires = |part: &lake_engine::Part| if plan.expire.is_some() { part.due_rows } else { 0 };
    let stays = |part: &lake_engine::Part| expires(part) == 0 || expires(part) < part.rows;
    let written = facts.total(|part| {
        let mut values = part.clone();
        values.bytes -= if absorbed.contains(&part.id) { part.overhead_bytes } else { 0 };
        if merged.contains(&part.id) { values.bytes_of(part.rows - expires(part)) } else { 0 }
    });
    let untouched = facts.total(|part| if stays(part) && !merged.contains(&part.id) { part.bytes } else { 0 });

    // A manifest grows with its fragments, and an index with its rows.
    let (parts, parts_left) = (facts.parts.len() as u64, facts.total(|part| stays(part).into()));
    let manifest = |count: u64| current.manifest_bytes * (count + 2) / (parts + 2);
    let last_manifest = manifest(parts_left - absorbed.len() as u64);
    let indexed = facts.total(|part| part.rows + part.deleted_rows - part.unindexed_rows).max(1);
    let index_of = |rows: u64| (u128::from(current.index_bytes) * u128::from(rows) / u128::from(indexed)) as u64;
    let remaps = facts.parts.iter().any(|part| part.extra_snapshots > 0 && merged.contains(&part.id));
    let rows_left = facts.total(|part| part.rows - expires(part));
    let remapped =
        if remaps { index_of(rows_left - facts.total(|part| part.unindexed_rows).min(rows_left)) } else { 0 };
    let refreshed = if plan.forecast.rows_indexed > 0 { index_of(rows_left) } else { 0 };

    if kept == 1 {
        let index = [refreshed, remapped, current.index_bytes].into_iter().find(|bytes| *bytes > 0).unwrap_or_default();
        return others + untouched + written + index + last_manifest;
    }
    let (expiry, compactions) = (u64::from(plan.expire.is_some()), plan.compact.len() as u64);
    let reservations = plan.compact.iter().map(|batch| batch.snapshots).sum::<u64>() - compactions;
    // A compaction's record lists the fragments that it replaced, in its manifest and in a file of its own.
    let records = 2 * manifest(merged.len() as u64) * u64::from(compactions > 0);
    let before_merges = (expiry + reservations) * manifest(parts_left);
    let after_merges = (new_fates.len() as u64 - 1 - expiry - reservations) * last_manifest;
    others + current.bytes + written + remapped + refreshed + records + before_merges + after_merges
}
