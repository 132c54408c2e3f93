//! The empty files by which a forget, a repair and a rollback make themselves known to other runs of lake. Their names are a
//! stored format.

use chrono::TimeDelta;
use lake_engine::{Timestamp, wall_clock};
use object_store::ObjectMeta;

const DIRECTORY: &str = "_refs/lake/";
/// For how long a commit that has announced itself keeps cleanups away. After that it is taken to have been killed.
pub(crate) const REUSE_LASTS: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The versions below this one may have rows of the erasure request.
    Forgot(u64, String),
    /// This version is about to name files that only old versions have named.
    Reusing(u64),
    /// A repair set files aside at this time, in seconds since 1970.
    SetAside(i64),
}

impl Mark {
    pub(crate) fn path(&self) -> String {
        match self {
            Self::Forgot(version, request) => format!("{DIRECTORY}forgot-{version}-{request}"),
            Self::Reusing(version) => format!("{DIRECTORY}reusing-{version}"),
            Self::SetAside(seconds) => format!("{DIRECTORY}aside-{seconds}"),
        }
    }

    /// `ref_file` is from a listing of the table's `_refs`.
    pub(crate) fn of(ref_file: &ObjectMeta) -> Option<Self> {
        match ref_file.location.as_ref().rsplit_once(DIRECTORY)?.1.split_once('-')? {
            ("forgot", rest) => {
                let (version, request) = rest.split_once('-')?;
                Some(Self::Forgot(version.parse().ok()?, request.to_owned()))
            }
            ("reusing", version) => version.parse().ok().map(Self::Reusing),
            ("aside", seconds) => seconds.parse().ok().map(Self::SetAside),
            _ => None,
        }
    }

    pub(crate) fn set_aside_at(&self) -> Option<Timestamp> {
        if let Self::SetAside(seconds) = self { Timestamp::from_timestamp(*seconds, 0) } else { None }
    }
}

/// Whether a commit after version `base` may name files that a cleanup from that version takes for garbage.
pub(crate) fn is_reusing_after(base: u64, ref_files: &[ObjectMeta]) -> bool {
    ref_files.iter().any(|file| {
        matches!(Mark::of(file), Some(Mark::Reusing(version)) if version > base)
            && wall_clock() - file.last_modified < REUSE_LASTS
    })
}
