//! The promises of [`TableEngine`] and [`Table`](crate::Table), as checks that panic when one is broken.
//!
//! [`run`] checks all that an engine says of itself. [`run_core`] and [`run_capability`] each check one part, so that
//! an engine can have a test for each.
//!
//! The checks make their own tables under `root`, and leave them there. The engine's own policy must keep fewer than 20
//! snapshots. An error of the engine or the fixture that a check did not expect is returned.

mod cold_tier;
mod core;
mod core_additions;
mod erasure;
mod forget;
mod gate;
mod history;
mod holds;
mod inspection;
mod rules;
mod step;
mod suite;
mod undo;
mod unsupported;

use self::suite::Suite;
use super::Fixture;
use crate::{Capability, Error, Location, Result, Support, TableEngine};

/// Checks the core, and then each capability by what the engine [answers](TableEngine::supports). `root` must be empty.
///
/// | answer | what is checked |
/// |---|---|
/// | [`Support::Yes`] | the capability's promises |
/// | [`Support::No`] | that its methods fail with [`Error::Unsupported`] and change nothing |
/// | [`Support::Unknown`] | nothing |
///
/// # Panics
///
/// If the engine breaks a promise.
pub async fn run(engine: &dyn TableEngine, fixture: &dyn Fixture, root: &Location) -> Result<()> {
    run_core(engine, fixture, root).await?;
    for &capability in Capability::ALL {
        match engine.supports(capability) {
            Support::Yes => run_capability(engine, fixture, root, capability).await?,
            Support::No => Suite { engine, fixture, root }.check_unsupported(capability).await?,
            Support::Unknown => {}
        }
    }
    Ok(())
}

/// Checks the methods that belong to no capability. `root` must be empty.
///
/// An engine that answers [`Support::Unknown`] for every capability may be older than [`TableEngine::supports`], so it
/// gets only the checks that the first release had.
///
/// # Panics
///
/// If the engine breaks a promise.
pub async fn run_core(engine: &dyn TableEngine, fixture: &dyn Fixture, root: &Location) -> Result<()> {
    let suite = Suite { engine, fixture, root };
    suite.check_core().await?;
    if Capability::ALL.iter().any(|&capability| engine.supports(capability) != Support::Unknown) {
        suite.check_core_additions().await?;
    }
    Ok(())
}

/// Checks the promises of one capability, whatever the engine answers for it.
///
/// A promise that involves a second capability, such as that a hold stops a scrub, is checked if the engine answers
/// [`Support::Yes`] for the second.
///
/// # Panics
///
/// If the engine breaks a promise, or lacks a method of the capability.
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
        Capability::Gate => suite.check_gate().await,
        Capability::History => suite.check_history().await,
        Capability::Forget => suite.check_forget().await,
        Capability::Rules => suite.check_rules().await,
    };
    if let Err(Error::Unsupported { capability }) = result {
        panic!("a method for {capability} failed with Unsupported: implement every one, and forward it in a wrapper");
    }
    result
}
