//! Keeps an open table's [times of writes](crate::versions::write_times) up to date, and stores them.

use std::sync::Arc;

use lake_engine::{TimeColumn, Timestamp};
use object_store::ObjectMeta;

use super::LanceTable;
use crate::failure::AttemptResult;
use crate::storage::table_store::History;
use crate::time::field::{GivenRules, TimeField};
use crate::versions::files::FileListing;
use crate::versions::loaded::LoadedVersion;
use crate::versions::write_times::{WriteTimes, version_in};

#[derive(Default)]
pub(crate) struct KnownWrites {
    /// The stored times, when the table's refs were last listed.
    pub(crate) file: Option<ObjectMeta>,
    /// The times that have been read, and the stored ones that they started from.
    loaded: Option<(WriteTimes, Option<ObjectMeta>)>,
    /// Whether a caller has asked for rows' times.
    are_in_use: bool,
}

impl KnownWrites {
    /// Whether the times must outlast a cleanup or an undo.
    pub(crate) fn are_kept(&self) -> bool {
        self.file.is_some() || self.are_in_use
    }

    pub(crate) fn loaded(&self) -> Option<&WriteTimes> {
        self.loaded.as_ref().map(|(times, _)| times)
    }

    pub(crate) fn loaded_mut(&mut self) -> Option<&mut WriteTimes> {
        self.loaded.as_mut().map(|(times, _)| times)
    }
}

impl LanceTable {
    /// Takes the times out of the table, so that a failure leaves none that are half changed.
    async fn take_write_times(&mut self) -> AttemptResult<(WriteTimes, Option<ObjectMeta>)> {
        if let Some(loaded) = self.writes.loaded.take().filter(|(_, file)| *file == self.writes.file) {
            return Ok(loaded);
        }
        if self.recorded_writer.is_none() {
            self.list_refs().await?;
        }
        let Some(file) = self.writes.file.clone() else { return Ok(Default::default()) };
        let times = WriteTimes::read(&self.store, &file).await;
        if times.is_err() {
            self.list_refs().await?;
        }
        Ok((times?, Some(file)))
    }

    /// The times as of `latest`.
    pub(crate) async fn write_times(&mut self, latest: &LoadedVersion) -> AttemptResult<&WriteTimes> {
        let (mut times, file) = self.take_write_times().await?;
        let history = match self.history.clone().filter(|known| known.is_whole && *known.newest() == latest.version) {
            Some(history) => history,
            None => {
                let first = Some(times.version()).filter(|version| *version <= latest.version.number).unwrap_or(0);
                self.store.history_from(first).await?.up_to(&latest.version)?
            }
        };
        Box::pin(times.catch_up(&self.store, &history, latest.dataset.manifest())).await?;
        self.writes.are_in_use = true;
        Ok(&self.writes.loaded.insert((times, file)).0)
    }

    pub(crate) async fn time_field(
        &mut self,
        latest: &LoadedVersion,
        column: &TimeColumn,
        rules: Option<&GivenRules>,
    ) -> AttemptResult<Arc<TimeField>> {
        let times = if column.is_written() { Some(self.write_times(latest).await?) } else { None };
        Ok(Arc::new(TimeField::find(latest.dataset.manifest(), column, rules, times)?))
    }

    /// A write to a branch or to a write-ahead log counts too, though it makes no version of the table.
    pub(crate) async fn last_write(
        &mut self,
        history: &History,
        files: &FileListing,
    ) -> AttemptResult<(Timestamp, bool)> {
        let (times, file) = self.take_write_times().await?;
        let (commit, is_a_bound) = times.last_write(&self.store, history).await?;
        self.writes.loaded = Some((times, file));
        Ok((files.last_write_beside_versions().map_or(commit, |time| time.max(commit)), is_a_bound))
    }

    pub(crate) async fn try_record_write_times(&mut self) -> AttemptResult<()> {
        let (ref_files, history) = (self.list_refs().await?, self.list_versions().await?);
        self.store_write_times(&history, &ref_files).await.map(drop)
    }

    /// Returns whether it has changed `ref_files`, which must be the last listing. `history` must be whole.
    pub(crate) async fn store_write_times(
        &mut self,
        history: &History,
        ref_files: &[ObjectMeta],
    ) -> AttemptResult<bool> {
        if self.writes.file.as_ref().and_then(version_in) == Some(history.newest().number) {
            return Ok(false);
        }
        let latest = self.load_latest_in(history).await?;
        self.write_times(&latest).await?;
        if let Some((mut times, _)) = self.writes.loaded.take() {
            times.write(&self.store, history, ref_files).await?;
        }
        Ok(true)
    }
}
