use async_trait::async_trait;

use crate::{Location, Result, Timestamp};

/// The timestamp column of every fixture table.
pub const TIME_COLUMN: &str = "ts";

/// A row of a fixture table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The integer column `id`.
    pub id: i64,
    /// The column [`TIME_COLUMN`]. An engine keeps it to the microsecond at least.
    pub time: Option<Timestamp>,
}

/// The other programs that own an engine's tables, and that write them without regard to lake.
#[async_trait]
pub trait Fixture: Send + Sync {
    /// Creates an empty table called `name` under `root`, in one snapshot. Any table already there is dropped first.
    async fn create(&self, root: &Location, name: &str) -> Result<Location>;

    /// Appends `rows` as one part, in one snapshot.
    async fn append(&self, table: &Location, rows: &[Row]) -> Result<()>;

    /// Deletes the rows with these ids, in one snapshot.
    async fn delete(&self, table: &Location, ids: &[i64]) -> Result<()>;

    /// Indexes the present rows by `id`, in one snapshot.
    async fn index(&self, table: &Location) -> Result<()>;

    /// Tags the current snapshot.
    async fn tag(&self, table: &Location, name: &str) -> Result<()>;

    /// The ids of the live rows, in ascending order.
    async fn ids(&self, table: &Location) -> Result<Vec<i64>>;
}
