use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{CatalogUrl, EnvName, RetentionWindow, Target};
use lake_engine::testing::{Fixture, Row, TIME_COLUMN};
use lake_engine::{Location, TimeColumn, Timestamp, wall_clock};
use lake_engine_lance::LanceFixture;
use lake_retention::{Consent, DiscoveryOptions, Retention, SetGrace, SetPolicy, Status, SweepOptions, SweepReport};
use serde::Serialize;

use crate::context::{CATALOG_FILE, Context, retention_at};
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::{Text, Ui};

const DAYS: i64 = 60;
const COLD_DAYS: i64 = 30;
/// Each table's name, and its rows per day.
const TABLES: [(&str, i64); 2] = [("events", 2_400), ("searches", 480)];

/// Build some real tables, set a policy, sweep them, and show the difference
///
/// The demo works in a directory of its own, and does not touch your catalog.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A directory to create for the demo [default: a new temporary one]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    home: PathBuf,
    before: Vec<Status>,
    sweeps: Vec<SweepReport>,
    after: Vec<Status>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let home = make_home(args.dir)?;
    let retention = retention_at(&CatalogUrl::sqlite(home.join(CATALOG_FILE)), context.local_engine.clone()).await?;
    let report = demonstrate(home, &retention, context, ui).await;
    retention.catalog().close().await;
    let report = report?;
    ui.show(&report, |out| show(out, &report, context));
    Failure::if_any_dataset_failed(report.sweeps.iter().map(|sweep| sweep.errors).sum())
}

fn make_home(wanted: Option<PathBuf>) -> Result<PathBuf> {
    let Some(home) = wanted else {
        return Ok(tempfile::Builder::new().prefix("lake-demo-").tempdir().map_err(Failure::failed)?.keep());
    };
    std::fs::create_dir(&home).and_then(|()| home.canonicalize()).map_err(|error| {
        Failure::usage(format!("cannot create {}: {error}", home.display()))
            .hint("name a new directory whose parent exists")
    })
}

/// Sweeps as of last night, lets the tables' writers add a day, and sweeps again.
async fn demonstrate(home: PathBuf, retention: &Retention, context: &Context, ui: &Ui) -> Result<Report> {
    let now = wall_clock();
    let last_night = now - TimeDelta::days(1);
    let root = Location::new(
        Path::new(context.local_engine.locate(&home.to_string_lossy()).await?.as_str())
            .join("tables")
            .to_string_lossy(),
    );
    let progress = ui.progress("Writing 60 days of rows");
    let mut tables = Vec::new();
    for (name, daily_rows) in TABLES {
        let table = LanceFixture.create(&root, name).await?;
        write(&table, daily_rows, 0..DAYS - 1, 1, now).await?;
        LanceFixture.index(&table).await?;
        write(&table, daily_rows, DAYS - 1..DAYS, 12, now).await?;
        tables.push((table, daily_rows));
    }
    drop(progress);

    let _progress = ui.progress("Sweeping");
    let environment: EnvName = "demo".parse()?;
    retention.create_environment(&environment, false).await?;
    retention.apply(&SetGrace(environment.clone(), Duration::ZERO), &Consent::Anything, wall_clock()).await?;
    let policy = SetPolicy::new(Target::Environment(environment.clone()), RetentionWindow::new(7, COLD_DAYS)?);
    retention.apply(&policy, &Consent::Anything, last_night).await?;
    let tier = retention.cold_tier(environment.clone(), home.join("cold").to_str()).await?;
    retention.apply(&tier, &Consent::Anything, last_night).await?;
    let mut options = DiscoveryOptions::default();
    options.time_column = Some(TimeColumn::new(TIME_COLUMN, None));
    let discovery = retention.discovery(environment, root.as_str(), options).await?;
    retention.apply(&discovery, &Consent::Anything, last_night).await?;

    let before = retention.status(None, last_night, None).await?;
    let mut sweeps = vec![retention.sweep(SweepOptions::new(last_night), |_, _| ()).await?];
    for (table, daily_rows) in &tables {
        write(table, *daily_rows, DAYS..DAYS + 1, 12, now).await?;
    }
    sweeps.push(retention.sweep(SweepOptions::new(now), |_, _| ()).await?);
    Ok(Report { home, before, sweeps, after: retention.status(None, now, None).await? })
}

/// Appends the rows of `days`. Day number [`DAYS`] is the last, and ends at `now`.
async fn write(
    table: &Location,
    daily_rows: i64,
    days: Range<i64>,
    appends_per_day: i64,
    now: Timestamp,
) -> Result<()> {
    let start = now - TimeDelta::days(DAYS + 1);
    let row = |id| Row { id, time: Some(start + TimeDelta::seconds((2 * id + 1) * 43_200 / daily_rows)) };
    let rows: Vec<_> = (days.start * daily_rows..days.end * daily_rows).map(row).collect();
    for append in rows.chunks((daily_rows / appends_per_day) as usize) {
        LanceFixture.append(table, append).await?;
    }
    Ok(())
}

fn show(out: &mut Text, report: &Report, context: &Context) {
    out.line(format!(
        "Wrote {} Lance tables with {DAYS} days of rows, and set them to keep {COLD_DAYS} days, 7 of them hot.",
        TABLES.len()
    ));
    let kept = format::count(context.maintenance_policy.retained_versions(), "version");
    let captions = [
        format!("Last night's sweep deleted and moved old rows. Their hot files stayed, since {kept} are kept."),
        "Today the writers added a day of rows, and tonight's sweep could remove those old versions.".to_owned(),
    ];
    for (caption, sweep) in captions.iter().zip(&report.sweeps) {
        out.blank_line();
        out.line(caption);
        out.blank_line();
        super::sweep::show(out, sweep);
    }

    let row = |(before, after): (&Status, &Status)| {
        let (old, new) = before.table.as_ref().zip(after.table.as_ref())?;
        let counts = |old, new| format!("{} -> {}", format::number(old), format::number(new));
        let sizes = |old, new| format!("{} -> {}", format::bytes(old), format::bytes(new));
        Some([
            before.dataset.id.to_string(),
            counts(old.rows, new.rows),
            sizes(old.hot_bytes, new.hot_bytes),
            sizes(old.cold_bytes, new.cold_bytes),
            counts(old.fragments, new.fragments),
            counts(old.versions, new.versions),
            counts(old.unindexed_rows, new.unindexed_rows),
        ])
    };
    out.blank_line();
    let header = ["BEFORE -> AFTER", ">ROWS", ">HOT", ">COLD", ">FRAGMENTS", ">VERSIONS", ">UNINDEXED"];
    out.table(header, report.before.iter().zip(&report.after).filter_map(row));
    out.blank_line();
    out.line("The demo has no grace period. By default, an old version is kept for 7 days after it is superseded.");
    out.blank_line();
    out.line("Try next (in a checkout, type `cargo run --` instead of `lake`):");
    out.line(format!("  export LAKE_HOME='{}'", report.home.display().to_string().replace('\'', r"'\''")));
    for command in ["status", "explain demo/events", "retention set demo --keep 14d", "sweep --dry-run"] {
        out.line(format!("  lake {command}"));
    }
    out.blank_line();
    out.line("To open the page on this data, with the same LAKE_HOME:");
    out.line("  lake token create me --role admin");
    out.line("  lake serve");
    out.line(format!("Then sign in at http://{} with that token.", super::serve::DEFAULT_ADDRESS));
}
