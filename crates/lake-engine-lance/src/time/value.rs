//! Reads the values of a time column as nanoseconds since 1970.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType, UInt32Type, UInt64Type,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit as ArrowUnit};
use chrono::NaiveDate;
use jiff::fmt::temporal::Pieces;
use lake_engine::{TimeUnit, Timestamp};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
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

/// Whether the time is on 1 January 1970, which is where a timestamp or a date of zero decodes to.
pub(crate) fn is_first_day(nanos: i128) -> bool {
    (0..DAY).contains(&nanos)
}

/// Never returns `None` for the value of a [`TimeValue::At`].
pub(crate) fn timestamp_of(nanos: i128) -> Option<Timestamp> {
    Timestamp::from_timestamp(nanos.div_euclid(SECOND).try_into().ok()?, nanos.rem_euclid(SECOND).try_into().ok()?)
}

/// Decodes each value of the array. `unit` applies to a column of numbers.
fn read(array: &dyn Array, unit: Option<TimeUnit>) -> Vec<TimeValue> {
    let unit = i128::from(unit.map_or(0, TimeUnit::nanos));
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
        DataType::Utf8 => readings(array.as_string::<i32>(), iso_8601),
        DataType::LargeUtf8 => readings(array.as_string::<i64>(), iso_8601),
        DataType::Utf8View => readings(array.as_string_view(), iso_8601),
        _ => vec![TimeValue::Unreadable; array.len()],
    }
}

/// Like [`read`], for a column that may be dictionary-encoded.
pub(crate) fn read_any(array: &dyn Array, unit: Option<TimeUnit>) -> Vec<TimeValue> {
    let Some(dictionary) = array.as_any_dictionary_opt() else {
        return read(array, unit);
    };
    let values = read(dictionary.values(), unit);
    if values.is_empty() {
        return vec![TimeValue::Null; array.len()];
    }
    let keys = dictionary.normalized_keys().into_iter().enumerate();
    keys.map(|(row, key)| if array.is_null(row) { TimeValue::Null } else { values[key] }).collect()
}

fn each<T: ArrowPrimitiveType>(array: &dyn Array, nanos: impl Fn(T::Native) -> Option<i128>) -> Vec<TimeValue> {
    readings(array.as_primitive::<T>(), nanos)
}

fn readings<T>(values: impl IntoIterator<Item = Option<T>>, nanos: impl Fn(T) -> Option<i128>) -> Vec<TimeValue> {
    let reading = |value| nanos(value).filter(|at| CALENDAR.contains(at)).map_or(TimeValue::Unreadable, TimeValue::At);
    values.into_iter().map(|value| value.map_or(TimeValue::Null, reading)).collect()
}

fn instant(count: i64, unit: i128) -> Option<i128> {
    // NumPy and pandas write "not a time" as the lowest value.
    (count != i64::MIN).then(|| i128::from(count) * unit)
}

fn end_of_day(day: i128) -> i128 {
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

fn iso_8601(text: &str) -> Option<i128> {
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
