//! Remembers the times of a table's fragments, so that each is read once.

use std::collections::HashMap;
use std::sync::Arc;

use lake_engine::Timestamp;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance_table::format::Fragment;

use crate::cold::is_cold;
use crate::failure::message_of;
use crate::parallel;
use crate::time::column::TimeField;
use crate::time::scan::{Due, SCANS_AT_ONCE, Times, scan};
use crate::versions::files::Files;

/// What is known of one fragment.
#[derive(Clone, Debug)]
pub(crate) struct Surveyed {
    /// Stands for everything that the times depend on. A fragment without one is read each time.
    pub(crate) key: Option<String>,
    pub(crate) times: Times,
    pub(crate) due: Due,
}

/// What has been learned so far.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// By key.
    times: HashMap<String, Times>,
    /// The fragments that straddled the last cutoff, so that planning and expiring read them once between them.
    straddlers: HashMap<(String, Timestamp), Due>,
    /// The times in the last survey, by content.
    contents: HashMap<String, Times>,
    /// The same for the fragments that lake has made of those since.
    derived: HashMap<String, Times>,
    /// The time field of the last survey.
    field: String,
    /// Why each cold fragment that could not be read could not, by content. None is tried twice.
    unread: HashMap<String, String>,
}

impl Ranges {
    pub(crate) fn remembering(times: impl IntoIterator<Item = (String, Times)>) -> Self {
        Self { times: times.into_iter().collect(), ..Self::default() }
    }

    /// Notes that `new`, whose files lake has just written, has exactly the live rows of `sources`.
    pub(crate) fn derive(&mut self, sources: &[Fragment], new: &Fragment) {
        let times = sources.iter().map(|source| self.contents.get(&content_of(source)).copied());
        if let Some(times) = times.reduce(|a, b| Some(a?.and(b?))).flatten() {
            self.derived.insert(content_of(new), times);
        }
    }

    /// For when the table may have been replaced: unlike a key, a content does not tell files of one name apart.
    pub(crate) fn forget_contents(&mut self) {
        self.contents.clear();
        self.derived.clear();
    }

    /// Why the last survey counted none of some cold fragments' rows as due.
    pub(crate) fn unread(&self) -> Option<String> {
        let cause = self.unread.values().min()?;
        Some(format!("no row expires in {} of its cold fragments, which cannot be read: {cause}", self.unread.len()))
    }

    /// Surveys `fragments`, reading only those that are new or changed, or that straddle the cutoff.
    pub(crate) async fn survey(
        &mut self,
        fragments: &[FileFragment],
        files: &Files,
        field: &TimeField,
        cutoff: Timestamp,
    ) -> lance::Result<Vec<Surveyed>> {
        let mut next = Self { field: format!("{:?}", field.identity), ..Self::default() };
        if next.field != self.field {
            self.forget_contents();
        }
        let (mut states, mut scans, shared) = (Vec::new(), Vec::new(), Arc::new(field.clone()));
        for fragment in fragments {
            let (key, content) = (key_of(fragment.metadata(), files, field), content_of(fragment.metadata()));
            let times = key.as_ref().and_then(|key| self.times.get(key).or(self.derived.get(&content))).copied();
            let straddler = || self.straddlers.get(&(key.clone()?, cutoff)).cloned();
            let known = times.and_then(|times| Some((times, times.due(cutoff).or_else(straddler)?)));
            let known = known.map(Ok).or_else(|| self.unread.get(&content).map(|cause| Err(cause.clone())));
            if known.is_none() {
                scans.push(Box::pin(learn(fragment.clone(), shared.clone(), cutoff)));
            }
            states.push((key, content, times, known));
        }

        let (mut learned, mut surveyed) = (parallel::run(scans, SCANS_AT_ONCE).await.into_iter(), Vec::new());
        for (fragment, (key, content, old, known)) in fragments.iter().zip(states) {
            let found = match known {
                Some(known) => known,
                None => match learned.next().ok_or_else(|| lance::Error::internal("a fragment was not scanned"))? {
                    // A tier that is down holds up only its own rows.
                    Err(error) if fragment.metadata().files.iter().any(is_cold) => Err(message_of(&error)),
                    found => Ok(found?),
                },
            };
            let (times, due) = match found {
                Ok((times, due)) => (Some(times), due),
                Err(cause) => {
                    next.unread.insert(content.clone(), cause);
                    (old, Due::None)
                }
            };
            if let Some((key, times)) = key.clone().zip(times) {
                if matches!(due, Due::Some(_)) {
                    next.straddlers.insert((key.clone(), cutoff), due.clone());
                }
                next.times.insert(key, times);
                next.contents.insert(content, times);
            }
            surveyed.push(Surveyed { key: times.and(key), times: times.unwrap_or_default(), due });
        }
        *self = next;
        Ok(surveyed)
    }
}

async fn learn(fragment: FileFragment, field: Arc<TimeField>, cutoff: Timestamp) -> lance::Result<(Times, Due)> {
    let (times, offsets) = scan(&fragment, &field, cutoff, FragReadConfig::default()).await?;
    Ok((times, times.due(cutoff).unwrap_or(Due::Some(Arc::new(offsets)))))
}

/// What a manifest says of a fragment's rows. It leaves out the id, which a new fragment gets only as it is committed.
fn content_of(fragment: &Fragment) -> String {
    let files: Vec<_> =
        fragment.referenced_lance_files().map(|file| (file.base_id, &file.path, &file.fields)).collect();
    format!("{files:?} {:?}", fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id)))
}

/// A fragment keeps its id through updates, column replacements and restores, and a recreated table starts its ids
/// again. Its files' names tell these apart, and their sizes and times catch a writer that reuses names.
fn key_of(fragment: &Fragment, files: &Files, field: &TimeField) -> Option<String> {
    if !fragment.overlays.is_empty() {
        return None;
    }
    let mut content = Vec::new();
    for file in &fragment.files {
        let stored = files.data_file(file)?;
        content.push((&file.path, &file.fields[..], &file.column_indices[..], stored.bytes, stored.modified));
    }
    let deletions = fragment.deletion_file.as_ref().map(|file| (file.read_version, file.id, file.num_deleted_rows));
    let described = serde_json::to_vec(&(&field.identity, fragment.id, content, deletions)).ok()?;
    Some(blake3::hash(&described).to_hex()[..32].to_owned())
}
