//! Deletes the [marks](crate::versions::marks) that have served their purpose, and what repairs have set aside.

use std::time::Duration;

use lake_engine::{Timestamp, wall_clock};
use object_store::ObjectMeta;

use crate::failure::AttemptResult;
use crate::layout::SET_ASIDE;
use crate::storage::table_store::Version;
use crate::table::LanceTable;
use crate::versions::holds::delete_batch;
use crate::versions::marks::{Mark, REUSE_LASTS};

impl LanceTable {
    /// Returns the bytes freed.
    pub(super) async fn delete_old_marks(
        &mut self,
        base: &Version,
        oldest_kept: Option<u64>,
        ref_files: &[ObjectMeta],
        grace: Duration,
    ) -> AttemptResult<u64> {
        let (now, mut bytes) = (wall_clock(), 0);
        let has_had_its_grace = |at: Timestamp| (now - at).to_std().is_ok_and(|age| age >= grace);
        for file in ref_files {
            let files = match Mark::of(file) {
                Some(Mark::Forgot(version, _)) if Some(version) < oldest_kept => Vec::new(),
                Some(Mark::Reusing(_)) if now - file.last_modified > REUSE_LASTS => Vec::new(),
                Some(mark @ Mark::SetAside(seconds)) if mark.set_aside_at().is_some_and(has_had_its_grace) => {
                    self.store.list(Some(&format!("{SET_ASIDE}/{seconds}"))).await?
                }
                _ => continue,
            };
            bytes += files.iter().map(|file| file.size).sum::<u64>();
            let paths: Vec<_> = files.into_iter().map(|file| file.location).collect();
            // The mark goes last, so that a cleanup which is killed leaves no file without one.
            for batch in
                paths.chunks(self.store.engine.delete_rate.batch()).chain([std::slice::from_ref(&file.location)])
            {
                self.store.check_gate().await?;
                delete_batch(&self.store, base, None, batch).await?.into_result()?;
            }
            self.cache.forget_fingerprint();
        }
        Ok(bytes)
    }
}
