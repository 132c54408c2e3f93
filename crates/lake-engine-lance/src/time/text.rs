//! Reads a time that is written as text, as nanoseconds since 1970. A form that could mean two days is not read.

use chrono::{DateTime, NaiveDate};
use jiff::fmt::temporal::Pieces;

use super::value::{DAY, SECOND, end_of_day, nanos_of};

pub(super) fn iso_8601(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let date = pieces.date();
    let date = NaiveDate::from_ymd_opt(date.year().into(), date.month().try_into().ok()?, date.day().try_into().ok()?)?;
    let day = i128::from(date.to_epoch_days());
    let Some(time) = pieces.time() else {
        return Some(end_of_day(day));
    };
    let seconds = i32::from(time.hour()) * 3600 + i32::from(time.minute()) * 60 + i32::from(time.second())
        - offset.map_or(0, |offset| offset.seconds());
    Some(day * DAY + i128::from(seconds) * SECOND + i128::from(time.subsec_nanosecond()))
}

/// ISO 8601 with a space before its zone, as BigQuery, Ruby and Go print a time: `… 03:04:05 UTC`, `… +0100` or
/// `… +0100 CET`. Any other name without an offset is not read, since several zones may have it.
pub(super) fn with_zone(text: &str) -> Option<i128> {
    let is_offset = |word: &str| word.starts_with(['+', '-']);
    let words: Vec<_> = text.split_whitespace().collect();
    let (local, zone) = match &words[..] {
        [local @ .., offset, name] if is_offset(offset) && name.chars().all(char::is_alphabetic) => (local, *offset),
        [local @ .., offset] if is_offset(offset) => (local, *offset),
        [local @ .., "UTC" | "GMT" | "Z"] => (local, "Z"),
        _ => return None,
    };
    iso_8601(&(local.join(" ") + zone))
}

/// As in the headers of mail and HTTP: `Fri, 02 Jan 2026 03:04:05 +0100`.
pub(super) fn rfc_2822(text: &str) -> Option<i128> {
    // The standard's obsolete years of two digits leave open which number is the day.
    let has_full_year = |word: &str| word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit());
    text.split_whitespace().find(|word| has_full_year(word))?;
    let text = text.trim().strip_suffix("UTC").map_or(text.trim().to_owned(), |local| format!("{local}GMT"));
    DateTime::parse_from_rfc2822(&text).ok().map(|time| nanos_of(time.to_utc()))
}

#[cfg(test)]
mod tests {
    use super::{iso_8601, rfc_2822, with_zone};

    fn read(text: &str) -> Option<i128> {
        with_zone(text).or_else(|| rfc_2822(text))
    }

    #[test]
    fn a_time_with_its_zone_is_read_in_each_common_form() {
        for text in [
            "2026-01-02 03:04:05 UTC",
            "2026-01-02T03:04:05.000 GMT",
            "2026-01-02 04:04:05 +0100",
            "2026-01-01 22:04:05 -05:00",
            "2026-01-02 04:04:05 +0100 CET",
            "Fri, 02 Jan 2026 04:04:05 +0100",
            "2 Jan 2026 03:04:05 GMT",
            " Fri, 02 Jan 2026 03:04:05 UTC ",
        ] {
            assert_eq!(read(text), iso_8601("2026-01-02T03:04:05Z"), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_not_read() {
        for text in [
            "01/02/2026",
            "01/02/2026 03:04:05 UTC",
            "2026-01-02 03:04:05 IST",
            "2026-01-02 03:04:05+01:00 UTC",
            "02 Jan 26 03:04:05 +0000",
            "Mon, 02 Jan 2026 03:04:05 +0000",
            "UTC",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
