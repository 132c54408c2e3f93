use super::*;

fn plan(facts: &Facts, situation: &Situation) -> Pass {
    let subject = Subject::Table { leaves_cleanup_to_sweeps: true };
    Pass::plan(facts, subject, situation, &|merger, parts| merger.merge(parts))
}

fn part(id: u64, rows: u64, row_bytes: u64) -> Part {
    Part { id: PartId(id), rows, bytes: 2000 + rows * row_bytes, merge_class: Some(0), ..Part::default() }
}

/// With about the costs of a Lance table.
fn table(parts: impl IntoIterator<Item = Part>) -> Facts {
    let merge_costs = crate::MergeCosts { per_part: 4181, per_merge: 2 << 20 };
    Facts { parts: parts.into_iter().collect(), merge_costs, ..Facts::default() }
}

fn groups(facts: &Facts, situation: &Situation) -> Vec<Vec<u64>> {
    let groups = plan(facts, situation).compact.into_iter().flat_map(|batch| batch.groups);
    groups.map(|group| group.parts.iter().map(|id| id.0).collect()).collect()
}

/// The rows rewritten for each row written, and the most parts, if the watcher visits after every ten commits.
fn beside_an_appender(commits: u64, row_bytes: u64) -> (f64, usize) {
    let (mut facts, mut rewritten, mut most_parts) = (table([]), 0, 0);
    for id in (0..commits).step_by(10) {
        facts.parts.extend((id..id + 10).map(|id| part(id, 1, row_bytes)));
        most_parts = most_parts.max(facts.parts.len());
        for group in groups(&facts, &Situation::default()) {
            let rows = facts.parts.extract_if(.., |part| group.contains(&part.id.0)).map(|part| part.rows).sum();
            facts.parts.push(part(group[0], rows, row_bytes));
            rewritten += rows;
        }
    }
    (rewritten as f64 / commits as f64, most_parts)
}

#[test]
fn a_busy_table_keeps_few_parts_and_rewrites_a_row_only_a_few_times() {
    for (commits, row_bytes, most_rewrites) in [(5000, 1536, 3.0), (100_000, 1536, 4.5), (5000, 100_000, 3.0)] {
        let (rewrites, most_parts) = beside_an_appender(commits, row_bytes);
        assert!(rewrites <= most_rewrites && most_parts <= 80, "{commits} of {row_bytes}: {rewrites}, {most_parts}");
    }
}

#[test]
fn a_few_parts_are_merged_only_once_the_table_is_idle_and_the_allowance_lasts() {
    let merges = |count, is_idle, may_rewrite_early| {
        let facts = table((0..count).map(|id| part(id, 1, 100)));
        groups(
            &facts,
            &Situation {
                occasion: if is_idle { Occasion::Idle } else { Occasion::Busy },
                may_rewrite_early,
                ..Situation::default()
            },
        )
        .len()
    };
    assert_eq!([merges(12, true, true), merges(12, false, true), merges(12, true, false)], [1, 0, 0]);
    assert_eq!(merges(5, true, true), 0);
}

#[test]
fn a_part_that_a_writer_is_changing_is_left_alone_until_a_third_of_it_is_deleted() {
    let mut facts = table((0..40).map(|id| part(id, 2, 100)).chain([part(40, 1000, 100)]));
    let situation =
        Situation { changing: [PartId(7), PartId(40)].into(), may_rewrite_early: true, ..Situation::default() };
    let others = Vec::from_iter((0..40).filter(|id| *id != 7));
    facts.parts[40].deleted_rows = 400;
    assert_eq!(groups(&facts, &situation), std::slice::from_ref(&others));
    facts.parts[40].deleted_rows = 500;
    assert_eq!(groups(&facts, &situation), [vec![40], others]);
}

#[test]
fn a_table_whose_writer_would_fail_is_not_compacted() {
    let mut facts = table((0..100).map(|id| part(id, 1, 100)));
    facts.unattended_blocker = Some(Notice::new("client_cannot_retry", "an old client"));
    let plan = plan(&facts, &Situation { occasion: Occasion::Idle, may_rewrite_early: true, ..Situation::default() });
    assert!(plan.compact.is_empty() && !plan.has_more, "{plan:?}");
}
