//! Every kind of time column, at the edge of the cutoff.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_schema::Field;
use lake_engine::{Error, Expiry, FactsOptions, Location, Provenance, TimeColumn, TimeUnit, Timestamp};
use lance::Dataset;

use crate::scratch::{Scratch, ids, open};

/// 2026-03-01T12:00:00Z, the cutoff.
const NOON: i64 = 1_772_366_400;
const TODAY: i32 = (NOON / 86_400) as i32;

async fn table_with(scratch: &Scratch, name: &str, column: impl Array + 'static) -> Location {
    let ids = Arc::new(Int64Array::from_iter_values(0..column.len() as i64)) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("id", ids), (name, Arc::new(column))]).unwrap();
    let location = Location::new(format!("{}/t.lance", scratch.root));
    Dataset::write(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()), location.as_str(), None)
        .await
        .unwrap();
    location
}

/// Expires by the column, and returns a letter for each row: `x` if it expired, `.` if it stayed. Then come the counts
/// of null and of unreadable times.
async fn fates_by(top: &str, wanted: TimeColumn, column: impl Array + 'static) -> (String, u64, u64) {
    let (scratch, rows) = (Scratch::new(), column.len() as i64);
    let location = table_with(&scratch, top, column).await;
    let expiry = Expiry::new(wanted, Timestamp::from_timestamp(NOON, 0).unwrap());
    let mut options = FactsOptions::default();
    options.expiry = Some(expiry.clone());
    let mut table = open(&location).await;
    let facts = table.facts(&options).await.unwrap();
    let expired = table.expire(&expiry, &Provenance::default()).await.unwrap().rows_expired;

    let left = ids(&location).await;
    assert_eq!([expired, facts.total(|part| part.due_rows)], [rows as u64 - left.len() as u64; 2]);
    let fates = (0..rows).map(|id| if left.contains(&id) { '.' } else { 'x' }).collect();
    (fates, facts.total(|part| part.null_times), facts.total(|part| part.unreadable_times))
}

async fn fates(unit: Option<TimeUnit>, column: impl Array + 'static) -> (String, u64, u64) {
    fates_by("t", TimeColumn::new("t", unit), column).await
}

/// Just before the cutoff, at it, and null.
fn edge(per_second: i64) -> Vec<Option<i64>> {
    vec![Some(NOON * per_second - 1), Some(NOON * per_second), None]
}

#[tokio::test]
async fn timestamps_of_any_unit_and_zone_expire_strictly_before_the_cutoff() {
    let expected = ("x..".to_owned(), 1, 0);
    assert_eq!(fates(None, TimestampSecondArray::from(edge(1))).await, expected);
    assert_eq!(fates(None, TimestampMillisecondArray::from(edge(1_000)).with_timezone("Asia/Tokyo")).await, expected);
    assert_eq!(fates(None, TimestampMicrosecondArray::from(edge(1_000_000)).with_timezone("-08:00")).await, expected);
    assert_eq!(fates(None, TimestampNanosecondArray::from(edge(1_000_000_000))).await, expected);
}

#[tokio::test]
async fn a_timestamp_outside_the_calendar_or_near_1970_never_expires() {
    assert_eq!(fates(None, TimestampSecondArray::from(vec![i64::MIN + 1, i64::MAX, -5])).await, ("...".into(), 0, 3));
    assert_eq!(fates(None, TimestampNanosecondArray::from(vec![i64::MIN, 0])).await, ("..".into(), 0, 2));
}

#[tokio::test]
async fn a_date_expires_once_its_whole_day_is_past() {
    let days = [Some(TODAY - 1), Some(TODAY), None];
    assert_eq!(fates(None, Date32Array::from(days.to_vec())).await, ("x..".into(), 1, 0));
    let millis: Date64Array = days.iter().map(|day| day.map(|day| i64::from(day) * 86_400_000)).collect();
    assert_eq!(fates(None, millis).await, ("x..".into(), 1, 0));
}

