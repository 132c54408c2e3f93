//! Gives each row the time at which it was last written, in place of a column's.

use std::collections::HashMap;

use lance_table::format::Manifest;

use super::value::TimeValue;
use crate::versions::write_times::WriteTimes;
use crate::versions::write_times::runs::Runs;

/// The times in one version, by fragment id.
#[derive(Debug)]
pub(crate) struct WrittenSource(HashMap<u64, Runs>);

impl WrittenSource {
    pub(super) fn of(manifest: &Manifest, times: &WriteTimes) -> Self {
        Self(
            manifest.fragments.iter().filter_map(|fragment| Some((fragment.id, times.of(fragment)?.clone()))).collect(),
        )
    }

    pub(super) fn runs_of(&self, fragment: u64) -> Option<&Runs> {
        self.0.get(&fragment)
    }

    pub(super) fn read(&self, addresses: &[u64]) -> Vec<TimeValue> {
        let time =
            |address: &u64| self.runs_of(address >> 32).map(|runs| TimeValue::At(runs.at(*address as u32).into()));
        addresses.iter().map(|address| time(address).unwrap_or(TimeValue::Unreadable)).collect()
    }
}
