//! Each seed is a random history of one table: its writers, its operator and lake, with faults in lake's store calls.
//! A model of its rows and versions is checked after every step. `LAKE_SEEDS=FROM..TO` chooses the seeds.
//!
//! A seed fixes the steps. Lance names files at random and works on several threads, so a fault may land elsewhere on
//! another run.

#![cfg(test)]
#![recursion_limit = "256"]

mod ledger;
mod model;
mod steps;
mod store;
mod world;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::world::World;

const QUICK: Range<u64> = 0..24;
const STACK_BYTES: usize = 64 << 20;

fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}

fn run(seed: u64, tally: &Mutex<BTreeMap<&'static str, u64>>) -> Result<(), String> {
    let max_shrink_iters = setting("LAKE_SHRINK").map_or(0, |count| count.parse().unwrap());
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&steps::history(), |(setup, steps)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let seen = runtime.block_on(Box::pin(async {
            let mut world = World::new(setup, seed % 4 == 3).await;
            for step in &steps {
                Box::pin(world.take(step)).await;
            }
            Box::pin(world.settle(seed as usize)).await
        }));
        seen.into_iter().for_each(|event| *tally.lock().unwrap().entry(event).or_default() += 1);
        Ok(())
    });
    result.map_err(|failure| {
        format!("seed {seed}: {}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

#[test]
#[expect(clippy::print_stdout, reason = "the long run reports what it has exercised")]
fn no_history_of_faults_loses_returns_or_doubles_a_row() {
    let range =
        |text: String| text.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap()).unwrap();
    let seeds = setting("LAKE_SEEDS").map_or(QUICK, range);
    let (queue, tally, failures) = (Mutex::new(seeds.clone()), Mutex::default(), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = { queue.lock().unwrap().next() } {
            if let Err(failure) = run(seed, &tally) {
                println!("{failure}");
                failures.lock().unwrap().push(seed);
            }
        }
    };
    // Some of a seed's time goes to waiting for a retry.
    let threads = 2 * std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        }
    });
    let (tally, failures) = (tally.into_inner().unwrap(), failures.into_inner().unwrap());
    println!("seeds {seeds:?}: {tally:#?}");
    assert!(failures.is_empty(), "{} seeds failed: {failures:?}", failures.len());
    for event in [
        "expiry",
        "expiry with rules",
        "expiry beside held rows",
        "expiry by written age",
        "move",
        "undo",
        "erasure",
        "crash",
        "error",
        "a write in between",
        "restore",
        "a watcher's compaction",
        "a watcher's cleanup",
        "a forget done",
        "a purge done",
        "a policy's erasure done",
    ] {
        assert!(seeds.clone().count() < QUICK.count() || tally.contains_key(event), "no seed had any {event}");
    }
}
