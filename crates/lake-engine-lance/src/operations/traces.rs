//! Searches every version's data files for the rows that selectors choose, deleted or not.

use std::collections::HashSet;
use std::sync::Arc;

use lake_engine::{Error, Key, Selector, Traces};
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance::dataset::transaction::Operation;
use lance_table::format::Fragment;

use super::compact::dictionaries;
use super::scrub::has_replaced_values;
use crate::failure::{AttemptResult, Failure};
use crate::select;
use crate::storage::table_store::History;
use crate::table::LanceTable;
use crate::versions::commit_log::CommitKind;
use crate::versions::loaded::{LoadedVersion, checkout};
use crate::versions::scrub_mark::ScrubMark;

/// A longer history is not searched to its end, since a scrub costs less than reading it.
const MAX_VERSIONS: usize = 200;

/// A fragment's data files, each with the ids of the fields that it is read for.
type FragmentFiles = Vec<(String, Vec<i32>)>;

impl LanceTable {
    pub(crate) async fn try_traces(&mut self, selectors: &[Selector]) -> AttemptResult<Vec<Traces>> {
        let history = self.list_versions().await?;
        let latest = self.load_latest_in(&history).await?;
        let (mut traces, mut searched) = (vec![Traces::Absent; selectors.len()], HashSet::new());
        search(&latest.dataset, selectors, &mut searched, &mut traces).await?;
        // A dictionary's unused value may be all that is left of a row, and a scrub takes it out.
        if dictionaries::can_prune(&latest.dataset)
            && !self.is_scrubbed(&latest).await?
            && !Box::pin(dictionaries::with_unused_values(&latest.dataset)).await?.is_empty()
        {
            traces.iter_mut().for_each(|found| *found = Traces::Possible.max(*found));
        }
        if self.has_never_lost_a_row(&latest, &history).await? {
            return Ok(traces);
        }
        // An index keeps the words and values of deleted rows, even when no data file has them any more.
        let mut is_searchable = latest.dataset.manifest().index_section.is_none();
        is_searchable &= history.versions().len() <= MAX_VERSIONS;
        for version in history.versions().iter().rev().take(MAX_VERSIONS).skip(1) {
            let read = async {
                let dataset = checkout(&self.store, &latest.dataset, version).await?;
                search(&dataset, selectors, &mut searched, &mut traces).await?;
                AttemptResult::Ok(dataset.manifest().index_section.is_none())
            };
            match read.await {
                Ok(has_no_index) => is_searchable &= has_no_index,
                Err(Failure::Final(Error::NoSuchColumn { .. } | Error::BadSelector { .. })) => is_searchable = false,
                Err(failure) if failure.is_missing() || failure.is_damaged() || failure.is_too_new() => {
                    is_searchable = false;
                }
                Err(failure) => return Err(failure),
            }
        }
        let at_least = if is_searchable { Traces::Absent } else { Traces::Possible };
        Ok(traces.into_iter().map(|found| found.max(at_least)).collect())
    }

    /// Whether the history is complete since the table was made or scrubbed, and only added rows.
    async fn has_never_lost_a_row(&mut self, latest: &LoadedVersion, history: &History) -> AttemptResult<bool> {
        let (first, count) = (history.versions()[0].number, history.versions().len());
        if count > MAX_VERSIONS {
            return Ok(false);
        }
        if first > 1 {
            return Ok(first == ScrubMark::of(latest.dataset.manifest()).below && self.is_scrubbed(latest).await?);
        }
        let log = self.commit_log.read(latest, history, 2).await?;
        Ok(log.len() + 1 == count && log.iter().all(|commit| commit.kind == CommitKind::KeepsRows))
    }
}

/// Raises `traces` by what this version has, apart from the files that have been `searched`.
async fn search(
    dataset: &Dataset,
    selectors: &[Selector],
    searched: &mut HashSet<FragmentFiles>,
    traces: &mut [Traces],
) -> AttemptResult<()> {
    let shared = Arc::new(dataset.clone());
    let is_new = |fragment: &&Fragment| {
        let files = fragment.referenced_lance_files().map(|file| (file.path.clone(), file.fields.to_vec()));
        searched.insert(files.collect())
    };
    let with_deleted_rows =
        |fragment: &Fragment| FileFragment::new(shared.clone(), Fragment { deletion_file: None, ..fragment.clone() });
    let fragments: Vec<_> = dataset.iter_fragments().filter(is_new).map(with_deleted_rows).collect();
    let found = select::scan(dataset.schema(), &fragments, selectors).await?;
    let predicate = match Box::pin(dataset.read_transaction()).await.map(|found| found.map(|it| it.operation)) {
        Ok(Some(Operation::Delete { predicate, .. })) => predicate,
        // Lance refuses the compactions of its old releases, and those have no predicate.
        Ok(_) | Err(lance::Error::InvalidInput { .. }) => String::new(),
        Err(error) => return Err(error.into()),
    };
    let hides_values = dataset.iter_fragments().any(has_replaced_values(dataset));
    for ((selector, rows), traces) in selectors.iter().zip(found).zip(traces) {
        // Beside another column's name, a small number is more likely a coincidence.
        let is_mentioned = mentions(&predicate, selector);
        if !rows.is_empty() || is_mentioned && names_a_column(&predicate, selector) {
            *traces = Traces::Found;
        } else if hides_values || is_mentioned {
            *traces = Traces::Possible.max(*traces);
        }
    }
    Ok(())
}

/// Whether a delete's predicate, which its version keeps, has one of the selector's values as a literal.
fn mentions(predicate: &str, selector: &Selector) -> bool {
    let unescaped = predicate.replace("''", "\0");
    let mut texts = unescaped.split('\'').skip(1).step_by(2).map(|text| text.replace('\0', "'"));
    let words = predicate.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let keys = |word: &str| {
        [word.parse().ok().map(Key::Integer), word.parse().ok().map(uuid::Uuid::into_bytes).map(Key::Uuid)]
    };
    // lake's own predicates have a time, whose parts are no literals.
    let has_literals = predicate.contains(['=', '(']);
    has_literals
        && (texts.any(|text| selector.matches(Key::Text(&text)))
            || words.flat_map(keys).flatten().any(|key| selector.matches(key)))
}

fn names_a_column(predicate: &str, selector: &Selector) -> bool {
    let words = |text: &str| {
        let words =
            text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect::<HashSet<_>>()
    };
    selector.columns().iter().any(|column| words(column).is_subset(&words(predicate)))
}
