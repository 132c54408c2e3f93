//! The promises of [`TableEngine`] and [`Table`](crate::Table), as checks that panic when one is broken.
//!
//! [`run`] checks all that an engine has. [`run_core`], [`run_gate`] and [`run_capability`] each check one part, so that
//! an engine can have a test for each, and can require it.
//!
//! The checks make their own tables under `root`, and leave them there. The engine's own policy must keep fewer than 20
//! snapshots. An error of the engine or the fixture that a check did not expect is returned.

mod cold_tier;
mod core;
mod erasure;
mod forget;
mod gate;
mod holds;
mod inspection;
mod lifecycle;
mod recovery;
mod repetition;
mod rules;
mod step;
mod suite;
mod undo;

use self::suite::Suite;
use super::Fixture;
use crate::{Capability, Error, Location, Result, TableEngine};

/// Checks the core, each capability that the engine's tables hand out, and the gate unless the engine ignores it. `root`
/// must be empty.
///
/// # Panics
///
/// If the engine breaks a promise.
pub async fn run(engine: &dyn TableEngine, fixture: &dyn Fixture, root: &Location) -> Result<()> {
    run_core(engine, fixture, root).await?;
    let suite = Suite { engine, fixture, root };
    for &capability in Capability::ALL {
        if suite.has(capability).await? {
            run_capability(engine, fixture, root, capability).await?;
        }
    }
    if suite.checks_gates().await? { run_gate(engine, fixture, root).await } else { Ok(()) }
}

/// Checks the methods that belong to no capability. `root` must be empty.
///
/// # Panics
///
/// If the engine breaks a promise.
pub async fn run_core(engine: &dyn TableEngine, fixture: &dyn Fixture, root: &Location) -> Result<()> {
    let suite = Suite { engine, fixture, root };
    suite.check_core().await?;
    suite.check_repetition().await
}

/// Checks that every step asks [the gate](crate::OpenOptions::gate).
///
/// # Panics
///
/// If a step does not.
pub async fn run_gate(engine: &dyn TableEngine, fixture: &dyn Fixture, root: &Location) -> Result<()> {
    Suite { engine, fixture, root }.check_gate().await
}

/// Checks the promises of one capability. One that involves a second, such as that a hold stops a scrub, is checked if the
/// engine has the second.
///
/// # Panics
///
/// If the engine breaks a promise, or lacks the capability.
pub async fn run_capability(
    engine: &dyn TableEngine,
    fixture: &dyn Fixture,
    root: &Location,
    capability: Capability,
) -> Result<()> {
    let suite = Suite { engine, fixture, root };
    let result = match capability {
        Capability::ColdTier => suite.check_cold_tier().await,
        Capability::Holds => suite.check_holds().await,
        Capability::Undo => suite.check_undo().await,
        Capability::Erasure => suite.check_erasure().await,
        Capability::Inspection => suite.check_inspection().await,
        Capability::Forget => suite.check_forget().await,
        Capability::Rules => suite.check_rules().await,
        Capability::Recovery => suite.check_recovery().await,
        Capability::Lifecycle => suite.check_lifecycle().await,
    };
    if let Err(Error::Unsupported { capability }) = result {
        panic!("an accessor for {capability} gave None: implement it, and forward it in a wrapper");
    }
    result
}
