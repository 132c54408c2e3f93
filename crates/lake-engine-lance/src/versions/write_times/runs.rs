//! The times of one fragment's rows, as runs of neighbours that have the same one.

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// Beyond this many runs, neighbours within one second, then one minute and then one hour take the latest of their times.
const MANY_RUNS: usize = 256;
const ROUNDINGS: [i64; 3] = [1_000_000_000, 60_000_000_000, 3_600_000_000_000];

/// Each run's first offset, and its time in nanoseconds since 1970. The first starts at 0, and the last has no end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs(Vec<(u32, i64)>);

/// Rows in the order in which they are copied: how many in turn have each time.
#[derive(Debug, Default)]
pub(crate) struct Sequence(Vec<(u64, i64)>);

impl Runs {
    pub(crate) fn all_at(time: i64) -> Self {
        Self(vec![(0, time)])
    }

    pub(crate) fn at(&self, offset: u32) -> i64 {
        self.0[self.0.partition_point(|(first, _)| *first <= offset) - 1].1
    }

    pub(crate) fn latest(&self) -> i64 {
        self.0.iter().map(|(_, time)| *time).max().unwrap_or(i64::MAX)
    }

    /// The time of all its rows, if they have the same.
    pub(crate) fn only_time(&self) -> Option<i64> {
        if let [(_, time)] = self.0[..] { Some(time) } else { None }
    }

    /// The same times, except that the rows at `offsets` were written at `time`.
    pub(crate) fn updated(&self, offsets: &RoaringBitmap, time: i64) -> Self {
        let edges = offsets.iter().flat_map(|offset| [offset, offset.saturating_add(1)]);
        let starts: RoaringBitmap = self.0.iter().map(|(first, _)| *first).chain(edges).collect();
        let time_at = |offset| if offsets.contains(offset) { time.max(self.at(offset)) } else { self.at(offset) };
        Self::of(starts.iter().map(|first| (first, time_at(first))).collect())
    }

    fn of(mut runs: Vec<(u32, i64)>) -> Self {
        runs.dedup_by_key(|(_, time)| *time);
        for unit in ROUNDINGS {
            if runs.len() > MANY_RUNS {
                runs.dedup_by(|(_, next), (_, time)| {
                    let is_near = next.div_euclid(unit) == time.div_euclid(unit);
                    if is_near {
                        *time = (*next).max(*time);
                    }
                    is_near
                });
            }
        }
        Self(runs)
    }
}

impl Sequence {
    /// Adds the rows of a fragment that are at `offsets`.
    pub(crate) fn push(&mut self, runs: &Runs, offsets: &RoaringBitmap) {
        let ends = runs.0.iter().skip(1).map(|(first, _)| *first).chain([u32::MAX]);
        let counts =
            runs.0.iter().zip(ends).map(|((first, time), end)| (offsets.range_cardinality(*first..end), *time));
        self.0.extend(counts.filter(|(rows, _)| *rows > 0));
    }

    /// The times of the fragments that the rows have filled one after the other. `None` if their sizes do not add up.
    pub(crate) fn fill(mut self, sizes: &[u64]) -> Option<Vec<Runs>> {
        self.0.reverse();
        let mut fragments = Vec::new();
        for &size in sizes {
            let (mut runs, mut filled) = (Vec::new(), 0);
            while filled < size || runs.is_empty() {
                let (rows, time) = self.0.pop()?;
                runs.push((u32::try_from(filled).ok()?, time));
                self.0.extend((filled + rows > size).then(|| (filled + rows - size, time)));
                filled += rows;
            }
            fragments.push(Runs::of(runs));
        }
        self.0.is_empty().then_some(fragments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_times_when_they_are_copied_into_other_fragments() {
        let mut sequence = Sequence::default();
        sequence.push(&Runs::all_at(5), &RoaringBitmap::from([0, 2, 3]));
        sequence.push(&Runs::all_at(1).updated(&RoaringBitmap::from([1]), 9), &RoaringBitmap::from([0, 1, 2]));
        let fragments = sequence.fill(&[2, 4]).unwrap();
        assert_eq!(fragments, [Runs::all_at(5), Runs(vec![(0, 5), (1, 1), (2, 9), (3, 1)])]);
    }

    #[test]
    fn sizes_that_do_not_add_up_give_no_times() {
        for sizes in [&[2][..], &[4], &[3, 1], &[]] {
            assert_eq!(Sequence(vec![(3, 7)]).fill(sizes), None);
        }
    }

    #[test]
    fn many_runs_are_rounded_up_by_at_most_an_hour() {
        let time = |row: u32| i64::from(row) * 7_000_000_000;
        let runs = Runs::of((0..50_000).map(|row| (row, time(row))).collect());
        assert!(runs.0.len() <= MANY_RUNS);
        assert!((0..50_000).all(|row| (0..ROUNDINGS[2]).contains(&(runs.at(row) - time(row)))));
    }
}
