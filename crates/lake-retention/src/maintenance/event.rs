//! What a watcher logs.

use std::fmt;
use std::time::Duration;

use lake_engine::Work;

use crate::format::{bytes, count, duration};
use crate::notices::Notice;

/// Something that a watcher has done or found.
#[derive(Debug)]
pub enum Event {
    /// It has listed its tables for the first time. The event's name is that of the directory.
    Started(usize),
    /// It has found a table, at this location.
    Found {
        /// Where the table is.
        uri: String,
        /// Whether it has appeared since the start.
        is_new: bool,
    },
    /// The table no longer exists.
    Gone,
    /// A step has changed the table.
    Worked(Work),
    /// The operator should know this. It is said once.
    Notice(Notice),
    /// The table, or the list of tables, could not be read or changed.
    Failed {
        /// Why.
        error: String,
        /// How long the watcher leaves it alone.
        retry_in: Duration,
    },
    /// The table works again after a failure.
    Recovered,
    /// The first look at the table has succeeded.
    Reached,
    /// The table has stayed far behind.
    Behind {
        /// How many fewer fragments a compaction would leave it.
        fragments: u64,
        /// For at least how long.
        since: Duration,
    },
    /// It no longer is.
    CaughtUp,
}

impl Event {
    /// A word for programs, which stays the same in later releases.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Started(_) => "started",
            Self::Found { .. } => "found",
            Self::Gone => "gone",
            Self::Worked(_) => "worked",
            Self::Notice(_) => "notice",
            Self::Failed { .. } => "failed",
            Self::Recovered => "recovered",
            Self::Reached => "reached",
            Self::Behind { .. } => "behind",
            Self::CaughtUp => "caught_up",
        }
    }

    /// Whether it is too ordinary for a log.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Found { is_new: false, .. } | Self::Reached)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started(tables) => write!(f, "watching {}", count(*tables as u64, "table")),
            Self::Found { uri, .. } => write!(f, "found at {uri}"),
            Self::Gone => f.write_str("the table is gone"),
            Self::Notice(notice) => notice.fmt(f),
            Self::Failed { error, retry_in } => {
                write!(f, "failed, and will try again in {}: {error}", duration(*retry_in))
            }
            Self::Recovered => f.write_str("works again"),
            Self::Reached => f.write_str("can be read"),
            Self::Behind { fragments, since } => write!(
                f,
                "has been far behind for {}, with {} too many: its writers leave no moment to compact it, or its disk is \
                 nearly full. Run `lake maintain` on it while they pause",
                duration(*since),
                count(*fragments, "fragment")
            ),
            Self::CaughtUp => f.write_str("has caught up"),
            Self::Worked(work) => {
                let steps = [
                    (work.parts_compacted, format!("compacted {}", count(work.parts_compacted, "fragment"))),
                    (work.rows_indexed, format!("indexed {}", count(work.rows_indexed, "row"))),
                    (work.bytes_written, format!("wrote {}", bytes(work.bytes_written))),
                    (work.versions_removed, format!("removed {}", count(work.versions_removed, "version"))),
                    (work.records_removed, format!("removed {}", count(work.records_removed, "stale record"))),
                    (work.bytes_freed, format!("freed {}", bytes(work.bytes_freed))),
                ];
                let done: Vec<_> = steps.into_iter().filter(|(amount, _)| *amount > 0).map(|(_, step)| step).collect();
                f.write_str(&done.join(", "))
            }
        }
    }
}
