//! Narrows a list of audit records, runs or erasures.

use sqlx::Any;
use sqlx::any::AnyArguments;
use sqlx::query::Query;

use crate::{DatasetId, EnvName, Timestamp};

/// Which records to list, newest first. A field that is `None` leaves nothing out.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Only those about this environment.
    pub environment: Option<EnvName>,
    /// Only those about this dataset.
    pub dataset: Option<DatasetId>,
    /// Only those of this user or token.
    pub actor: Option<String>,
    /// Only those from this time on.
    pub since: Option<Timestamp>,
    /// Only those before this time.
    pub until: Option<Timestamp>,
    /// Only those whose id is below this one. To get the next page, pass the last id of this one.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: Option<u32>,
}

impl Filter {
    /// Binds `$1` to `$7` to the fields, in their order. Only the first three can be null.
    pub(crate) fn bind<'q>(&self, query: Query<'q, Any, AnyArguments>) -> Query<'q, Any, AnyArguments> {
        query
            .bind(self.environment.as_ref().map(EnvName::to_string))
            .bind(self.dataset.as_ref().map(DatasetId::to_string))
            .bind(self.actor.clone())
            .bind(self.since.map_or(i64::MIN, |at| at.timestamp_micros()))
            .bind(self.until.map_or(i64::MAX, |at| at.timestamp_micros()))
            .bind(self.before.and_then(|id| id.try_into().ok()).unwrap_or(i64::MAX))
            .bind(self.limit.map_or(i64::MAX, i64::from))
    }

    pub(crate) fn page(environment: Option<&EnvName>, before: u64, limit: u32) -> Self {
        Self { environment: environment.cloned(), before: Some(before), limit: Some(limit), ..Self::default() }
    }
}
