//! The programs that own the table. They use stock Lance, and their store never fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray, TimestampMicrosecondArray,
};
use arrow_schema::{DataType, Field, Schema};
use chrono::TimeDelta;
use lake_engine::Timestamp;
use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::dataset::optimize::{CompactionOptions, RewriteResult, commit_compaction, compact_files, plan_compaction};
use lance::dataset::transaction::Transaction;
use lance::dataset::{
    ColumnAlteration, CommitBuilder, InsertBuilder, MergeInsertBuilder, NewColumnTransform, UpdateBuilder, WhenMatched,
    WhenNotMatched, WriteMode, WriteParams,
};
use lance::index::DatasetIndexExt;
use lance::session::Session;
use lance_index::IndexType;
use lance_index::scalar::{BuiltinIndexType, ScalarIndexParams};
use lance_io::object_store::ObjectStoreRegistry;

use crate::model::{Model, ROWS_OF_AN_OWNER, Row, Rows, owner_of};
use crate::steps::Write;
use crate::store::Access;

pub(crate) const TABLE: &str = "s3://tables/t.lance";

enum Uncommitted {
    Compaction(Vec<RewriteResult>),
    Append(Box<Transaction>, Rows),
}

pub(crate) struct Writer {
    registry: Arc<ObjectStoreRegistry>,
    /// The column of the rows' markers, which is renamed now and then.
    text: &'static str,
    /// Counts up, for ids and markers.
    serial: i64,
    stalled: Option<(Dataset, Uncommitted)>,
    pub(crate) tags: BTreeSet<u64>,
}

