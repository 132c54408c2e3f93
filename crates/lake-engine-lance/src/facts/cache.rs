//! What the engine remembers of a table between runs.
//!
//! Nothing here is trusted on its own: a [`Shape`] holds only while its fingerprint matches a fresh listing, and a
//! part's times only while its key matches the fragment.

use std::collections::BTreeSet;

use lake_engine::{Cache, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cold::Summary;
use crate::time::scan::Times;
use crate::versions::refs::Ref;

/// Change it with the layout or the meaning of anything below, the way times are read included.
const FORMAT: &str = "lake-engine-lance cache 3";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// When Lance's cleanup last ran to its end.
    pub(crate) cleaned_at: Option<Timestamp>,
    /// The data files that Lance could not merge into a readable one, so that it is not tried every night.
    pub(crate) unmergeable: BTreeSet<String>,
    /// The fingerprint of the versions and refs that the table was last reconciled with.
    pub(crate) reconciled: Option<String>,
    pub(crate) shape: Option<Shape>,
}

/// Everything in a table's facts that listing its versions does not tell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// Of the listings of versions, tags and branches, and of the time column and the tier that were asked for.
    pub(crate) fingerprint: String,
    pub(crate) seen_at: Timestamp,
    pub(crate) parts: Vec<PartShape>,
    pub(crate) refs: Vec<Ref>,
    pub(crate) scrubbed_below: u64,
    pub(crate) needs_scrub: bool,
    pub(crate) indices: Vec<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) stored_bytes: u64,
    pub(crate) cold: Summary,
    pub(crate) leftovers_due: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartShape {
    pub(crate) id: u64,
    pub(crate) rows: u64,
    pub(crate) deleted_rows: u64,
    pub(crate) bytes: u64,
    pub(crate) cold_bytes: u64,
    pub(crate) movable_bytes: u64,
    pub(crate) class: Option<u64>,
    pub(crate) unindexed: bool,
    pub(crate) remapped: bool,
    pub(crate) fragile: bool,
    pub(crate) key: Option<String>,
    pub(crate) times: Times,
}

impl Memory {
    /// A cache that is damaged or of another format fails its checksum, and is as good as none.
    pub(crate) fn decode(cache: &Cache) -> Option<Self> {
        let (sum, body) = cache.as_bytes().split_first_chunk()?;
        (*sum == blake3::derive_key(FORMAT, body)).then(|| serde_json::from_slice(body).ok())?
    }

    /// Makes the next facts look at the table again. The parts' times are kept.
    pub(crate) fn forget_fingerprint(&mut self) {
        if let Some(shape) = &mut self.shape {
            shape.fingerprint.clear();
        }
    }

    pub(crate) fn encode(&self) -> Option<Cache> {
        let body = serde_json::to_vec(self).ok()?;
        Some(Cache::new([&blake3::derive_key(FORMAT, &body)[..], &body].concat()))
    }
}
