use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::{Changes, ColdTier, Column, Erasure, TimeColumn, Timestamp};

/// Records the calls that it gets, and fails one of them.
#[derive(Default)]
struct Scripted {
    calls: Vec<&'static str>,
    failure: Option<(&'static str, Error)>,
}

impl Scripted {
    fn call(&mut self, name: &'static str) -> Result<Work> {
        self.calls.push(name);
        match self.failure.take_if(|(failing, _)| *failing == name) {
            Some((_, error)) => Err(error),
            None => Ok(Work { rows_expired: (name == "expire").into(), bytes_written: 1, ..Work::default() }),
        }
    }
}

#[async_trait]
impl Table for Scripted {
    async fn columns(&mut self) -> Result<Vec<Column>> {
        Ok(Vec::new())
    }

    async fn facts(&mut self, _: &FactsOptions) -> Result<Facts> {
        Ok(Facts::default())
    }

    async fn expire(&mut self, _: &Expiry, _: &Provenance) -> Result<Work> {
        self.call("expire")
    }

    async fn compact(&mut self, _: &[Group], _: &Provenance) -> Result<Work> {
        self.call("compact")
    }

    async fn refresh_indices(&mut self, _: &Provenance) -> Result<Work> {
        self.call("refresh")
    }

    async fn clean_up(&mut self, _: Duration) -> Result<Work> {
        self.call("clean_up")
    }

    async fn reconcile(&mut self) -> Result<Work> {
        self.call("reconcile")
    }

    fn erasure(&mut self) -> Option<&mut dyn Erasure> {
        Some(self)
    }

    fn cold_tier(&mut self) -> Option<&mut dyn ColdTier> {
        Some(self)
    }
}

#[async_trait]
impl Erasure for Scripted {
    async fn scrub(&mut self, _: &Provenance) -> Result<Work> {
        self.call("scrub")
    }

    async fn remains(&mut self) -> Result<Vec<String>> {
        unreachable!()
    }

    async fn changes_since(&mut self, _: u64) -> Result<Changes> {
        unreachable!()
    }

    async fn scrub_has_lasted(&mut self, _: u64) -> Result<bool> {
        unreachable!()
    }
}

#[async_trait]
impl ColdTier for Scripted {
    async fn move_to_tier(&mut self, parts: &[PartId], _: &Location, _: &Provenance) -> Result<Work> {
        assert_eq!(parts, [PartId(9)], "the part has a new id after its compaction");
        self.call("move")
    }

    async fn recall(&mut self, _: &Provenance) -> Result<Work> {
        unreachable!()
    }

    async fn adopt(&mut self, _: &Provenance) -> Result<bool> {
        unreachable!()
    }
}

/// Lets this many checks pass.
struct Countdown(AtomicUsize);

#[async_trait]
impl Gate for Countdown {
    async fn check(&self) -> Result<(), String> {
        let left = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map(drop).map_err(|_| "closed".to_owned())
    }
}

const ALL: [&str; 7] = ["expire", "compact", "scrub", "refresh", "move", "clean_up", "reconcile"];

async fn run_all(executor: Executor<'_>, failure: Option<(&'static str, Error)>) -> (Vec<&'static str>, Outcome) {
    let (expiry, tier) = (Expiry::new(TimeColumn::new("ts", None), Timestamp::UNIX_EPOCH), Location::new("cold"));
    let steps = Steps {
        forget: None,
        expire: Some(&Selection { expiry, rules: None }),
        compact: &[Batch::default()],
        scrub: true,
        refresh_indices: true,
        moves: Some(Moves {
            tier: &tier,
            planned: &[vec![PartId(1)]],
            facts_options: FactsOptions::default(),
            replan: &|_| vec![vec![PartId(9)]],
        }),
        clean_up: Some(Duration::ZERO),
    };
    let mut table = Scripted { failure, ..Scripted::default() };
    let outcome = executor.run(&mut table, &steps).await;
    (table.calls, outcome)
}

fn continuing() -> Executor<'static> {
    Executor { on_failure: OnFailure::Continue, ..Executor::default() }
}

fn conflict() -> Error {
    Error::Conflict { location: "t".into(), reason: "busy".into() }
}

#[tokio::test]
async fn the_steps_run_in_one_order_and_their_work_adds_up() {
    let (calls, outcome) = run_all(Executor::default(), None).await;
    assert_eq!((&calls[..], outcome.into_result().unwrap().bytes_written), (&ALL[..], 7));
}

#[tokio::test]
async fn a_failure_ends_the_run_unless_the_caller_asks_to_continue() {
    let (calls, outcome) = run_all(Executor::default(), Some(("compact", conflict()))).await;
    assert_eq!((&calls[..], outcome.work.rows_expired), (&ALL[..2], 1));
    assert!(matches!(outcome.into_result(), Err(Error::Conflict { .. })));

    let (calls, outcome) = run_all(continuing(), Some(("compact", conflict()))).await;
    assert_eq!((&calls[..], outcome.work.bytes_written), (&ALL[..], 6));
    assert!(matches!(outcome.failure, Some(Error::Conflict { .. })));
}

#[tokio::test]
async fn no_step_runs_whose_safety_depends_on_one_that_failed() {
    let damaged = Error::Damaged { location: "t".into(), reason: "a file is missing".into() };
    assert_eq!(run_all(continuing(), Some(("compact", damaged))).await.0, ALL[..2]);
    assert_eq!(run_all(continuing(), Some(("clean_up", conflict()))).await.0, ALL[..6]);
    let without_scrub: Vec<_> = ALL.into_iter().filter(|step| *step != "scrub").collect();
    assert_eq!(run_all(continuing(), Some(("expire", conflict()))).await.0, without_scrub);
}

#[tokio::test]
async fn a_gate_or_a_hold_stops_the_run_even_if_the_engine_ignores_gates() {
    let (calls, outcome) = run_all(Executor { gate: Some(Arc::new(Countdown(2.into()))), ..continuing() }, None).await;
    assert_eq!((&calls[..], outcome.stopped.as_deref()), (&ALL[..2], Some("closed")));

    let (calls, outcome) = run_all(continuing(), Some(("expire", Error::Stopped { reason: "held".into() }))).await;
    assert_eq!((&calls[..], outcome.stopped.as_deref(), outcome.failure.is_none()), (&ALL[..1], Some("held"), true));
}

#[tokio::test]
async fn a_table_that_knows_no_row_rules_is_not_expired_without_them() {
    let expiry = Expiry::new(TimeColumn::new("ts", None), Timestamp::UNIX_EPOCH);
    let (selection, mut table) = (Selection { expiry, rules: Some(Arc::default()) }, Scripted::default());
    let outcome = Executor::default().run(&mut table, &Steps { expire: Some(&selection), ..Steps::default() }).await;
    assert!(matches!(outcome.failure, Some(Error::Unsupported { capability: Capability::Rules })));
    assert_eq!(table.calls, [""; 0]);
}
