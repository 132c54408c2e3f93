//! Engines that break one promise. The suite must name that promise.

use lake_engine::testing::{Fixture, MemoryEngine, Row, conformance};
use lake_engine::{Capability, Location, Result, TableEngine, async_trait};

use crate::flawed_engine::{Flaw, FlawedEngine};

/// The message that the suite panics with.
async fn rejection(engine: impl TableEngine + 'static, fixture: MemoryEngine) -> String {
    let suite = tokio::spawn(async move {
        let root = Location::new("root");
        conformance::run(&engine, &fixture, &root).await?;
        conformance::run_gate(&engine, &fixture, &root).await
    });
    let panic = match suite.await {
        Ok(result) => return format!("the suite did not panic, and returned {result:?}"),
        Err(error) => error.into_panic(),
    };
    panic.downcast_ref::<&str>().map(|text| text.to_string()).unwrap_or_else(|| *panic.downcast().unwrap())
}

async fn assert_rejected(cases: &[(Flaw, &str)]) {
    for &(flaw, promise) in cases {
        let inner = MemoryEngine::default();
        let message = rejection(FlawedEngine { inner: inner.clone(), flaw }, inner).await;
        assert!(message.contains(promise), "{flaw:?}: {message}");
    }
}

#[tokio::test]
async fn the_suite_rejects_a_broken_core() {
    assert_rejected(&[
        (Flaw::ExpiresAtTheCutoff, "expire must count the rows before the cutoff"),
        (Flaw::CleansUpWithoutGrace, "clean_up must keep what the grace period keeps"),
        (Flaw::DiscoversKnownTables, "discover_new must list exactly the tables that are not known"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_broken_cold_tier() {
    assert_rejected(&[
        (Flaw::TakesAnyTier, "locate_tier must refuse a place inside a table"),
        (Flaw::MovesNothing, "move_to_tier must move the parts that it is given"),
        (Flaw::RecallsNothing, "recall must bring back every cold part"),
        (Flaw::ReconcilesNothing, "must delete the cold files that no snapshot names"),
        (Flaw::AdoptsNothing, "an adopted table must delete the cold files that it no longer needs"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_broken_holds() {
    assert_rejected(&[
        (Flaw::MovesItsHold, "a repeated hold must keep its first pin"),
        (Flaw::ExpiresWhileHeld, "a hold must end expire with Error::Stopped"),
        (Flaw::ScrubsWhileHeld, "a hold must end scrub with Error::Stopped"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_broken_undo() {
    assert_rejected(&[
        (Flaw::ListsTheOldestRunFirst, "expiries must describe each run, newest first"),
        (Flaw::OnlyCountsTheRowsToUndo, "undo must put back exactly the rows that the run expired"),
        (Flaw::CountsAnUndoTwice, "undo must report no work when it has nothing to do"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_broken_erasure() {
    assert_rejected(&[
        (Flaw::ErasesWithoutGrace, "clean_up must keep what the grace period keeps"),
        (Flaw::ErasesByTheVersionCount, "clean_up must ignore the version count"),
        (Flaw::ReportsNoRemains, "remains must report an orphan"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_broken_history_and_a_broken_forget() {
    assert_rejected(&[
        (Flaw::SeesNoChange, "changes_since must report another program's delete"),
        (Flaw::FindsNoTrace, "traces must find a deleted row"),
        (Flaw::UndoesForgottenRows, "undo must leave out the forgotten rows"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_broken_row_rules() {
    assert_rejected(&[
        (Flaw::IgnoresRowHolds, "the shares must count each row under its hold"),
        (Flaw::IgnoresOwnExpiry, "a row's own expiry must outrank the rules"),
        (Flaw::IgnoresTheCap, "the facts must count the rows that a cap takes"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_broken_inspection() {
    assert_rejected(&[
        (Flaw::FindsNoOrphan, "inspect must list the one orphan"),
        (Flaw::FindsNoFault, "inspect must find a lost file"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_step_that_ignores_the_gate() {
    assert_rejected(&[
        (Flaw::IgnoresTheGate, "a closed gate must end expire with Error::Stopped"),
        (Flaw::CleansUpWithoutTheGate, "a closed gate must end clean_up with Error::Stopped"),
        (Flaw::ScrubsWithoutTheGate, "a closed gate must end scrub with Error::Stopped"),
    ])
    .await;
}

#[tokio::test]
async fn the_suite_rejects_a_wrapper_that_forwards_half_a_capability() {
    assert_rejected(&[(Flaw::LosesItsTiers, "an accessor for a cold tier gave None")]).await;
}

/// Has only the methods of `Fixture` that have no default.
struct MinimalFixture(MemoryEngine);

#[async_trait]
impl Fixture for MinimalFixture {
    async fn create(&self, root: &Location, name: &str) -> Result<Location> {
        self.0.create(root, name).await
    }

    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()> {
        self.0.append(table, rows).await
    }

    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()> {
        self.0.delete(table, ids).await
    }

    async fn index(&self, table: &Location) -> Result<()> {
        self.0.index(table).await
    }

    async fn tag(&self, table: &Location, name: &str) -> Result<()> {
        self.0.tag(table, name).await
    }

    async fn ids(&self, table: &Location) -> Result<Vec<i64>> {
        self.0.ids(table).await
    }
}

#[tokio::test]
async fn a_check_that_the_fixture_cannot_support_fails_and_names_the_missing_method() {
    let needs = [
        (Capability::ColdTier, "tier_uri"),
        (Capability::Erasure, "stored_ids"),
        (Capability::Inspection, "leave_orphan"),
    ];
    for (capability, method) in needs {
        let (engine, root) = (MemoryEngine::default(), Location::new("root"));
        let result = conformance::run_capability(&engine, &MinimalFixture(engine.clone()), &root, capability).await;
        let message = result.unwrap_err().to_string();
        assert!(message.contains(&format!("needs `Fixture::{method}`")), "{capability}: {message}");
    }
}
