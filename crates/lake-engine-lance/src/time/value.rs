//! Reads the values of a time column as nanoseconds since 1970.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType, UInt32Type, UInt64Type,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit as ArrowUnit};
use chrono::TimeDelta;
use lake_engine::{TimeUnit, Timestamp};
use lance_arrow::json::decode_json;
use serde_json::Value as Json;

use super::text;
use crate::columns::member;

pub(super) const SECOND: i128 = 1_000_000_000;
pub(super) const DAY: i128 = 86_400 * SECOND;
/// The years 1 to 9999.
const CALENDAR: Range<i128> = -719_162 * DAY..2_932_897 * DAY;
/// An epoch that is read in too small a unit falls in this range. So do 0 and -1, which writers use for "unknown".
const AROUND_1970: Range<i128> = -365 * DAY..365 * DAY;
/// The years 1700 to 2199. An epoch that is read in too large a unit falls outside this range.
const PLAUSIBLE: Range<i128> = -98_615 * DAY..84_006 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeValue {
    Null,
    Unreadable,
    At(i128),
}

pub(crate) fn nanos_of(time: Timestamp) -> i128 {
    i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos())
}

pub(crate) fn nanos_in(span: TimeDelta) -> i128 {
    i128::from(span.num_seconds()) * SECOND + i128::from(span.subsec_nanos())
}

/// Whether the time is on 1 January 1970, which is where a timestamp or a date of zero decodes to.
pub(crate) fn is_first_day(nanos: i128) -> bool {
    (0..DAY).contains(&nanos)
}

/// Whether the time is one that a wrong unit gives, or that writers use for "never" and "unknown": 1970 or the year 1.
pub(crate) fn is_placeholder(nanos: i128) -> bool {
    AROUND_1970.contains(&nanos) || nanos < CALENDAR.start + 365 * DAY
}

/// Never returns `None` for the value of a [`TimeValue::At`].
pub(crate) fn timestamp_of(nanos: i128) -> Option<Timestamp> {
    Timestamp::from_timestamp(nanos.div_euclid(SECOND).try_into().ok()?, nanos.rem_euclid(SECOND).try_into().ok()?)
}

/// How a column's values become times.
#[derive(Debug)]
pub(crate) struct Reading {
    /// It applies to numbers, and to epochs in text.
    pub(crate) unit: Option<TimeUnit>,
    /// The keys that lead to the time, if each value is a JSON document.
    pub(crate) json_path: Vec<String>,
}

impl Reading {
    /// Decodes each value of the array, which may be dictionary-encoded.
    pub(crate) fn of(&self, array: &dyn Array) -> Vec<TimeValue> {
        let Some(dictionary) = array.as_any_dictionary_opt() else {
            return read(array, self);
        };
        let values = read(dictionary.values(), self);
        if values.is_empty() {
            return vec![TimeValue::Null; array.len()];
        }
        let keys = dictionary.normalized_keys().into_iter().enumerate();
        keys.map(|(row, key)| if array.is_null(row) { TimeValue::Null } else { values[key] }).collect()
    }