#[tokio::test]
async fn epochs_expire_in_their_unit() {
    for &unit in TimeUnit::ALL {
        assert_eq!(fates(Some(unit), Int64Array::from(edge(1_000_000_000 / unit.nanos()))).await, ("x..".into(), 1, 0));
    }
    let seconds = Some(TimeUnit::Seconds);
    assert_eq!(fates(seconds, UInt32Array::from(vec![NOON as u32 - 1, NOON as u32])).await, ("x.".into(), 0, 0));
    let floats = vec![NOON as f64 - 0.001, NOON as f64, f64::NAN, f64::NEG_INFINITY, -1e300];
    assert_eq!(fates(seconds, Float64Array::from(floats)).await, ("x....".into(), 0, 3));
}

#[tokio::test]
async fn an_epoch_in_another_unit_or_of_zero_never_expires() {
    let mixed = Int64Array::from(vec![NOON * 1000 - 1, NOON, NOON * 1_000_000, 0, -1]);
    assert_eq!(fates(Some(TimeUnit::Milliseconds), mixed).await, ("x....".into(), 0, 4));
}

#[tokio::test]
async fn text_expires_as_iso_8601_and_never_otherwise() {
    let cases = [
        ("2026-03-01T11:59:59.999999999Z", 'x'),
        ("2026-03-01T12:00:00Z", '.'),
        ("2026-03-01 11:59:59", 'x'),
        ("2026-03-01T20:59+09:00", 'x'),
        ("2026-03-01T04:00:00-0800", '.'),
        ("20260301T115959,5Z", 'x'),
        ("2026-02-28", 'x'),
        ("2026-03-01", '.'),
        ("2020-01-01T00:00:00[Asia/Tokyo]", '.'),
        ("01/02/2020", '.'),
        ("2020-02-30", '.'),
        ("", '.'),
    ];
    let (texts, expected): (Vec<_>, String) = cases.into_iter().unzip();
    let expected = (expected, 0, 4);
    assert_eq!(fates(None, StringArray::from(texts.clone())).await, expected);
    assert_eq!(fates(None, LargeStringArray::from(texts.clone())).await, expected);
    assert_eq!(fates(None, DictionaryArray::<Int32Type>::from_iter(texts)).await, expected);
}

#[tokio::test]
async fn a_column_may_be_nested_and_have_any_name() {
    for name in ["Created At", "select", "it's \"x\" OR 1=1 --", "时间"] {
        let column = TimestampSecondArray::from(edge(1));
        assert_eq!(fates_by(name, TimeColumn::new(name, None), column).await, ("x..".into(), 1, 0));
    }
    for wanted in ["meta.seen.at", "meta.`seen.at`"] {
        let times = Arc::new(TimestampSecondArray::from(vec![NOON - 1, NOON, 0])) as ArrayRef;
        let other = Arc::new(TimestampSecondArray::from(vec![0; 3])) as ArrayRef;
        let fields = ["first", "seen.at"].map(|name| Field::new(name, times.data_type().clone(), true));
        let meta = StructArray::new(fields.to_vec().into(), vec![other, times], Some(vec![true, true, false].into()));
        assert_eq!(fates_by("meta", TimeColumn::new(wanted, None), meta).await, ("x..".into(), 1, 0));
    }
}

#[tokio::test]
async fn a_column_that_cannot_hold_a_time_is_refused() {
    let scratch = Scratch::new();
    let location = table_with(&scratch, "flag", BooleanArray::from(vec![true])).await;
    let expiry = Expiry::new(TimeColumn::new("flag", None), Timestamp::MAX_UTC);
    let error = open(&location).await.expire(&expiry, &Provenance::default()).await.unwrap_err();
    assert!(matches!(error, Error::BadTimeColumn { .. }));
    assert_eq!(
        error.to_string(),
        "time column `flag` has type bool, which cannot hold a time; candidates: `id` (int64)"
    );
}
