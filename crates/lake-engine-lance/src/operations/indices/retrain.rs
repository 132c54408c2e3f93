//! Trains a vector index anew once its rows have drifted or outgrown it, and commits it only if a trial shows that it is better.

use std::sync::Arc;

use async_trait::async_trait;
use lake_engine::{Provenance, Work};
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance::index::DatasetIndexExt;
use lance_io::object_store::ObjectStore;
use lance_table::format::{IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter};
use object_store::path::Path;
use uuid::Uuid;

use super::vector_training::Training;
use crate::failure::AttemptResult;
use crate::storage::staged::Durability;
use crate::table::LanceTable;
use crate::table::drift::Drift;
use crate::vectors::drift::{SAMPLE, partitions_to_grow_to};
use crate::vectors::model::Model;
use crate::vectors::recall::Exam;
use crate::vectors::record::{self, Record};
use crate::vectors::sample::sample;
use crate::versions::index_coverage::{IndexCoverage, needs_files, rows_in};
use crate::versions::loaded::{LoadedVersion, dataset_builder};
use crate::versions::state::State;

/// Shows Lance a manifest that was never committed, since it searches only an index that a manifest lists.
#[derive(Debug)]
struct Uncommitted(ManifestLocation);

#[async_trait]
impl CommitHandler for Uncommitted {
    async fn resolve_version_location(
        &self,
        _: &Path,
        _: u64,
        _: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        Ok(self.0.clone())
    }

    async fn commit(
        &self,
        _: &mut Manifest,
        _: Option<Vec<IndexMetadata>>,
        _: &Path,
        _: &ObjectStore,
        _: ManifestWriter,
        _: ManifestNamingScheme,
        _: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        Err(lance::Error::internal("a trial makes no commit").into())
    }
}

impl LanceTable {
    /// Follows a refresh that began with `drift`, on the version `before` and its coverage.
    pub(super) async fn retrain_drifted(
        &mut self,
        Drift { mut records, checks }: Drift,
        (before, coverage): (&Dataset, &IndexCoverage),
        provenance: &Provenance,
    ) -> AttemptResult<Work> {
        let (stored, mut work) = (records.clone(), Work::default());
        // The budget is one index to a sweep. The records of the others say that their turn is to come.
        let drifted = checks.iter().find(|(_, check)| check.has_drifted()).map(|(name, _)| name.clone());
        records.extend(checks.into_iter().map(|(name, check)| (name, check.record)));
        records.retain(|name, _| coverage.names.contains(name));
        for (name, record) in &mut records {
            record.rows_added += rows_in(before, &coverage.missing(name));
        }
        if records != stored {
            record::write(&self.store, &records).await?;
        }
        let Some((name, owed)) = drifted.and_then(|name| Some((name.clone(), records.get(&name)?.clone()))) else {
            return Ok(work);
        };
        let latest = self.load_for_upkeep().await?;
        let bytes = coverage.bytes_when_refreshed(&name, before, &*self.files_for_sizes(&latest).await?);
        let Some(_room) = self.store.reserve(bytes) else {
            work.bytes_awaiting_room = bytes;
            return Ok(work);
        };
        records.insert(name.clone(), Record { trials_left: owed.trials_left - 1, ..owed.clone() });
        record::write(&self.store, &records).await?;

        let mut written = Vec::new();
        let trained = Box::pin(self.try_training(&latest, (&name, &owed), &mut written, provenance)).await;
        self.discard_segments(&latest, written).await;
        let record = match trained {
            Ok(Some(record)) => {
                (work.indices_retrained, work.bytes_written) = (1, latest.guard.take_bytes_written());
                record
            }
            Ok(None) => {
                let rows = rows_in(&latest.dataset, latest.dataset.fragment_bitmap());
                Record {
                    trials_left: 0,
                    outgrown_at: if owed.outgrown_at <= rows / 2 { rows } else { owed.outgrown_at },
                    ..owed
                }
            }
            Err(failure) if failure.is_conflict() => {
                tracing::info!(name, "another program changed the index, so its trial is left to the next sweep");
                owed
            }
            Err(failure) => return Err(failure),
        };
        records.insert(name, record);
        record::write(&self.store, &records).await?;
        Ok(work)
    }

    /// The record of the new index, if it was better and has been committed.
    async fn try_training(
        &self,
        latest: &LoadedVersion,
        (name, record): (&str, &Record),
        written: &mut Vec<Uuid>,
        provenance: &Provenance,
    ) -> AttemptResult<Option<Record>> {
        let (dataset, segments) = (latest.dataset.as_ref(), latest.dataset.load_indices_by_name(name).await?);
        let Some((old, training)) = Model::of(dataset, &segments).await?.zip(Training::of(dataset, &segments).await?)
        else {
            return Ok(None);
        };
        let more = partitions_to_grow_to(&segments[0], &old, record, rows_in(dataset, dataset.fragment_bitmap()));
        let built = training.into_trial(more.unwrap_or_default()).run(written).await?;
        let Some(exam) = Exam::of(dataset, &built, old.metric).await?.filter(|_| needs_files(&built)) else {
            return Ok(None);
        };

        let (relative, version) = (format!("_indices/{}/trial", built.uuid), dataset.manifest().version);
        let mut manifest = dataset.manifest().clone();
        manifest.transaction_section = None;
        let content =
            State { manifest, indices: vec![built.clone()], transaction: None, unknown_field: None }.encoded().await?;
        let (path, size) = (self.store.path_of(&relative)?, Some(content.len() as u64));
        self.store.put_as(&relative, content, Durability::Unsynced).await?;
        let location =
            ManifestLocation { path: path.clone(), size, e_tag: None, version, ..latest.version.for_lance()? };
        let with_new = dataset_builder(&self.store)
            .with_commit_handler(Arc::new(Uncommitted(location)))
            .with_version(version)
            .load()
            .await?;
        let Some(new) = Model::of(&with_new, std::slice::from_ref(&built)).await? else { return Ok(None) };
        let (before, after) = (
            exam.score(dataset, &segments, &old).await?,
            exam.score(&with_new, std::slice::from_ref(&built), &new).await?,
        );
        self.store.discard(vec![path]).await;
        tracing::info!(name, before = before.recall(), after = after.recall(), "measured the recall of a new training");

        let error = new.error(&sample(dataset, &built, dataset.fragment_bitmap(), SAMPLE).await?);
        let is_better = after.is_better_than(&before) && new.sizes.len() >= old.sizes.len();
        let Some(error) = error.filter(|_| is_better) else { return Ok(None) };
        let operation = Operation::CreateIndex { new_indices: vec![built], removed_indices: segments.clone() };
        latest.commit_between_writes(operation, Vec::new(), provenance).await?;
        let checked_up_to = dataset.fragment_bitmap().max().unwrap_or_default();
        Ok(Some(Record { model: new.identity(), error, rows_added: 0, checked_up_to, trials_left: 0, outgrown_at: 0 }))
    }
}
