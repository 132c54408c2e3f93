//! Chooses the parts that move to the cold tier.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use lake_engine::{Batch, Location, Part, PartId, Timestamp};

/// The most bytes that one commit moves, which bounds the work that a kill wastes.
const BATCH_BYTES: u64 = 4 << 30;

/// Where old data goes, and when.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tiering {
    /// The cold tier.
    pub tier: Location,
    /// How long a row stays hot.
    pub hot_for: TimeDelta,
}

impl Tiering {
    /// Data moves to `tier` once it is wholly older than `hot_for`.
    pub fn new(tier: Location, hot_for: TimeDelta) -> Self {
        Self { tier, hot_for }
    }

    /// When the part will have been hot for long enough. A row with no time is never old, and keeps its part hot.
    pub(crate) fn moves_at(&self, part: &Part) -> Option<Timestamp> {
        let is_movable = part.movable_bytes > 0 && part.null_times + part.unreadable_times == 0;
        part.time.filter(|_| is_movable).map(|time| time.max + self.hot_for)
    }
}

/// The parts that one commit moves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Move {
    pub(crate) parts: Vec<PartId>,
    pub(crate) bytes: u64,
}

/// The moves that follow `compact`. The id of a group's first part stands for the whole group.
///
/// A part that is `waiting` for a later sweep's compaction stays hot, since a cold part is never compacted.
pub(crate) fn moves(due: &[&Part], compact: &[Batch], waiting: &HashSet<PartId>) -> Vec<Move> {
    let groups = compact.iter().flat_map(|batch| &batch.groups);
    let group_of: HashMap<_, _> = groups.flat_map(|group| group.parts.iter().map(move |id| (*id, group))).collect();
    let mut moves: Vec<Move> = Vec::new();
    for part in due.iter().filter(|part| !waiting.contains(&part.id)) {
        let bytes = match group_of.get(&part.id) {
            Some(group) if group.parts[0] != part.id => continue,
            Some(group) => group.bytes,
            None => part.movable_bytes,
        };
        match moves.last_mut().filter(|last| last.bytes + bytes <= BATCH_BYTES) {
            Some(last) => {
                last.parts.push(part.id);
                last.bytes += bytes;
            }
            None => moves.push(Move { parts: vec![part.id], bytes }),
        }
    }
    moves
}
