//! The notices about idle tables, and about those in which nothing expires.

use lake_catalog::{Dataset, DatasetId};
use lake_engine::Timestamp;

use super::{Notice, NoticeKind};
use crate::assess::idle::Removal;
use crate::format::{count, list, time};

fn release(scope: &str, name: &str, now: Timestamp) -> String {
    let (name, now) = (name.replace('\'', r"'\''"), now.format("%Y-%m-%dT%H:%M:%SZ"));
    format!("If that is right, run `lake sweep --{scope} '{name}' --now {now}`")
}

impl Notice {
    pub(crate) fn idle(last_write: Timestamp, removal: &Removal, is_held: bool) -> Self {
        let outcome = match removal {
            Removal::No if is_held => "its rows would expire, but it is on hold".to_owned(),
            Removal::No => {
                "every row that no hold keeps expires. It is removed once it has been empty for the grace period"
                    .to_owned()
            }
            Removal::After(at) => format!("it is removed after {}, unless it is written to", time(*at)),
            Removal::Blocked(reason) => format!("it would be removed, but {reason}"),
            Removal::Now => "it is due to be removed".to_owned(),
        };
        Self::new(NoticeKind::Idle, format!("the table has had no write since {}, so {outcome}", time(last_write)))
    }

    pub(crate) fn removed() -> Self {
        Self::new(NoticeKind::Removed, "the table was idle and empty, so it has been removed and its dataset retires")
    }

    pub(crate) fn idle_by_the_clock(dataset: &DatasetId, last_sweep: Timestamp, now: Timestamp) -> Self {
        let days = count((now - last_sweep).num_days().unsigned_abs(), "day");
        let release = release("dataset", &dataset.to_string(), now);
        let message = format!(
            "the brake skipped it: the table would go as idle, and by the clock the last sweep was {days} ago, on {}. \
             Check the clock. {release}",
            time(last_sweep)
        );
        Self::new(NoticeKind::Braked, message)
    }

    /// `tables` is how many would go, if that has just been counted.
    pub(crate) fn idle_tables_wait(dataset: &DatasetId, tables: Option<usize>, now: Timestamp) -> Self {
        let cause = match tables {
            Some(tables) => {
                format!("{} would go as idle at once, far more than time explains", count(tables as u64, "table"))
            }
            None => "the table would go as idle, and nobody has agreed since the brake tripped or the table came back"
                .to_owned(),
        };
        let release = release("env", dataset.environment().as_str(), now);
        Self::new(
            NoticeKind::Braked,
            format!("the brake skipped it: {cause}. Check that the application still writes. {release}"),
        )
    }

    /// Names those of `datasets` in which their policy can expire nothing.
    pub(crate) fn nothing_expires<'a>(datasets: impl IntoIterator<Item = &'a Dataset>) -> Option<Self> {
        let without_times = datasets.into_iter().filter(|dataset| !dataset.can_lose_rows());
        Self::nothing_expires_in(&Vec::from_iter(without_times.map(|dataset| dataset.id.to_string())))
    }

    pub(crate) fn nothing_expires_in(names: &[String]) -> Option<Self> {
        let message = format!(
            "the policy expires no row of {}, for lack of a time column; give `lake dataset set` --time-column or \
             --age-by written, or a policy file `time_column` or `age_by = \"written\"`",
            list(names)
        );
        (!names.is_empty()).then(|| Self::new(NoticeKind::NothingExpires, message))
    }
}
