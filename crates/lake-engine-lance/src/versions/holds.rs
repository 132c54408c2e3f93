//! A hold is stored as a tag. Lance's own cleanup keeps the tagged version, and lake removes nothing at all from a
//! table that has such a tag.

use lake_engine::Error;

use super::refs::Ref;
use crate::failure::AttemptResult;

/// The start of a hold's tag, followed by the hold's name. It is a stored format.
pub(crate) const TAG: &str = "lake-hold-";

/// The names of the holds among these tags.
pub(crate) fn holds(refs: &[Ref]) -> Vec<String> {
    refs.iter()
        .filter(|found| !found.is_branch)
        .filter_map(|tag| Some(tag.name.strip_prefix(TAG)?.to_owned()))
        .collect()
}

pub(crate) fn unless_held(refs: &[Ref]) -> AttemptResult<()> {
    match holds(refs).first() {
        Some(name) => Err(Error::Stopped { reason: format!("the table is on hold, by its tag {TAG}{name}") }.into()),
        None => Ok(()),
    }
}
