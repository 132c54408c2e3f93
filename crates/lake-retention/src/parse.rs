//! Parses the durations, sizes and times that people type: in flags, variables, forms and policy files.

use std::time::Duration;

use bytesize::ByteSize;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use lake_engine::{TimeColumn, Timestamp};

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text).ok();
    parsed.ok_or_else(|| "a duration is a number and a unit, such as 0s, 90m or 7d".to_owned())
}

/// A bare number is a number of days.
pub fn days_or_duration(text: &str) -> Result<Duration, String> {
    text.parse::<u32>().map(|days| Duration::from_secs(u64::from(days) * 86_400)).or_else(|_| duration(text))
}

/// A year is 365 days. Months are twelfths of that, rounded up to a whole day.
fn years_or_months(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
    let months = match (unit.trim(), unit.trim().to_lowercase().as_str()) {
        (_, "y" | "yr" | "yrs" | "year" | "years") => 12,
        ("M", _) | (_, "mo" | "month" | "months") => 1,
        _ => return None,
    };
    Some((u64::from(number.parse::<u32>().ok()?) * months * 365).div_ceil(12).cast_signed())
}

/// Whole days, as `30` or as a duration such as `30d`, `6w`, `18 months` or `1y`. The catalog checks their range.
pub fn days(text: &str) -> Result<i64, String> {
    let whole = |duration: &Duration| duration.subsec_nanos() == 0 && duration.as_secs().is_multiple_of(86_400);
    let as_duration = || duration(text).ok().filter(whole).map(|duration| (duration.as_secs() / 86_400).cast_signed());
    text.parse().ok().or_else(|| years_or_months(text.trim())).or_else(as_duration).ok_or_else(|| {
        "give a whole number of days, weeks, months or years, such as 30d, 6w, 18 months or 1y".to_owned()
    })
}

/// A setting that can also be taken away.
#[derive(Clone, Copy, Debug)]
pub struct OrNone<T>(pub Option<T>);

pub fn days_or_off(text: &str) -> Result<OrNone<i64>, String> {
    (text != "off").then(|| days(text)).transpose().map(OrNone)
}

pub fn age_by(text: &str) -> Result<TimeColumn, String> {
    let refusal = || "the only choice is `written`; to age rows by a column, give a time column instead".to_owned();
    (text == "written").then(TimeColumn::written).ok_or_else(refusal)
}

pub fn size_or_off(text: &str) -> Result<OrNone<u64>, String> {
    (text != "off").then(|| cap(text)).transpose().map(OrNone)
}

/// A small number with no unit is refused, since `50` is most likely a slip for `50GB`.
pub fn cap(text: &str) -> Result<u64, String> {
    match size(text)? {
        1..100_000 if !text.contains(char::is_alphabetic) => {
            Err(format!("a cap of {text} bytes would empty a table; give a unit, such as {text}GB"))
        }
        bytes => Ok(bytes),
    }
}

pub fn duration_or_inherit(text: &str) -> Result<OrNone<Duration>, String> {
    (text != "inherit").then(|| duration(text)).transpose().map(OrNone)
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|timeout| !timeout.is_zero()).ok_or_else(|| "a timeout must be above zero".to_owned())
}

pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.parse::<ByteSize>().map(|size| size.as_u64());
    parsed.map_err(|_| "a size is a number of bytes with an optional unit, such as 500MB or 2GiB".to_owned())
}

/// A time as lake prints it, to the second or to the minute, with that unit.
fn printed_time(text: &str) -> Option<(Timestamp, TimeDelta)> {
    let text = text.to_ascii_uppercase();
    let read =
        |layout, unit| Some((NaiveDateTime::parse_from_str(text.strip_suffix(" UTC")?, layout).ok()?.and_utc(), unit));
    read("%Y-%m-%d %H:%M:%S", TimeDelta::seconds(1)).or_else(|| read("%Y-%m-%d %H:%M", TimeDelta::minutes(1)))
}

/// A date means the start of that day in UTC.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let date = || text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    let time = DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()).or_else(|_| date());
    let time =
        time.ok().or(printed_time(text).map(|(time, _)| time)).filter(|time| (1970..=9999).contains(&time.year()));
    time.ok_or_else(|| "a time is RFC 3339 or a date, from 1970 on, such as 2026-03-01T02:00:00Z or 2026-03-01".into())
}

/// The end of a range that includes a time. A date includes that whole day in UTC.
pub fn end_time(text: &str) -> Result<Timestamp, String> {
    let is_date = text.parse::<NaiveDate>().is_ok();
    Ok(time(text)?
        + if is_date {
            TimeDelta::days(1)
        } else {
            printed_time(text).map_or(TimeDelta::microseconds(1), |(_, unit)| unit)
        })
}

/// The URL of a REST namespace. The engine checks the rest of it.
pub fn namespace(text: &str) -> Result<String, String> {
    let refuse = || "a namespace's URL starts with https:// or http://".to_owned();
    lake_engine::is_in_a_namespace(text).then(|| text.to_owned()).ok_or_else(refuse)
}