    fn of_texts(&self, texts: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> Vec<TimeValue> {
        let read = |text: &str| if self.json_path.is_empty() { self.of_text(text) } else { self.of_json(text) };
        texts.into_iter().map(|text| text.map_or(TimeValue::Null, |text| read(text.as_ref()))).collect()
    }

    fn of_text(&self, text: &str) -> TimeValue {
        let in_other_forms = || self.epoch_in(text).or_else(|| text::with_zone(text)).or_else(|| text::rfc_2822(text));
        checked(text::iso_8601(text).or_else(in_other_forms))
    }

    /// A missing key is a null, as it would be in a struct.
    fn of_json(&self, document: &str) -> TimeValue {
        let Ok(document) = serde_json::from_str::<Json>(document) else { return TimeValue::Unreadable };
        match self.json_path.iter().fold(&document, |value, key| member(value, key)) {
            Json::Null => TimeValue::Null,
            Json::String(text) => self.of_text(text),
            Json::Number(number) => checked(self.epoch_in(&number.to_string())),
            _ => TimeValue::Unreadable,
        }
    }

    fn epoch_in(&self, text: &str) -> Option<i128> {
        let (text, unit) = (text.trim(), i128::from(self.unit?.nanos()));
        match text.parse::<i64>() {
            Ok(count) => epoch(i128::from(count) * unit),
            Err(_) => float_epoch(text.parse().ok()?, unit),
        }
    }
}

fn read(array: &dyn Array, reading: &Reading) -> Vec<TimeValue> {
    let unit = i128::from(reading.unit.map_or(0, TimeUnit::nanos));
    match array.data_type() {
        DataType::Timestamp(ArrowUnit::Second, _) => each::<TimestampSecondType>(array, |at| instant(at, SECOND)),
        DataType::Timestamp(ArrowUnit::Millisecond, _) => {
            each::<TimestampMillisecondType>(array, |at| instant(at, 1_000_000))
        }
        DataType::Timestamp(ArrowUnit::Microsecond, _) => {
            each::<TimestampMicrosecondType>(array, |at| instant(at, 1_000))
        }
        DataType::Timestamp(ArrowUnit::Nanosecond, _) => each::<TimestampNanosecondType>(array, |at| instant(at, 1)),
        DataType::Date32 => each::<Date32Type>(array, |day| Some(end_of_day(day.into()))),
        DataType::Date64 => each::<Date64Type>(array, |millis| Some(end_of_day(millis.div_euclid(86_400_000).into()))),
        DataType::Int32 => each::<Int32Type>(array, |count| epoch(i128::from(count) * unit)),
        DataType::Int64 => each::<Int64Type>(array, |count| epoch(i128::from(count) * unit)),
        DataType::UInt32 => each::<UInt32Type>(array, |count| epoch(i128::from(count) * unit)),
        DataType::UInt64 => each::<UInt64Type>(array, |count| epoch(i128::from(count) * unit)),
        DataType::Float32 => each::<Float32Type>(array, |count| float_epoch(count.into(), unit)),
        DataType::Float64 => each::<Float64Type>(array, |count| float_epoch(count, unit)),
        DataType::Utf8 => reading.of_texts(array.as_string::<i32>()),
        DataType::LargeUtf8 => reading.of_texts(array.as_string::<i64>()),
        DataType::Utf8View => reading.of_texts(array.as_string_view()),
        // Lance stores a JSON column in a binary form.
        DataType::LargeBinary => reading.of_texts(array.as_binary::<i64>().iter().map(|json| json.map(decode_json))),
        _ => vec![TimeValue::Unreadable; array.len()],
    }
}

fn each<T: ArrowPrimitiveType>(array: &dyn Array, nanos: impl Fn(T::Native) -> Option<i128>) -> Vec<TimeValue> {
    array.as_primitive::<T>().iter().map(|value| value.map_or(TimeValue::Null, |value| checked(nanos(value)))).collect()
}

fn checked(nanos: Option<i128>) -> TimeValue {
    nanos.filter(|at| CALENDAR.contains(at)).map_or(TimeValue::Unreadable, TimeValue::At)
}

fn instant(count: i64, unit: i128) -> Option<i128> {
    // NumPy and pandas write "not a time" as the lowest value.
    (count != i64::MIN).then(|| i128::from(count) * unit)
}

pub(super) fn end_of_day(day: i128) -> i128 {
    (day + 1) * DAY - 1
}

fn epoch(nanos: i128) -> Option<i128> {
    (PLAUSIBLE.contains(&nanos) && !AROUND_1970.contains(&nanos)).then_some(nanos)
}

fn float_epoch(count: f64, unit: i128) -> Option<i128> {
    // Convert the whole units separately, because their product with the unit has more digits than a float holds.
    let whole = count.is_finite().then_some(count.floor() as i128)?.checked_mul(unit)?;
    epoch(whole.checked_add(((count - count.floor()) * unit as f64) as i128)?)
}
