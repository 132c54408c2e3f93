//! Finds out why an index cannot be opened. Lance's own refresh and remap pass over such an index and report success.

use lance::Dataset;
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::InvertedIndexParams;
use lance_table::format::IndexMetadata;
use prost::Message;

use super::index_coverage::{column_of, needs_files};
use crate::failure::{AttemptResult, Failure, message_of};
use crate::notices::Warning;
use crate::storage::bucket;
use crate::storage::footers::should_have_footer;
use crate::storage::table_store::TableStore;

/// Why lake cannot use a segment that is whole, if it cannot. It fails if the segment is damaged, or the store fails.
pub(crate) async fn why_unusable(
    store: &TableStore,
    dataset: &Dataset,
    segment: &IndexMetadata,
) -> AttemptResult<Option<Warning>> {
    if !needs_files(segment) {
        return Ok(None);
    }
    let (name, column) = (segment.name.clone(), column_of(dataset, segment)?);
    let Err(error) = Box::pin(dataset.open_generic_index(&column, &segment.uuid, &NoOpMetricsCollector)).await else {
        return Ok(None);
    };
    if segment.base_id.is_none() {
        check_files(store, segment).await?;
    }
    if let Some(tokenizer) = missing_tokenizer(segment) {
        return Ok(Some(Warning::UnknownTokenizer { name, tokenizer }));
    }
    if bucket::is_of_a_store(&error) || error.is_not_found() {
        return Err(error.into());
    }
    Ok(Some(Warning::IndexUnreadable { name, cause: message_of(&error) }))
}

/// The segment's tokenizer, if it has one that lake lacks or has no language model for.
fn missing_tokenizer(segment: &IndexMetadata) -> Option<String> {
    let details =
        segment.index_details.as_ref().filter(|details| details.type_url.ends_with("InvertedIndexDetails"))?;
    let tokenizer = InvertedIndexDetails::decode(&details.value[..]).ok()?.base_tokenizer?;
    InvertedIndexParams::default().base_tokenizer(tokenizer.clone()).build().is_err().then_some(tokenizer)
}

/// Fails if a file of the segment is missing, or does not end as a Lance file does.
async fn check_files(store: &TableStore, segment: &IndexMetadata) -> AttemptResult<()> {
    let directory = format!("_indices/{}", segment.uuid);
    let listed = store.list(Some(&directory)).await?;
    let mut expected = segment.files.iter().flatten().map(|file| format!("{directory}/{}", file.path));
    let is_listed = |path: &String| listed.iter().any(|file| store.relative(&file.location) == path);
    if let Some(path) = expected.find(|path| !is_listed(path)).or(listed.is_empty().then(|| directory.clone())) {
        return Err(Failure::from(lance::Error::not_found(format!("{path} of the index `{}`", segment.name))));
    }
    let files = listed.iter().map(|file| (store.relative(&file.location).to_owned(), file.size));
    match store.without_footer(&Vec::from_iter(files.filter(|(path, _)| should_have_footer(path)))).await?.first() {
        None => Ok(()),
        Some(path) => {
            let reason = format!("this file of the index `{}` is empty, cut short or overwritten", segment.name);
            Err(lance::Error::corrupt_file_named(path, reason).into())
        }
    }
}
