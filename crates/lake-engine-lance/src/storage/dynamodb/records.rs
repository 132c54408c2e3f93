//! Reads and writes one Lance table's records, in the layout that Lance gives them.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::AttributeValue;
use futures::{Stream, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

const PAGE: i32 = 500;
/// Higher numbers are detached versions, which are no part of the table's history.
const LAST_VERSION: u64 = i64::MAX.cast_unsigned();
/// Lance's records do not say which bucket they belong to. lake's records do, in this attribute, which Lance ignores.
const BUCKET_ATTRIBUTE: &str = "lake_bucket";

#[derive(Clone)]
pub(crate) struct CommitRecords {
    pub(crate) client: Client,
    pub(crate) table: String,
    pub(crate) bucket: String,
    pub(crate) base: Path,
    pub(crate) store: Arc<dyn ObjectStore>,
}

impl std::fmt::Debug for CommitRecords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Records({})", self.table)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) version: u64,
    pub(super) path: Path,
    pub(super) size: Option<u64>,
    pub(super) bucket: Option<String>,
}

impl Record {
    pub(super) fn is_staged(&self) -> bool {
        self.path.extension() != Some("manifest")
    }

    /// The manifest's final path. A staged manifest has that path plus a suffix.
    pub(super) fn final_path(&self) -> lance::Result<Path> {
        let stem = self.path.as_ref().rsplit_once(".manifest").map_or(self.path.as_ref(), |(stem, _)| stem);
        Ok(Path::parse(format!("{stem}.manifest"))?)
    }

    fn of(item: &HashMap<String, AttributeValue>) -> Option<Self> {
        let text = |name: &str| item.get(name)?.as_s().ok();
        let number = |name: &str| item.get(name)?.as_n().ok()?.parse().ok();
        let (version, path) = (number("version")?, Path::parse(text("path")?).ok()?);
        Some(Self { version, path, size: number("size"), bucket: text(BUCKET_ATTRIBUTE).cloned() })
    }
}

fn text(value: impl ToString) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

fn number(value: u64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

impl CommitRecords {
    fn key(&self, version: u64) -> HashMap<String, AttributeValue> {
        HashMap::from([("base_uri".to_owned(), text(&self.base)), ("version".to_owned(), number(version))])
    }

    fn parse(&self, item: &HashMap<String, AttributeValue>) -> lance::Result<Record> {
        let version = item.get("version").and_then(|version| version.as_n().ok()).map_or("?", String::as_str);
        let unreadable = || format!("the DynamoDB table `{}` has no readable path for version {version}", self.table);
        Record::of(item).ok_or_else(|| lance::Error::io(unreadable()))
    }

    pub(super) async fn get(&self, version: u64) -> lance::Result<Option<Record>> {
        let request = self.client.get_item().table_name(&self.table).set_key(Some(self.key(version)));
        let found = request.consistent_read(true).send().await.map_err(|error| self.failure(&error))?;
        found.item().map(|item| self.parse(item)).transpose()
    }

    /// Streams every record, oldest first, one page at a time.
    pub(super) fn pages(&self) -> impl Stream<Item = lance::Result<Vec<Record>>> + '_ {
        stream::try_unfold(Some(None), move |start| async move {
            let Some(start) = start else { return Ok(None) };
            let page = (self.client.query().table_name(&self.table).consistent_read(true))
                .key_condition_expression("base_uri = :base AND #version <= :last")
                .expression_attribute_names("#version", "version")
                .expression_attribute_values(":base", text(&self.base))
                .expression_attribute_values(":last", number(LAST_VERSION))
                .set_exclusive_start_key(start)
                .limit(PAGE)
                .send()
                .await
                .map_err(|error| self.failure(&error))?;
            let records = page.items().iter().map(|item| self.parse(item)).collect::<lance::Result<_>>()?;
            Ok(Some((records, page.last_evaluated_key.map(Some))))
        })
    }

    /// Points a version's record at `path`, provided that the record now has the path `replaced`, or does not exist if
    /// that is `None`. Returns false if the condition fails.
    ///
    /// When a new record's request is repeated because the response was lost, it finds its own record and succeeds
    /// again.
    pub(super) async fn put(
        &self,
        version: u64,
        path: &Path,
        size: u64,
        replaced: Option<&Path>,
    ) -> lance::Result<bool> {
        let condition =
            if replaced.is_some() { "#path = :path" } else { "attribute_not_exists(#path) OR #path = :path" };
        let request = (self.client.put_item().table_name(&self.table).set_item(Some(self.key(version))))
            .item("path", text(path))
            .item("size", number(size))
            .item("committer", text("lake"))
            .item(BUCKET_ATTRIBUTE, text(&self.bucket))
            .condition_expression(condition)
            .expression_attribute_names("#path", "path")
            .expression_attribute_values(":path", text(replaced.unwrap_or(path)));
        self.met_condition(request.send().await)
    }

    /// Deletes a record. Returns false if it has changed or is already gone.
    pub(super) async fn delete(&self, record: &Record) -> lance::Result<bool> {
        let request = (self.client.delete_item().table_name(&self.table).set_key(Some(self.key(record.version))))
            .condition_expression("#path = :path")
            .expression_attribute_names("#path", "path")
            .expression_attribute_values(":path", text(&record.path));
        self.met_condition(request.send().await)
    }

    /// The size of a file in the bucket. None only if the store says that there is no such file.
    pub(super) async fn size_of(&self, path: &Path) -> lance::Result<Option<u64>> {
        match self.store.head(path).await {
            Ok(file) => Ok(Some(file.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the record's manifest is in the bucket. A manifest moves from its staged path to its final path, so they
    /// are checked in that order.
    pub(super) async fn has_manifest(&self, record: &Record) -> lance::Result<bool> {
        Ok(self.size_of(&record.path).await?.is_some()
            || record.is_staged() && self.size_of(&record.final_path()?).await?.is_some())
    }

    fn met_condition<T, E: ProvideErrorMetadata + StdError + 'static>(
        &self,
        result: Result<T, SdkError<E>>,
    ) -> lance::Result<bool> {
        match result {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
            Err(error) => Err(self.failure(&error)),
        }
    }

    fn failure<E: ProvideErrorMetadata + StdError + 'static>(&self, error: &SdkError<E>) -> lance::Error {
        let table = format!("the DynamoDB table `{}`", self.table);
        // The response to a bad signature quotes the request and its session token after the first line.
        let message = error.message().and_then(|message| message.lines().next()).unwrap_or_default();
        lance::Error::io(match (error.code(), error) {
            (Some("ResourceNotFoundException"), _) => format!("{table} does not exist"),
            (Some(code), _) => format!("{table} refused a request ({code}: {message})"),
            (None, SdkError::TimeoutError(_)) => format!("{table} did not answer within its time limit"),
            (None, _) => {
                let root = std::iter::successors(Some(error as &dyn StdError), |&error| error.source()).last();
                format!("cannot reach {table}: {}", root.map(ToString::to_string).unwrap_or_default())
            }
        })
    }
}
