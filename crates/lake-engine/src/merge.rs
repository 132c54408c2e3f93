use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use crate::{Part, PartId, RowRules, TimeColumn, Timestamp};

/// A merge stops growing a part at this many rows or bytes.
const TARGET_ROWS: u64 = 1 << 20;
const TARGET_BYTES: u64 = 512 << 20;
/// A part with this many rows or bytes is finished, and is not merged again. Merging it would gain little, and an engine
/// may have to hold it in memory whole.
const FINISHED_ROWS: u64 = TARGET_ROWS / 2;
const FINISHED_BYTES: u64 = TARGET_BYTES / 4;
/// The most that one commit rewrites, and so the most that a kill or a conflict wastes.
const BATCH_BYTES: u64 = 1 << 30;
/// A part in which more than this percentage of the rows is deleted is rewritten, even if there is nothing to merge it with.
pub(crate) const DELETED_PERCENT: u64 = 10;

/// While a table is busy, a part joins only a merge of this many times its rows.
const FAN_IN: u64 = 6;
/// Merging this many parts always pays, which bounds the parts of a table whose commits are large.
const MANY_PARTS: u64 = 48;

/// What decides whether a merge pays in a busy table, each as the bytes that could be rewritten at the same cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergeCosts {
    /// What one more part adds to each commit: its entry in the snapshot's list, and its share of the table's scans.
    pub per_part: u64,
    /// What a compaction costs however little it rewrites.
    pub per_merge: u64,
}

/// Parts to rewrite as one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The parts, in order of id.
    pub parts: Vec<PartId>,
    /// The bytes that their live rows take.
    pub bytes: u64,
    /// How to divide the rows among several new parts, so that each of those can later be dropped whole. It only saves
    /// work, so an engine may ignore it.
    pub split: Option<Split>,
    /// What gives the rows the due times and the lifetimes that a split compares.
    pub row_rules: Option<Arc<RowRules>>,
}

/// Where to cut the rows of a [`Group`]. A row belongs to the piece after the last cut that it has reached. The rows with
/// nothing to compare belong to the last piece.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// At these ascending times: the rows' due times if the group has row rules, and else their own.
    ByTime(TimeColumn, Vec<Timestamp>),
    /// At these ascending [lifetimes](crate::RowRules::lifetime_of).
    ByLifetime(TimeColumn, Vec<TimeDelta>),
}

impl Group {
    /// A group of these parts.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Self {
        let mut group = Self::default();
        for part in parts {
            group.parts.push(part.id);
            group.bytes += part.bytes_of(part.rows);
        }
        group.parts.sort_unstable();
        group
    }
}

/// The groups of one [`Table::compact`](crate::Table::compact) call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The groups.
    pub groups: Vec<Group>,
    /// How many snapshots the call makes.
    pub snapshots: u64,
}

impl Batch {
    /// How many parts the batch replaces.
    pub fn parts(&self) -> u64 {
        self.groups.iter().map(|group| group.parts.len() as u64).sum()
    }

    /// The bytes that the batch rewrites.
    pub fn bytes(&self) -> u64 {
        self.groups.iter().map(|group| group.bytes).sum()
    }
}

/// Chooses the parts to merge, so that no row is rewritten often.
///
/// A part is merged only into one at least half as large again. However small and frequent the appends, a row is
/// therefore rewritten a number of times that is logarithmic in the size of a finished part.
#[derive(Clone, Debug)]
pub struct Merger {
    budget: u64,
    batches: Vec<Batch>,
    deferred_bytes: u64,
    /// Set once only the merges that pay are wanted.
    costs: Option<MergeCosts>,
}

impl Merger {
    /// A merger that rewrites at most `budget` bytes, if one is given.
    pub fn new(budget: Option<u64>) -> Self {
        Self { budget: budget.unwrap_or(u64::MAX), batches: Vec::new(), deferred_bytes: 0, costs: None }
    }

    /// From now on, plans only the merges that already pay for themselves in a table that keeps getting commits.
    pub(crate) fn only_what_pays(&mut self, costs: MergeCosts) {
        self.costs = Some(costs);
    }

