//! The tables, rows and observations that the checks are built from.

use std::ops::Range;

use chrono::TimeDelta;

use crate::testing::{Fixture, Row, TIME_COLUMN};
use crate::{
    Capability, Expiry, Facts, FactsOptions, Location, Part, Provenance, Result, Selector, Table, TableEngine,
    TimeColumn, Timestamp,
};

/// An engine under test. Each capability adds its checks in a file of its own.
pub(super) struct Suite<'a> {
    pub(super) engine: &'a dyn TableEngine,
    pub(super) fixture: &'a dyn Fixture,
    pub(super) root: &'a Location,
}

/// What a step that is idle or stopped must leave as it was.
///
/// The stored bytes are not part of it, since a step that is stopped just before its commit may leave an orphan.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct State {
    ids: Vec<i64>,
    parts: Vec<Part>,
    snapshots: Vec<String>,
    holds: Vec<String>,
}

pub(super) fn day(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + TimeDelta::days(20_000 + number)
}

/// One row for each of these days, with the day as its id.
pub(super) fn rows(days: Range<i64>) -> Vec<Row> {
    days.map(|id| Row { id, time: Some(day(id)) }).collect()
}

pub(super) fn before(cutoff: Timestamp) -> Expiry {
    Expiry::new(TimeColumn::new(TIME_COLUMN, None), cutoff)
}

/// The location with `suffix` added to its path, which in a URL comes before the query.
pub(super) fn extended(location: &Location, suffix: &str) -> String {
    match location.as_str().split_once('?').filter(|(path, _)| path.contains("://")) {
        Some((path, query)) => format!("{path}{suffix}?{query}"),
        None => format!("{location}{suffix}"),
    }
}

pub(super) fn with_ids(ids: &[i64]) -> Selector {
    Selector::new("id", ids.iter().map(i64::to_string).collect())
}

pub(super) fn provenance() -> Provenance {
    Provenance::new("conformance", None)
}

/// The table's facts with its usage, and with the rows before day 5 as due.
pub(super) async fn facts(table: &mut dyn Table) -> Result<Facts> {
    table.facts(&FactsOptions { expiry: Some(before(day(5))), usage: true, ..FactsOptions::default() }).await
}

pub(super) fn snapshot_ids(facts: &Facts) -> Vec<String> {
    facts.snapshots.iter().map(|snapshot| snapshot.id.clone()).collect()
}

impl Suite<'_> {
    pub(super) async fn has(&self, capability: Capability) -> Result<bool> {
        let is_allowed = capability != Capability::ColdTier || self.fixture.allows_a_tier(self.root);
        Ok(is_allowed && capability.is_in(self.table("capabilities", &[]).await?.1.as_mut()))
    }

    /// Creates a table with these parts, and opens it.
    pub(super) async fn table(&self, name: &str, parts: &[Vec<Row>]) -> Result<(Location, Box<dyn Table>)> {
        let location = self.fixture.create(self.root, name).await?;
        for rows in parts {
            self.fixture.append(&location, rows).await?;
        }
        let table = self.engine.open(&location, None).await?;
        Ok((location, table))
    }

    /// Appends one row at a time until the engine's version count keeps none of the earlier snapshots.
    ///
    /// Returns the ids of those rows. No check makes them due.
    pub(super) async fn outlast_version_count(&self, location: &Location) -> Result<Range<i64>> {
        let snapshots = self.engine.open(location, None).await?.facts(&FactsOptions::default()).await?.snapshots;
        let count = snapshots.last().map_or(1, |current| current.spared_for.clamp(1, 20));
        let ids = 100..100 + count as i64;
        for row in rows(ids.clone()) {
            self.fixture.append(location, &[row]).await?;
        }
        Ok(ids)
    }

    /// Opens the table anew, so that nothing which the handle under test remembers can hide a change.
    pub(super) async fn state(&self, location: &Location) -> Result<State> {
        let facts = self.engine.open(location, None).await?.facts(&FactsOptions::default()).await?;
        let (ids, snapshots) = (self.fixture.ids(location).await?, snapshot_ids(&facts));
        Ok(State { ids, snapshots, parts: facts.parts, holds: facts.holds })
    }
}
