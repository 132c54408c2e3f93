//! Holds, which stop all deletion from a dataset or an environment.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::{Catalog, Change, EnvName, Error, Result, Target, Timestamp, View};

const MAX_REASON_CHARS: usize = 2000;
const POLL: Duration = Duration::from_millis(100);

/// A hold. Its JSON is also how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Hold {
    /// What is held: `ENV` or `ENV/NAME`.
    pub scope: String,
    /// Why the hold was placed.
    pub reason: String,
    /// Who placed it.
    pub by: String,
    /// When it was placed.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

impl Hold {
    /// Whether the hold is on a whole environment.
    pub fn is_of_environment(&self) -> bool {
        !self.scope.contains('/')
    }

    pub(crate) fn in_row(row: &AnyRow, column: &str) -> Result<Option<Self>> {
        let hold = row.try_get::<Option<String>, _>(column)?.map(|text| serde_json::from_str(&text));
        hold.transpose().map_err(|error| Error::Storage { source: error.into() })
    }
}

impl View {
    /// The holds in one environment, or in all, in order of scope.
    pub async fn holds(&mut self, only: Option<&EnvName>) -> Result<Vec<Hold>> {
        let query = sqlx::query(
            "SELECT hold FROM environments WHERE hold IS NOT NULL AND ($1 IS NULL OR name = $1)
             UNION ALL SELECT hold FROM datasets WHERE hold IS NOT NULL AND ($1 IS NULL OR environment = $1)",
        );
        let rows = query.bind(only.map(EnvName::as_str)).fetch_all(self.connection()).await?;
        let mut holds: Vec<_> =
            rows.iter().filter_map(|row| Hold::in_row(row, "hold").transpose()).collect::<Result<_>>()?;
        holds.sort_by(|a, b| a.scope.cmp(&b.scope));
        Ok(holds)
    }

    /// The target's own hold. A target that does not exist is an error.
    pub async fn hold(&mut self, target: &Target) -> Result<Option<Hold>> {
        Ok(match target {
            Target::Environment(name) => self.environment(name).await?.hold,
            Target::Dataset(id) => self.dataset(id).await?.holds.into_iter().find(|hold| !hold.is_of_environment()),
        })
    }
}

impl Change {
    /// Places a hold. An existing hold is kept if it has the same reason, and replaced otherwise.
    pub async fn add_hold(&mut self, target: &Target, reason: &str) -> Result<Hold> {
        if reason.trim().is_empty() || reason.chars().count() > MAX_REASON_CHARS {
            return Err(Error::Invalid {
                message: format!("a hold's reason must have from 1 to {MAX_REASON_CHARS} characters"),
            });
        }
        let before = self.hold(target).await?;
        let new = || Hold { scope: target.to_string(), reason: reason.to_owned(), by: self.actor.clone(), at: self.at };
        let hold = before.clone().filter(|hold| hold.reason == reason).unwrap_or_else(new);
        self.store_hold(target, "hold_added", before, Some(&hold)).await?;
        Ok(hold)
    }

    /// Ends the target's own hold, and returns it.
    pub async fn release_hold(&mut self, target: &Target) -> Result<Option<Hold>> {
        let before = self.hold(target).await?;
        self.store_hold(target, "hold_released", before.clone(), None).await?;
        Ok(before)
    }

    async fn store_hold(
        &mut self,
        target: &Target,
        verb: &str,
        before: Option<Hold>,
        hold: Option<&Hold>,
    ) -> Result<()> {
        let (text, environment) = (hold.map(|hold| serde_json::json!(hold).to_string()), target.environment());
        let query = match target {
            Target::Environment(_) => sqlx::query("UPDATE environments SET hold = $1 WHERE name = $2").bind(text),
            Target::Dataset(id) => sqlx::query("UPDATE datasets SET hold = $1 WHERE name = $2 AND environment = $3")
                .bind(text)
                .bind(id.name()),
        };
        query.bind(environment.as_str()).execute(self.connection()).await?;
        self.stale_totals.insert(environment.clone());
        self.audit(&format!("{}.{verb}", target.kind()), target, before, hold).await.map(drop)
    }
}

impl Catalog {
    /// Waits until every lease that a sweep now has on one of the target's datasets has been freed.
    pub async fn wait_for_sweeps(&self, target: &Target) -> Result<()> {
        let mut initial: Option<Vec<(String, i64)>> = None;
        loop {
            self.free_abandoned_leases().await?;
            let held = sqlx::query_as(
                "SELECT name, held_by FROM leases
                 WHERE held_by IS NOT NULL AND environment = $1 AND ($2 IS NULL OR name = $2)",
            );
            let held: Vec<_> =
                held.bind(target.environment().as_str()).bind(target.name()).fetch_all(&self.work).await?;
            if !initial.get_or_insert_with(|| held.clone()).iter().any(|lease| held.contains(lease)) {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
