//! Cuts the groups that keep losing races into smaller ones.
//!
//! A write to any fragment of a group undoes that group's rewrite. Beside steady upserts, a large group would never win.
//! Of many small ones, only those that were written to lose.

use lake_engine::{Group, PartId};

use crate::versions::loaded::LoadedVersion;

/// The fragments in a piece of the last round.
pub(super) const SMALLEST: usize = 8;
const LARGER: usize = 32;

/// The groups as they are in the first two rounds, since one lost race may be chance. After that, their pieces.
pub(crate) fn for_round(round: usize, groups: &[Group], latest: Option<&LoadedVersion>) -> Vec<Group> {
    let Some(latest) = latest.filter(|_| round >= 2) else { return groups.to_vec() };
    let exists = |part: &PartId| u32::try_from(part.0).is_ok_and(|id| latest.dataset.fragment_bitmap().contains(id));
    let mut pieces = Vec::new();
    for group in groups {
        if group.parts.len() <= SMALLEST {
            pieces.push(group.clone());
            continue;
        }
        let parts: Vec<_> = group.parts.iter().copied().filter(exists).collect();
        let size = if round == 2 && parts.len() > 4 * LARGER { LARGER } else { SMALLEST };
        pieces.extend(parts.chunks(size).filter(|parts| parts.len() > 1).map(|parts| {
            let mut piece = Group::default();
            piece.parts = parts.to_vec();
            piece
        }));
    }
    pieces
}
