//! The pure decisions that all engines share.

use std::time::Duration;

use chrono::TimeDelta;
use lake_engine::{Batch, Fate, Merger, Part, PartId, Snapshot, Timestamp};

fn parts(rows: &[u64]) -> Vec<Part> {
    let part = |(id, &rows)| {
        let mut part = Part::default();
        (part.id, part.rows, part.bytes, part.merge_class) = (PartId(id), rows, rows * 100, Some(0));
        part
    };
    (0..).zip(rows).map(part).collect()
}

fn groups(parts: &[Part], budget: Option<u64>) -> Vec<Vec<u64>> {
    let mut merger = Merger::new(budget);
    merger.merge(parts);
    let groups = merger.into_batches().into_iter().flat_map(|batch: Batch| batch.groups);
    groups.map(|group| group.parts.iter().map(|id| id.0).collect()).collect()
}

#[test]
fn a_large_part_is_not_rewritten_for_a_few_new_rows() {
    assert_eq!(groups(&parts(&[10_000, 10, 10, 10]), None), [[1, 2, 3]]);
    assert!(groups(&parts(&[10_000, 30]), None).is_empty());
}

#[test]
fn parts_of_different_classes_or_of_none_stay_apart() {
    let mut parts = parts(&[10; 6]);
    for (part, class) in parts.iter_mut().zip([Some(1), Some(2), None, Some(1), Some(2), None]) {
        part.merge_class = class;
    }
    assert_eq!(groups(&parts, None), [[0, 3], [1, 4]]);
}

#[test]
fn a_part_is_rewritten_alone_once_a_tenth_of_it_is_deleted() {
    let mut parts = parts(&[900_000, 900_000]);
    (parts[0].deleted_rows, parts[1].deleted_rows) = (100_000, 100_001);
    assert_eq!(groups(&parts, None), [[1]]);
}

#[test]
fn wide_rows_bound_a_group_by_its_bytes() {
    let mut parts = parts(&[120; 6]);
    parts.iter_mut().for_each(|part| part.bytes = 120 << 20);
    assert_eq!(groups(&parts, None), [&[0, 1, 2, 3][..], &[4, 5]]);

    parts.iter_mut().for_each(|part| part.bytes = 128 << 20);
    assert!(groups(&parts, None).is_empty(), "each is finished");
}

#[test]
fn a_budget_smaller_than_the_group_still_makes_progress() {
    assert_eq!(groups(&parts(&[10; 8]), Some(3_500)), [[0, 1, 2]]);
    assert!(groups(&parts(&[10; 8]), Some(1_999)).is_empty());
}

#[test]
fn grace_leaves_no_hole_when_a_clock_ran_backwards() {
    let now = Timestamp::UNIX_EPOCH + TimeDelta::days(1);
    let snapshots = [Some(300), Some(30), Some(200), None].map(|minutes| {
        let mut snapshot = Snapshot::default();
        snapshot.superseded_at = minutes.map(|minutes| now - TimeDelta::minutes(minutes));
        snapshot
    });
    let kept = Fate::Grace(now + TimeDelta::minutes(30));
    assert_eq!(
        Fate::of(&snapshots, Duration::from_secs(3600), now),
        [Fate::Removed, kept.clone(), kept, Fate::Current]
    );
}
