//! Holds, which stop deletion from a dataset or an environment: all of it, or that of the rows which match a filter.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use crate::database::catalog::next_value;
use crate::{Catalog, Change, EnvName, Error, Filters, Result, Target, Timestamp, View};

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
    /// The number by which it is released. Only a hold with a filter has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The filter that chooses the rows which it keeps. Without one, it keeps every row and every version.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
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
    /// The holds in one environment, or in all, in order of scope. Those with a filter follow their scope's whole hold.
    pub async fn holds(&mut self, only: Option<&EnvName>) -> Result<Vec<Hold>> {
        let query = sqlx::query(
            "SELECT hold FROM environments WHERE hold IS NOT NULL AND ($1 IS NULL OR name = $1)
             UNION ALL SELECT hold FROM datasets WHERE hold IS NOT NULL AND ($1 IS NULL OR environment = $1)",
        );
        let rows = query.bind(only.map(EnvName::as_str)).fetch_all(self.connection()).await?;
        let mut holds: Vec<_> =
            rows.iter().filter_map(|row| Hold::in_row(row, "hold").transpose()).collect::<Result<_>>()?;
        let query = sqlx::query_scalar("SELECT scope FROM filters WHERE $1 IS NULL OR environment = $1");
        let scopes: Vec<String> = query.bind(only.map(EnvName::as_str)).fetch_all(self.connection()).await?;
        for scope in scopes {
            holds.extend(self.filters(&scope.parse()?).await?.holds.clone());
        }
        holds.sort_by(|a, b| a.scope.cmp(&b.scope));
        Ok(holds)
    }

    /// The target's own whole hold. A target that does not exist is an error.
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
        let (new, before) = (self.new_hold(target, reason)?, self.hold(target).await?);
        let hold = before.clone().filter(|hold| hold.reason == reason).unwrap_or(new);
        self.store_hold(target, "hold_added", before, Some(&hold)).await?;
        Ok(hold)
    }

    fn new_hold(&self, target: &Target, reason: &str) -> Result<Hold> {
        if reason.trim().is_empty() || reason.chars().count() > MAX_REASON_CHARS {
            return Err(Error::Invalid {
                message: format!("a hold's reason must have from 1 to {MAX_REASON_CHARS} characters"),
            });
        }
        let (scope, reason, by) = (target.to_string(), reason.to_owned(), self.actor.clone());
        Ok(Hold { scope, reason, by, at: self.at, id: None, filter: None })
    }

    /// Places a hold on the rows of a filter, unless one has that filter and that reason already.
    ///
    /// The caller must have checked the filter.
    pub async fn add_filtered_hold(&mut self, target: &Target, filter: &str, reason: &str) -> Result<Hold> {
        let mut hold = Hold { filter: Some(filter.to_owned()), ..self.new_hold(target, reason)? };
        let mut filters = Filters::clone(&*self.filters(target).await?);
        if let Some(same) = filters.holds.iter().find(|old| old.filter == hold.filter && old.reason == reason) {
            return Ok(same.clone());
        }
        hold.id = Some(next_value(self.connection(), "holds").await?.cast_unsigned());
        filters.holds.push(hold.clone());
        self.store_filters(target, &filters).await?;
        self.audit(&format!("{}.hold_added", target.kind()), target, (), &hold).await?;
        Ok(hold)
    }

    /// Ends one of the target's own holds with a filter, and returns it.
    pub async fn release_filtered_hold(&mut self, target: &Target, id: u64) -> Result<Hold> {
        let mut filters = Filters::clone(&*self.filters(target).await?);
        let hold = filters.holds.extract_if(.., |hold| hold.id == Some(id)).next();
        let hold = hold.ok_or_else(|| Error::UnknownHold { scope: target.to_string(), id })?;
        self.store_filters(target, &filters).await?;
        self.audit(&format!("{}.hold_released", target.kind()), target, &hold, ()).await?;
        Ok(hold)
    }

    /// Ends the target's own whole hold, and returns it.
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
