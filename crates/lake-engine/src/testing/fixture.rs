use async_trait::async_trait;

use crate::{Error, Location, Result, Timestamp};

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
///
/// Only the checks of a [`Capability`](crate::Capability) call the methods that have a default. Each default fails with
/// the method's name, so a check that the fixture cannot support fails and is never skipped.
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

    /// The URI of a place that can be a cold tier for the tables under `root`. It need not exist.
    ///
    /// Needed for a cold tier.
    async fn tier_uri(&self, root: &Location) -> Result<String> {
        not_implemented(root, "tier_uri")
    }

    /// Whether the tables under `root` may move data to a cold tier. If not, the suite leaves that capability out.
    fn allows_a_tier(&self, _root: &Location) -> bool {
        true
    }

    /// Moves the table's own files to where a table called `name` under `root` would be. Its cold files stay.
    ///
    /// Needed for a cold tier.
    async fn rename(&self, table: &Location, root: &Location, name: &str) -> Result<Location> {
        let _ = (root, name);
        not_implemented(table, "rename")
    }

    /// The ids of all rows in the table's hot data files, each once and in ascending order.
    ///
    /// Read the files themselves: deleted rows count, and so do files that no snapshot names. Needed for a cold tier
    /// and for erasure.
    async fn stored_ids(&self, table: &Location) -> Result<Vec<i64>> {
        not_implemented(table, "stored_ids")
    }

    /// Leaves a data file that holds rows and that no snapshot names, as a writer does that dies before it commits.
    ///
    /// The table has rows. Needed for erasure and for inspection.
    async fn leave_orphan(&self, table: &Location) -> Result<()> {
        not_implemented(table, "leave_orphan")
    }

    /// Deletes the hot data files that store the row with this id, live or not, and makes no snapshot.
    ///
    /// Needed for inspection and for recovery.
    async fn lose_file(&self, table: &Location, id: i64) -> Result<()> {
        let _ = id;
        not_implemented(table, "lose_file")
    }
}

fn not_implemented<T>(location: &Location, method: &str) -> Result<T> {
    let reason = format!("this check needs `Fixture::{method}`, which the fixture does not implement");
    Err(Error::Refused { location: location.to_string(), reason })
}
