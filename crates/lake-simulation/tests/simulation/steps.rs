//! What can happen to a table.

use proptest::collection::vec;
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub(crate) retained_versions: u64,
    pub(crate) stable_row_ids: bool,
    /// Whether the cold tier shares the table's bucket, where the server does the copying.
    pub(crate) near_tier: bool,
}

/// The live rows whose id leaves this remainder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Every(pub(crate) i64, pub(crate) i64);

impl Every {
    pub(crate) fn has(self, id: i64) -> bool {
        id % self.0 == self.1
    }

    /// A filter has no arithmetic, so this lists more ids than a seed makes.
    pub(crate) fn filter(self) -> String {
        let ids: Vec<_> = (0..2000).filter(|id| self.has(*id)).map(|id| id.to_string()).collect();
        format!("id IN ({})", ids.join(", "))
    }
}

/// Ages are in hours.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Append(Vec<Option<i64>>),
    Delete(Every),
    Update(Every),
    /// Replaces the time column in place, so that fragments keep their ids.
    Retime(Every, i64),
    AddOrDropColumn,
    RenameColumn,
    Index {
        bitmap: bool,
    },
    Compact,
    Tag,
    Untag,
    /// Writes the files of a compaction, or of an append of rows of this age, and does not commit them yet.
    Stall(Option<i64>),
    Resume,
    /// Restores the version that is so many before the newest, or else the oldest that is whole.
    Restore(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Sweep {
        grace: bool,
    },
    Purge {
        grace: bool,
    },
    /// What a server does between sweeps. `maintain --watch` runs the same code, with no lease.
    Watch {
        grace: bool,
    },
    /// Forgets an owner that the table has had, which this number chooses.
    Forget(usize),
    Undo,
    Recall,
    Hold,
    Release,
}

/// Which store calls a fault counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calls {
    All,
    Writes,
    Commits,
    Deletes,
    ColdCopies,
}

#[derive(Clone, Debug)]
pub(crate) enum Strike {
    /// This call and the next few fail. `after` they have taken effect.
    Error {
        after: bool,
        times: usize,
    },
    Crash {
        after: bool,
    },
    /// The store reports success, and keeps other bytes than it was given.
    Corrupt,
    /// lake stalls at the call while another program writes.
    Between(Write),
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) calls: Calls,
    pub(crate) skip: usize,
    pub(crate) strike: Strike,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Write(Write),
    Lake(Command, Option<Fault>),
    /// Enough one-row commits to give a watcher work, and then the watcher.
    Burst {
        grace: bool,
        fault: Option<Fault>,
    },
    Wait {
        hours: i64,
    },
    Policy {
        hot_days: i64,
        more_days: i64,
        erase: bool,
    },
    Tier(bool),
    /// Gives the rule of this number its rows and days, or removes it.
    Rule(u8, Option<(Every, i64)>),
    /// Holds these rows, or releases the oldest such hold.
    HoldRows(Option<Every>),
}

fn every() -> impl Strategy<Value = Every> {
    (2..6_i64, 0..6_i64).prop_map(|(divisor, rest)| Every(divisor, rest % divisor))
}

fn write() -> impl Strategy<Value = Write> {
    let ages = (0..240_i64, vec(prop::option::weighted(0.97, 0..48_i64), 1..8))
        .prop_map(|(start, ages)| ages.into_iter().map(|age| Some(start + age?)).collect());
    prop_oneof![
        8 => ages.prop_map(Write::Append),
        3 => every().prop_map(Write::Delete),
        2 => every().prop_map(Write::Update),
        2 => (every(), 0..240_i64).prop_map(|(rows, age)| Write::Retime(rows, age)),
        1 => Just(Write::AddOrDropColumn),
        1 => Just(Write::RenameColumn),
        2 => any::<bool>().prop_map(|bitmap| Write::Index { bitmap }),
        1 => Just(Write::Compact),
        1 => Just(Write::Tag),
        1 => Just(Write::Untag),
        2 => prop::option::weighted(0.3, 0..240_i64).prop_map(Write::Stall),
        2 => Just(Write::Resume),
        2 => (1..6_usize).prop_map(Write::Restore),
    ]
}

fn fault() -> impl Strategy<Value = Fault> {
    let place = prop_oneof![
        2 => (Just(Calls::All), 0..12_usize),
        3 => (Just(Calls::All), 0..120_usize),
        3 => (Just(Calls::Writes), 0..8_usize),
        4 => (Just(Calls::Commits), prop_oneof![Just(0), 0..4_usize]),
        2 => (Just(Calls::Deletes), 0..6_usize),
    ];
    let strike = prop_oneof![
        (any::<bool>(), prop_oneof![3 => Just(1), 1 => 2..12_usize])
            .prop_map(|(after, times)| Strike::Error { after, times }),
        any::<bool>().prop_map(|after| Strike::Crash { after }),
        write().prop_map(Strike::Between),
    ];
    prop_oneof![
        9 => (place, strike).prop_map(|((calls, skip), strike)| Fault { calls, skip, strike }),
        1 => Just(Fault { calls: Calls::ColdCopies, skip: 0, strike: Strike::Corrupt }),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let command = prop_oneof![
        12 => any::<bool>().prop_map(|grace| Command::Sweep { grace }),
        3 => prop::bool::weighted(0.2).prop_map(|grace| Command::Purge { grace }),
        2 => any::<bool>().prop_map(|grace| Command::Watch { grace }),
        3 => (0..100_usize).prop_map(Command::Forget),
        5 => Just(Command::Undo),
        1 => Just(Command::Recall),
        1 => Just(Command::Hold),
        2 => Just(Command::Release),
    ];
    let policy = (1..4_i64, 0..8_i64, prop::bool::weighted(0.3));
    prop_oneof![
        10 => write().prop_map(Step::Write),
        10 => (command, prop::option::weighted(0.7, fault())).prop_map(|(command, fault)| Step::Lake(command, fault)),
        1 => (any::<bool>(), prop::option::weighted(0.7, fault())).prop_map(|(grace, fault)| Step::Burst { grace, fault }),
        2 => (1..72_i64).prop_map(|hours| Step::Wait { hours }),
        1 => policy.prop_map(|(hot_days, more_days, erase)| Step::Policy { hot_days, more_days, erase }),
        1 => prop::bool::weighted(0.7).prop_map(Step::Tier),
        2 => (0..3_u8, prop::option::weighted(0.75, (every(), 1..12_i64))).prop_map(|(number, rule)| Step::Rule(number, rule)),
        1 => prop::option::weighted(0.6, every()).prop_map(Step::HoldRows),
    ]
}

pub(crate) fn history() -> impl Strategy<Value = (Setup, Vec<Step>)> {
    let setup = (1..4_u64, prop::bool::weighted(0.3), any::<bool>()).prop_map(
        |(retained_versions, stable_row_ids, near_tier)| Setup { retained_versions, stable_row_ids, near_tier },
    );
    (setup, vec(step(), 12..32))
}