fn reader(batch: RecordBatch) -> RecordBatchIterator<[Result<RecordBatch, arrow_schema::ArrowError>; 1]> {
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

fn among(rows: &Rows) -> String {
    format!("id IN ({})", rows.keys().map(i64::to_string).collect::<Vec<_>>().join(", "))
}

impl Writer {
    pub(crate) async fn create(access: Access, stable_row_ids: bool) -> Self {
        let registry = Arc::new(ObjectStoreRegistry::default());
        registry.insert("s3", Arc::new(access));
        let writer = Self { registry, text: "text", serial: 0, stalled: None, tags: BTreeSet::new() };
        let session = Some(writer.session());
        let params = WriteParams {
            session,
            enable_stable_row_ids: stable_row_ids,
            auto_cleanup: None,
            ..WriteParams::default()
        };
        Dataset::write(reader(writer.batch(&Rows::new())), TABLE, Some(params)).await.unwrap();
        writer
    }

    /// A new one each time, so that no cache hides a file that is gone.
    fn session(&self) -> Arc<Session> {
        Arc::new(Session::new(1 << 20, 1 << 20, self.registry.clone()))
    }

    pub(crate) async fn open(&self) -> Dataset {
        DatasetBuilder::from_uri(TABLE).with_session(self.session()).load().await.unwrap()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    fn batch(&self, rows: &Rows) -> RecordBatch {
        let times: TimestampMicrosecondArray = rows.values().map(|row| Some(row.time?.timestamp_micros())).collect();
        RecordBatch::try_from_iter_with_nullable([
            ("id", Arc::new(Int64Array::from_iter_values(rows.keys().copied())) as ArrayRef, false),
            ("ts", Arc::new(times), true),
            (self.text, Arc::new(StringArray::from_iter_values(rows.values().map(|row| &row.marker))), true),
            ("owner", Arc::new(StringArray::from_iter_values(rows.keys().map(|id| owner_of(*id)))), true),
        ])
        .unwrap()
    }

    fn new_rows(&mut self, ages: &[Option<i64>], now: Timestamp) -> Rows {
        // No later append has any of these rows' owners.
        self.serial += ROWS_OF_AN_OWNER;
        let row = |age: &Option<i64>| {
            self.serial += 1;
            (
                self.serial,
                Row { time: age.map(|age| now - TimeDelta::hours(age)), marker: format!("<row {}>", self.serial) },
            )
        };
        ages.iter().map(row).collect()
    }

    async fn restore(&mut self, back: usize, model: &mut Model) {
        let Some((version, rows)) = model.earlier_version(back) else { return };
        let mut table = self.open().await.checkout_version(version).await.unwrap();
        table.restore().await.unwrap();
        self.text = if table.schema().field("text").is_some() { "text" } else { "words" };
        model.live = rows;
    }

    /// Makes the write, and makes it to the model's live rows too.
    pub(crate) async fn write(&mut self, write: &Write, model: &mut Model, now: Timestamp) {
        let (mut table, live) = (self.open().await, &mut model.live);
        let appending = WriteParams { mode: WriteMode::Append, auto_cleanup: None, ..WriteParams::default() };
        let mut chosen = live.clone();
        if let Write::Delete(rows) | Write::Update(rows) | Write::Retime(rows, _) = write {
            chosen.retain(|id, _| rows.has(*id));
        }
        match write {
            Write::Delete(_) | Write::Update(_) | Write::Retime(..) | Write::Index { .. } if chosen.is_empty() => {}
            Write::Append(ages) => {
                let rows = self.new_rows(ages, now);
                table.append(reader(self.batch(&rows)), Some(appending)).await.unwrap();
                live.extend(rows);
            }
            Write::Delete(_) => {
                table.delete(&among(&chosen)).await.unwrap();
                live.retain(|id, _| !chosen.contains_key(id));
            }
            Write::Update(_) => {
                self.serial += 1;
                let value = format!("'<row ' || CAST(id AS string) || ' at {}>'", self.serial);
                let update = UpdateBuilder::new(Arc::new(table)).update_where(&among(&chosen)).unwrap();
                update.set(self.text, &value).unwrap().build().unwrap().execute().await.unwrap();
                chosen.iter_mut().for_each(|(id, row)| row.marker = format!("<row {id} at {}>", self.serial));
                live.extend(chosen);
            }
            Write::Retime(_, age) => {
                chosen.values_mut().for_each(|row| row.time = Some(now - TimeDelta::hours(*age)));
                let mut merge = MergeInsertBuilder::try_new(Arc::new(table), vec!["id".to_owned()]).unwrap();
                let merge = merge.when_matched(WhenMatched::UpdateAll).when_not_matched(WhenNotMatched::DoNothing);
                let merge = merge.write_mode(lance::dataset::MergeInsertWriteMode::RewriteColumns).try_build().unwrap();
                merge.execute_reader(reader(self.batch(&chosen).project(&[0, 1]).unwrap())).await.unwrap();
                live.extend(chosen);
            }
            Write::AddOrDropColumn if table.schema().field("extra").is_some() => {
                table.drop_columns(&["extra"]).await.unwrap()
            }
            Write::AddOrDropColumn => {
                let column = Arc::new(Schema::new(vec![Field::new("extra", DataType::Int64, true)]));
                table.add_columns(NewColumnTransform::AllNulls(column), None, None).await.unwrap();
            }
            Write::RenameColumn => {
                let renamed = if self.text == "text" { "words" } else { "text" };
                table
                    .alter_columns(&[ColumnAlteration::new(self.text.to_owned()).rename(renamed.to_owned())])
                    .await
                    .unwrap();
                self.text = renamed;
            }
            Write::Index { bitmap } => {
                let (kind, built_in) = if *bitmap {
                    (IndexType::Bitmap, BuiltinIndexType::Bitmap)
                } else {
                    (IndexType::BTree, BuiltinIndexType::BTree)
                };
                let params = ScalarIndexParams::for_builtin(built_in);
                table.create_index(&[self.text], kind, Some("by_marker".to_owned()), &params, true).await.unwrap();
            }
            Write::Compact => drop(compact_files(&mut table, CompactionOptions::default(), None).await.unwrap()),
            Write::Tag if self.tags.insert(table.version_id()) => {
                table.tags().create(&format!("v{}", table.version_id()), table.version_id()).await.unwrap();
            }
            Write::Tag => {}
            Write::Untag => {
                for version in std::mem::take(&mut self.tags) {
                    table.tags().delete(&format!("v{version}")).await.unwrap();
                }
            }
            Write::Stall(Some(age)) => {
                let (rows, insert) = (self.new_rows(&[Some(*age)], now), InsertBuilder::new(Arc::new(table.clone())));
                let transaction =
                    insert.with_params(&appending).execute_uncommitted(vec![self.batch(&rows)]).await.unwrap();
                self.stalled = Some((table, Uncommitted::Append(Box::new(transaction), rows)));
            }
            Write::Stall(None) => {
                let mut results = Vec::new();
                for task in plan_compaction(&table, &CompactionOptions::default()).await.unwrap().compaction_tasks() {
                    results.push(task.execute(&table).await.unwrap());
                }
                self.stalled = Some((table, Uncommitted::Compaction(results)));
            }
            Write::Restore(back) => Box::pin(self.restore(*back, model)).await,
            // It may well lose to what has happened meanwhile.
            Write::Resume => match self.stalled.take() {
                Some((mut stale, Uncommitted::Compaction(results))) => {
                    let remap = Arc::new(DatasetIndexRemapperOptions::default());
                    drop(commit_compaction(&mut stale, results, remap, &CompactionOptions::default()).await);
                }
                Some((stale, Uncommitted::Append(transaction, rows))) => {
                    live.extend(
                        CommitBuilder::new(Arc::new(stale))
                            .execute(*transaction)
                            .await
                            .map(|_| rows)
                            .unwrap_or_default(),
                    );
                }
                None => {}
            },
        }
    }
}

/// A version's rows, in order of id and with any doubles. `by_index` finds them through the index on their markers.
pub(crate) async fn read(version: &Dataset, by_index: bool) -> lance::Result<Vec<(i64, Row)>> {
    let (mut scan, text) = (version.scan(), &version.schema().fields[2].name);
    if by_index {
        scan.filter(&format!("{text} >= '<'"))?;
    }
    let batch = scan.try_into_batch().await?;
    let (ids, markers) = (batch.column(0).as_primitive::<Int64Type>(), batch.column(2).as_string::<i32>());
    let times = batch.column(1).as_primitive::<TimestampMicrosecondType>();
    let row = |at| {
        let time = times.is_valid(at).then(|| Timestamp::from_timestamp_micros(times.value(at))).flatten();
        (ids.value(at), Row { time, marker: markers.value(at).to_owned() })
    };
    let mut rows: Vec<_> = (0..batch.num_rows()).map(row).collect();
    rows.sort_by_key(|(id, _)| *id);
    Ok(rows)
}
