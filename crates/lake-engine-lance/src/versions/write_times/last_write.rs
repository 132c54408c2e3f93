//! Finds when a table was last changed, other than by lake's maintenance.

use lake_engine::Timestamp;

use super::WriteTimes;
use super::commit::{Commit, now};
use crate::failure::AttemptResult;
use crate::storage::table_store::{History, TableStore};

impl WriteTimes {
    /// It reads back from the newest version to the first write. A version that is gone counts as a write that was made just
    /// before the next, and the flag then says that the time is only a bound.
    pub(crate) async fn last_write(&self, store: &TableStore, history: &History) -> AttemptResult<(Timestamp, bool)> {
        let (mut bound, mut expected) = (now(), history.newest().number);
        let mut versions = history.versions().iter().rev();

        while let Some(version) = versions.next().filter(|version| version.number == expected) {
            let Some(commit) = Commit::read(store, version).await? else { break };
            // Whoever has copied the table here, as from a backup, wants it.
            if commit.was_copied() {
                return Ok((Timestamp::from_timestamp_nanos(commit.time), false));
            }
            if !commit.is_maintenance() {
                // A table from a backup may use a version's number again.
                let is_stored =
                    commit.number == self.version && commit.recorded.is_some_and(|time| time <= self.last_write);
                return Ok((
                    Timestamp::from_timestamp_nanos(if is_stored { self.last_write } else { commit.time }),
                    false,
                ));
            }
            if commit.number == self.version {
                break;
            }
            (bound, expected) = (commit.time, expected.saturating_sub(1));
        }
        let is_stored = expected > 0 && expected == self.version;
        Ok((Timestamp::from_timestamp_nanos(if is_stored { self.last_write } else { bound }), !is_stored))
    }
}
