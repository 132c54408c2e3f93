//! What a table's other programs keep in its directory, and the options with which an operator describes them.

pub(crate) mod namespace;

use std::collections::BTreeMap;

use lake_engine::Error;

use crate::layout::TANTIVY_INDEX;
use crate::releases::LanceRelease;
use crate::versions::files::FileListing;

/// What an operator has said about the table's other programs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientOptions {
    /// Replaces what lake has found out about the table's writers.
    pub(crate) oldest_lance: Option<LanceRelease>,
    shift_row_offsets: bool,
    pub(crate) compact_unattended: bool,
}

impl ClientOptions {
    pub(crate) fn parse(given: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut options = Self::default();
        given.iter().try_for_each(|(name, value)| options.set(name, value)).map(|()| options)
    }

    /// The names are stored in catalogs, so they must not change.
    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let refuse = |reason: String| Error::BadOption { name: name.to_owned(), reason };
        let flag = || value.parse().map_err(|_| refuse(format!("must be true or false, not `{value}`")));
        match name {
            "oldest_lance" => {
                let invalid = |_| refuse(format!("must be a release of Lance, such as 14 or 0.39, not `{value}`"));
                self.oldest_lance = Some(value.parse().map_err(invalid)?);
            }
            "shift_row_offsets" => self.shift_row_offsets = flag()?,
            "compact_unattended" => self.compact_unattended = flag()?,
            _ => return Err(refuse("is not an option of the Lance engine".to_owned())),
        }
        Ok(())
    }

    /// Whether rows must keep their positions, so that none may be deleted, rewritten or moved.
    pub(crate) fn pins_rows(self, files: &FileListing) -> bool {
        !self.shift_row_offsets && files.contains(TANTIVY_INDEX)
    }
}
