//! Compares a namespace's records of a table's versions with the manifests, and deletes those of versions that are gone.

use std::collections::{BTreeSet, HashSet};
use std::sync::PoisonError;

use async_trait::async_trait;
use chrono::TimeDelta;
use lake_engine::{Fault, wall_clock};
use lance_namespace::models::{BatchDeleteTableVersionsRequest, ListTableVersionsRequest, TableVersion, VersionRange};
use lance_namespace::{ErrorCode, LanceNamespace};

use super::commits::ManagedVersions;
use crate::failure::{AttemptResult, Failure, backoff, message_of};
use crate::storage::records::Records;
use crate::storage::table_store::{History, TableStore, VERSIONS_DIR, version_of};

/// A staged manifest of this age has no writer any more.
const LONGEST_COMMIT: TimeDelta = TimeDelta::hours(1);
const VERSIONS_AT_ONCE: usize = 1000;

fn file_name(record: &TableVersion) -> &str {
    record.manifest_path.rsplit('/').next().unwrap_or_default()
}

/// The runs of consecutive numbers. Each ends before its `end_version`.
fn ranges_of(versions: &[u64]) -> Vec<VersionRange> {
    let range = |run: &[u64]| VersionRange::new(run[0].cast_signed(), run[run.len() - 1].cast_signed() + 1);
    versions.chunk_by(|one, next| one + 1 == *next).map(range).collect()
}

impl ManagedVersions {
    pub(super) fn keeps_elsewhere(&self, version: u64) -> lance::Error {
        lance::Error::io(format!(
            "the namespace does not keep version {version} under its usual name in {VERSIONS_DIR}, so lake cannot tell which files the table needs"
        ))
    }

    fn request(&self) -> ListTableVersionsRequest {
        ListTableVersionsRequest { id: Some(self.table.id.clone()), descending: Some(true), ..Default::default() }
    }

    async fn all(&self) -> lance::Result<Vec<TableVersion>> {
        let namespace = &self.table.namespace;
        let page = |page_token| async move {
            let page =
                namespace.rest.list_table_versions(ListTableVersionsRequest { page_token, ..self.request() }).await?;
            Ok((page.versions, page.page_token))
        };
        Ok(namespace.pages("list the table's versions", page).await?)
    }

    /// Why the namespace's newest version and the manifests disagree, if they do. `history` was listed before the call.
    async fn disagreement(&self, history: &History) -> AttemptResult<Option<lance::Error>> {
        let (namespace, request) =
            (&self.table.namespace, ListTableVersionsRequest { limit: Some(1), ..self.request() });
        let page =
            namespace.retrying("list the table's versions", || namespace.rest.list_table_versions(request.clone()));
        let (latest, newest) =
            (page.await.map_err(lance::Error::from)?.versions.into_iter().next(), history.newest().number);
        let Some(latest) = latest.filter(|latest| latest.version >= newest.cast_signed()) else {
            return Ok(Some(lance::Error::io(format!(
                "the namespace does not know version {newest}, so a program has committed without it. Register that version with the namespace"
            ))));
        };
        let number = latest.version.cast_unsigned();
        let history = if number > newest { self.store.history_from(newest).await? } else { history.clone() };
        let stored = history.find(number).and_then(|version| version.file.location.filename());
        Ok((stored != Some(file_name(&latest))).then(|| self.keeps_elsewhere(number)))
    }
}

#[async_trait]
impl Records for ManagedVersions {
    /// The two may disagree for a moment while another writer commits.
    async fn validate(&self, history: &History) -> lance::Result<()> {
        let mut delays = backoff().take(7);
        while let Some(error) = self.disagreement(history).await.map_err(Failure::into_lance)? {
            tokio::time::sleep(delays.next().ok_or(error)?).await;
        }
        Ok(())
    }

    async fn catch_up(&self, store: &TableStore) -> AttemptResult<History> {
        let history = store.history().await?;
        self.validate(&history).await?;
        let numbers = history.versions().iter().map(|version| version.number);
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).extend(numbers);
        Ok(history)
    }

    async fn prune(&self, store: &TableStore, history: &History, pinned: &HashSet<u64>) -> lance::Result<u64> {
        let (records, newest) = (self.all().await?, history.newest().number);
        // A server may leave a version out of its list as soon as the manifest is gone, and still have a record of it.
        let mut gone: BTreeSet<_> = std::mem::take(&mut *self.seen.lock().unwrap_or_else(PoisonError::into_inner));
        gone.extend(records.iter().filter_map(|record| u64::try_from(record.version).ok()));
        gone.retain(|number| *number < newest && history.find(*number).is_none() && !pinned.contains(number));
        let (namespace, mut removed) = (&self.table.namespace, 0);
        for versions in Vec::from_iter(gone).chunks(VERSIONS_AT_ONCE) {
            store.engine.delete_rate.wait(versions.len()).await;
            store.check_gate().await?;
            // Some servers delete the manifests too, so the numbers must still be this table's.
            self.table.ensure_still_listed().await?;
            if !store.still_has(history.newest()).await? {
                break;
            }
            let request = BatchDeleteTableVersionsRequest {
                id: Some(self.table.id.clone()),
                ranges: ranges_of(versions),
                ..Default::default()
            };
            match namespace
                .once("delete its records of old versions", namespace.rest.batch_delete_table_versions(request))
                .await
            {
                Err(error) if error.code == ErrorCode::Unsupported => {
                    tracing::warn!(table = %self.table.name, "its namespace cannot delete the records of removed versions");
                    break;
                }
                deleted => {
                    removed +=
                        deleted?.deleted_count.map_or(versions.len() as u64, |count| count.max(0).cast_unsigned())
                }
            }
        }

        let (recorded, since): (HashSet<_>, _) =
            (records.iter().map(file_name).collect(), wall_clock() - LONGEST_COMMIT);
        let has_lost = |name: &str| {
            let number = name.split_once(".manifest-").and_then(|(stem, _)| version_of(&format!("{stem}.manifest")));
            number.is_some_and(|number| number <= newest) && !recorded.contains(name)
        };
        let mut staged = store.list(Some(VERSIONS_DIR)).await.map_err(Failure::into_lance)?;
        staged.retain(|file| file.last_modified < since && file.location.filename().is_some_and(has_lost));
        store.discard(staged.into_iter().map(|file| file.location).collect()).await;
        Ok(removed)
    }

    /// A record of a version that is gone harms no reader, and not every server can delete one.
    async fn faults(&self, store: &TableStore) -> AttemptResult<Vec<Fault>> {
        let error = self.validate(&store.history().await?).await.err();
        let fault = |error| Fault::new(message_of(&error), "fix the namespace's records, or lake's access to them");
        Ok(Vec::from_iter(error.map(fault)))
    }

    /// They go with the table, when the namespace drops it.
    async fn delete_up_to(&self, _: u64) -> lance::Result<u64> {
        Ok(0)
    }

    /// The protocol has no call for that, and Lance's readers take the size from the file.
    async fn note_size(&self, _: u64, _: u64) -> lance::Result<()> {
        Ok(())
    }
}
