//! Checks a time column against a table's rows, and suggests one.

use chrono::TimeDelta;
use lake_catalog::TimeColumnSetting;
use lake_engine::{
    Capability, Column, ColumnKind, Error, Expiry, FactsOptions, Result, Table, TimeColumn, TimeUnit, Timestamp,
};

pub(crate) fn setting_of(column: &TimeColumn) -> TimeColumnSetting {
    TimeColumnSetting::new(&column.name, column.unit.map(|unit| unit.to_string()))
}

pub(crate) fn column_of(setting: &TimeColumnSetting) -> Result<TimeColumn, lake_catalog::Error> {
    let unit = setting.unit.as_deref().map(str::parse).transpose();
    Ok(TimeColumn::new(&setting.name, unit.map_err(|message| lake_catalog::Error::Invalid { message })?))
}

/// Whether a name says that its column holds the time at which a row was made.
pub(crate) fn names_a_creation(name: &str) -> bool {
    const WHOLE_NAMES: [&str; 9] =
        ["ts", "time", "timestamp", "datetime", "epoch", "at", "eventtime", "eventts", "eventtimestamp"];
    const VERBS: [&str; 9] =
        ["creat", "insert", "ingest", "logged", "written", "received", "recorded", "added", "sent"];
    let last = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let letters: String = last.chars().filter(char::is_ascii_alphabetic).collect();
    let without_unit = ["ms", "us", "ns", "s", "utc"].iter().filter_map(|unit| letters.strip_suffix(unit));
    without_unit.chain([&letters[..]]).any(|word| WHOLE_NAMES.contains(&word))
        || VERBS.iter().any(|verb| letters.starts_with(verb))
}

/// Whether a column plausibly says when each row was made: by its name, or since it ends when the table was last written.
pub(crate) async fn is_plausible(table: &mut dyn Table, column: &TimeColumn) -> Result<bool> {
    const OTHER_EVENTS: [&str; 9] = ["born", "birth", "dob", "releas", "publish", "expir", "due", "deadline", "until"];
    let name = column.name.to_lowercase();
    if names_a_creation(&name) || OTHER_EVENTS.iter().any(|word| name.contains(word)) {
        return Ok(names_a_creation(&name));
    }
    let mut options = FactsOptions::default();
    options.expiry = Some(Expiry::new(column.clone(), Timestamp::MIN_UTC));
    let facts = table.facts(&options).await?;
    let newest = facts.parts.iter().filter_map(|part| part.time).map(|time| time.max).max();
    let commits = facts.snapshots.iter().filter_map(|snapshot| snapshot.superseded_at).chain(facts.changed_at);
    Ok(newest.is_some_and(|newest| commits.into_iter().any(|at| (newest - at).abs() < TimeDelta::days(3))))
}

/// The columns most likely to hold a row's time, the likeliest first.
pub(crate) fn suggestions(columns: &[Column]) -> Vec<String> {
    let sounds_like_time = |name: &str| {
        let name = name.to_lowercase();
        ["time", "date", "epoch", "created"].iter().any(|word| name.contains(word))
            || name.split(['_', '.', ' ', '-']).any(|word| ["ts", "at", "day"].contains(&word))
    };
    let mut likely: Vec<_> = (columns.iter())
        .filter(|column| match column.kind {
            ColumnKind::Timestamp | ColumnKind::Date => true,
            ColumnKind::Text | ColumnKind::Number => sounds_like_time(&column.name),
            _ => false,
        })
        .collect();
    likely.sort_by_key(|column| (!names_a_creation(&column.name), column.kind));
    likely.into_iter().map(|column| column.name.clone()).collect()
}

#[derive(Clone, Copy)]
struct Readings {
    readable: u64,
    unreadable: u64,
    null: u64,
}

async fn read(table: &mut dyn Table, column: TimeColumn) -> Result<Readings> {
    let mut options = FactsOptions::default();
    options.expiry = Some(Expiry::new(column, Timestamp::MIN_UTC));
    let facts = table.facts(&options).await?;
    let unreadable = facts.total(|part| part.unreadable_times);
    let null = facts.total(|part| part.null_times);
    Ok(Readings { readable: facts.total(|part| part.rows) - null - unreadable, unreadable, null })
}

/// Refuses a column that is missing or of the wrong type, whose values are no times, or whose unit is wrong.
pub(crate) async fn check(table: &mut dyn Table, column: &TimeColumn) -> Result<()> {
    if column.is_written() {
        return table.lifecycle().map(drop).ok_or(Capability::Lifecycle.into());
    }
    let columns = table.columns().await?;
    let kind = column.position_in(&columns).map(|position| columns[position].kind);
    if matches!(kind, Ok(ColumnKind::Timestamp | ColumnKind::Date)) {
        return Ok(());
    }
    let is_number = columns.iter().any(|found| found.name == column.name && found.kind == ColumnKind::Number);
    let is_in_json = kind.is_err() && columns.iter().any(|found| column.name.starts_with(&format!("{}.", found.name)));
    let (readable, problem) = match read(table, column.clone()).await {
        Ok(Readings { readable: 0, unreadable: 0, null: 1.. }) if is_in_json => (0, "is in no row's JSON".to_owned()),
        Ok(Readings { readable, unreadable, .. }) if readable >= unreadable => return Ok(()),
        Ok(Readings { readable, .. }) => match column.unit {
            Some(unit) => (readable, format!("read in `{unit}` puts its rows in 1970 or in the far future")),
            None => (readable, "holds no ISO 8601 times, nor any in another form that lake reads".to_owned()),
        },
        Err(Error::BadTimeColumn { reason, .. }) if is_number => (0, reason),
        Err(error) => return Err(error),
    };

    let mut best = (readable, None);
    for &unit in TimeUnit::ALL {
        let mut in_unit = column.clone();
        in_unit.unit = Some(unit);
        if let Ok(other) = read(table, in_unit).await
            && other.readable > best.0
        {
            best = (other.readable, Some(unit));
        }
    }
    let reason = match best {
        (_, Some(unit)) => format!("{problem}: its values fit --time-unit {unit}"),
        (0, None) => problem,
        // Most rows have no readable time and will be kept, but no other reading does better.
        (_, None) => return Ok(()),
    };
    Err(Error::BadTimeColumn { name: column.name.clone(), reason, columns })
}
