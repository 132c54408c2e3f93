//! The mark that a scrub stores in the table's config, which tells which versions may still hold deleted rows.

use lance::dataset::transaction::Operation;
use lance_index::is_system_index;
use lance_table::format::{IndexMetadata, Manifest};
use serde::{Deserialize, Serialize};

use crate::versions::loaded::set_config;

const KEY: &str = "lake.scrubbed";

/// The JSON of this struct is a stored format. A table that was never scrubbed has the default value.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct ScrubMark {
    /// Versions below this number may hold rows that the scrub removed.
    pub(crate) below: u64,
    /// An index that was built from a version below this number may also hold those rows.
    pub(crate) indices_from: u64,
    /// False if another writer removed rows while the scrub ran, so that the scrub missed them.
    pub(crate) whole: bool,
    /// Whether the scrub has left no dictionary value that no row used.
    #[serde(default)]
    pub(crate) has_pruned_dictionaries: bool,
}

impl ScrubMark {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let mark = manifest.config.get(KEY).and_then(|text| serde_json::from_str::<Self>(text).ok());
        mark.filter(|mark| mark.below <= manifest.version).unwrap_or_default()
    }

    pub(crate) fn operation(self) -> Operation {
        set_config([(KEY, Some(&serde_json::json!(self).to_string()))])
    }

    /// The name of an index that was built from a version before the scrub. A writer with an old handle can commit one
    /// afterwards.
    pub(crate) fn stale_index(self, segments: &[IndexMetadata]) -> Option<&str> {
        let has_files = |segment: &IndexMetadata| !segment.files.as_ref().is_some_and(Vec::is_empty);
        let is_stale = |segment: &&IndexMetadata| segment.dataset_version < self.indices_from && has_files(segment);
        segments.iter().filter(|segment| !is_system_index(segment)).find(is_stale).map(|segment| segment.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::{KEY, ScrubMark};

    #[test]
    fn the_mark_of_format_1_is_read() {
        let mark: ScrubMark = serde_json::from_str(r#"{"below":7,"indices_from":5,"whole":true}"#).unwrap();
        assert_eq!((KEY, mark.below, mark.indices_from, mark.whole), ("lake.scrubbed", 7, 5, true));
    }
}
