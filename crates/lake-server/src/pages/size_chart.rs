//! A dataset's size on each day, as stacked bars.

use askama::Template;
use chrono::NaiveDate;
use lake_catalog::DaySize;
use lake_retention::format;

/// The chart has room for at least this many days, so that a few days do not make wide bars.
const MIN_DAYS: i64 = 30;
/// The class and the name of each kind of byte, from the bottom of a bar.
const KINDS: [(&str, &str); 4] =
    [("cold", "live rows"), ("hot", "deleted rows"), ("manifests", "manifests"), ("gone", "old versions and indices")];

/// One kind of byte, over the days until the next measurement. Its height is in hundredths of the chart's.
struct Block {
    class: &'static str,
    day: i64,
    days: i64,
    top: f64,
    height: f64,
    title: String,
}

#[derive(Template)]
#[template(path = "size_chart.html")]
pub(super) struct SizeChart {
    first_day: NaiveDate,
    last_day: NaiveDate,
    days: i64,
    largest: String,
    blocks: Vec<Block>,
    /// Each kind's class, and its size on the last day.
    legend: Vec<(&'static str, String)>,
}

fn bytes_of(size: &DaySize) -> [u64; 4] {
    [size.live_bytes, size.deleted_bytes, size.manifest_bytes, size.other_bytes]
}

impl SizeChart {
    /// `sizes` are oldest first. With none there is no chart.
    pub(super) fn of(sizes: &[DaySize]) -> Option<Self> {
        let last = sizes.last()?;
        let days = ((last.day - sizes[0].day).num_days() + 1).max(MIN_DAYS);
        let first_day = last.day - chrono::TimeDelta::days(days - 1);
        let largest = sizes.iter().map(|size| bytes_of(size).iter().sum::<u64>()).max()?.max(1);
        let mut blocks = Vec::new();
        for (position, size) in sizes.iter().enumerate() {
            let days = sizes.get(position + 1).map_or(1, |next| (next.day - size.day).num_days());
            let mut top = 100.0;
            for ((class, name), bytes) in KINDS.into_iter().zip(bytes_of(size)).filter(|(_, bytes)| *bytes > 0) {
                let (height, title) = (
                    100.0 * bytes as f64 / largest as f64,
                    format!("{}: {} in {name}", size.day, format::bytes(bytes)),
                );
                top -= height;
                blocks.push(Block { class, day: (size.day - first_day).num_days(), days, top, height, title });
            }
        }
        let legend = KINDS
            .into_iter()
            .zip(bytes_of(last))
            .map(|((class, name), bytes)| (class, format!("{} in {name}", format::bytes(bytes))));
        Some(Self {
            first_day,
            last_day: last.day,
            days,
            largest: format::bytes(largest),
            blocks,
            legend: legend.collect(),
        })
    }
}
