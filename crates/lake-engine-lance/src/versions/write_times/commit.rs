//! Reads one commit's time and transaction, without decoding its fragments.

use lake_engine::wall_clock;
use lance::dataset::transaction::{Operation, Transaction};

use crate::failure::AttemptResult;
use crate::storage::table_store::{TableStore, Version};
use crate::versions::commit_guard::{REPAIR_KEY, RUN_KEY};
use crate::versions::manifest_file::{ManifestFile, transaction_in};
use crate::versions::state::{decode_transaction, transaction_path};

/// The start of 2001. A clock that was not set starts in 1970, 1980 or 2000.
const EARLIEST: i64 = 978_307_200_000_000_000;

/// A manifest whose file is this much later than its commit has been copied.
const AN_HOUR: i64 = 3_600_000_000_000;

pub(super) struct Commit {
    pub(super) number: u64,
    /// No earlier than the commit, in nanoseconds since 1970.
    pub(super) time: i64,
    /// The time that its writer has recorded, if that is believable.
    pub(super) recorded: Option<i64>,
    pub(super) file: ManifestFile,
    transaction: Option<Transaction>,
}

pub(super) fn now() -> i64 {
    wall_clock().timestamp_nanos_opt().unwrap_or(i64::MAX)
}

impl Commit {
    /// `None` if its manifest is gone or torn.
    pub(super) async fn read(store: &TableStore, version: &Version) -> AttemptResult<Option<Self>> {
        let file = match ManifestFile::read(store, version).await {
            Err(failure) if failure.is_missing() || failure.is_damaged() => return Ok(None),
            file => file?,
        };
        let Some((outline, _)) = file.outline() else { return Ok(None) };
        let mut stored = file.transaction(&outline.manifest);
        if let Some(path) = transaction_path(&outline.manifest).filter(|_| stored.is_none()) {
            stored = store.get(&path).await?.and_then(|bytes| transaction_in(&bytes));
        }
        // The writer's clock may be behind, and a copy sets a file's time to anything. So the later of the two counts.
        let recorded = i64::try_from(outline.manifest.timestamp_nanos).ok().filter(|time| *time >= EARLIEST);
        let stored_at = version.file.last_modified.timestamp_nanos_opt().unwrap_or(i64::MAX).min(now());
        let time = recorded.unwrap_or_else(now).max(stored_at);
        let transaction = stored.and_then(|stored| decode_transaction(stored, &[]).ok());
        Ok(Some(Self { number: version.number, time, recorded, file, transaction }))
    }

    pub(super) fn was_copied(&self) -> bool {
        self.recorded.is_some_and(|recorded| self.time - recorded > AN_HOUR)
    }

    pub(super) fn operation(&self) -> Option<&Operation> {
        self.transaction.as_ref().map(|transaction| &transaction.operation)
    }

    fn has_property(&self, key: &str) -> bool {
        let properties = self.transaction.as_ref().and_then(|transaction| transaction.transaction_properties.as_ref());
        properties.is_some_and(|properties| properties.contains_key(key))
    }

    pub(super) fn is_lakes(&self) -> bool {
        self.has_property(RUN_KEY)
    }

    /// lake's only appends are undos, and its only restores are rollbacks.
    pub(super) fn is_maintenance(&self) -> bool {
        let puts_rows_back = matches!(self.operation(), Some(Operation::Append { .. } | Operation::Restore { .. }));
        self.is_lakes() && !self.has_property(REPAIR_KEY) && !puts_rows_back
    }
}