    /// Plans the compaction of `parts`, any of which may end up together.
    pub fn merge<'a>(&mut self, parts: impl IntoIterator<Item = &'a Part>) {
        self.merge_period(parts, None, |_| DELETED_PERCENT);
    }

    /// Plans the compaction of `parts`, whose newest rows fall in one period of time.
    ///
    /// A part that spans half the period is most likely the result of an earlier merge, and joins only a group four
    /// times its size. `deleted_percent` gives the share of deleted rows at which a part is rewritten even so.
    pub fn merge_period<'a>(
        &mut self,
        parts: impl IntoIterator<Item = &'a Part>,
        period: Option<TimeDelta>,
        deleted_percent: impl Fn(&Part) -> u64,
    ) {
        let mut classes: BTreeMap<u64, Vec<&Part>> = BTreeMap::new();
        for part in parts {
            if let Some(class) = part.merge_class {
                classes.entry(class).or_default().push(part);
            }
        }
        let has_many_deletes = |part: &Part| part.has_more_deleted_than(deleted_percent(part));
        let too_large = |part: &Part, total: u64| match part.time.zip(period) {
            Some((time, period)) if time.max - time.min >= period / 2 => part.rows * 4 > total,
            _ => part.rows * 3 > total * 2,
        };
        for class in classes.into_values() {
            let (finished, open): (Vec<_>, Vec<_>) = class.into_iter().partition(|part| is_finished(part));
            if let Some(costs) = self.costs {
                let paying = runs(open, TARGET_BYTES).into_iter().filter_map(|run| that_pays(run, costs));
                paying.for_each(|group| self.add(&group));
                continue;
            }
            for part in finished.into_iter().filter(|part| has_many_deletes(part)) {
                self.add(&[part]);
            }
            for mut run in runs(open, TARGET_BYTES) {
                loop {
                    let (count, total) = (run.len(), run.iter().map(|part| part.rows).sum());
                    run.retain(|part| has_many_deletes(part) || !too_large(part, total));
                    if run.len() == count {
                        break;
                    }
                }
                if run.len() > 1 || run.iter().any(|part| has_many_deletes(part)) {
                    self.add(&run);
                }
            }
        }
    }

    /// The bytes that would have been rewritten but for the budget.
    pub fn deferred_bytes(&self) -> u64 {
        self.deferred_bytes
    }

    /// The planned groups, cut into one batch for each commit.
    pub fn into_batches(self) -> Vec<Batch> {
        self.batches
    }

    fn add(&mut self, parts: &[&Part]) {
        let wanted = Group::of(parts.iter().copied()).bytes;
        // If the budget does not cover the group, merge some of it. Otherwise a small budget would never compact anything.
        let affordable = runs(parts.to_vec(), self.budget)
            .into_iter()
            .filter(|run| run.len() > 1 || parts.len() == 1)
            .map(|run| (Group::of(run.iter().copied()), run))
            .find(|(group, _)| group.bytes <= self.budget);
        let Some((group, run)) = affordable else {
            self.deferred_bytes += wanted;
            return;
        };
        self.budget -= group.bytes;
        self.deferred_bytes += wanted - group.bytes;

        let snapshots = 1 + run.iter().map(|part| part.extra_snapshots).max().unwrap_or(0);
        match self.batches.last_mut() {
            Some(batch) if batch.bytes() + group.bytes <= BATCH_BYTES => {
                batch.snapshots = batch.snapshots.max(snapshots);
                batch.groups.push(group);
            }
            _ => self.batches.push(Batch { groups: vec![group], snapshots }),
        }
    }
}

fn is_finished(part: &Part) -> bool {
    part.rows >= FINISHED_ROWS || part.bytes_of(part.rows) >= FINISHED_BYTES
}

/// The largest merge of the smallest `parts` that costs no more than leaving them apart has cost so far.
///
/// Parts that came one to a commit have been listed and scanned n²/2 times. Waiting until that equals the cost of the
/// merge spends at most twice what the best choice would, however many commits follow.
fn that_pays(mut parts: Vec<&Part>, costs: MergeCosts) -> Option<Vec<&Part>> {
    parts.sort_by_key(|part| part.rows);
    let (mut rows, mut bytes, mut best) = (0, 0, None);
    for (count, part) in (1_u64..).zip(&parts) {
        (rows, bytes) = (rows + part.rows, bytes + part.bytes_of(part.rows));
        let pays = count >= MANY_PARTS || count * count * costs.per_part / 2 >= costs.per_merge + bytes;
        if pays && part.rows * FAN_IN <= rows {
            best = Some(count as usize);
        }
    }
    parts.truncate(best?);
    Some(parts)
}

/// Cuts `parts` into runs that each fit one part of at most `max_bytes`.
fn runs(parts: Vec<&Part>, max_bytes: u64) -> Vec<Vec<&Part>> {
    let mut runs: Vec<Vec<&Part>> = Vec::new();
    let (mut rows, mut bytes) = (0, 0);
    for part in parts {
        let size = part.bytes_of(part.rows);
        (rows, bytes) = (rows + part.rows, bytes + size);
        match runs.last_mut() {
            Some(run) if rows <= TARGET_ROWS && bytes <= max_bytes => run.push(part),
            _ => {
                runs.push(vec![part]);
                (rows, bytes) = (part.rows, size);
            }
        }
    }
    runs
}
