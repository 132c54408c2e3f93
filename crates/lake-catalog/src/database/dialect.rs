//! The few things that SQLite and PostgreSQL spell differently.

use sqlx::AssertSqlSafe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// Fills in `{now}`, the database's clock in microseconds since 1970, `{skip_locked}` and `{among}`.
    pub(crate) fn sql(self, template: &'static str) -> AssertSqlSafe<String> {
        let (now, skip_locked) = match self {
            // SQLite's one write lock does the job of row locks.
            Self::Sqlite => ("CAST(unixepoch('subsec') * 1000000 AS BIGINT)", ""),
            Self::Postgres => {
                ("CAST(extract(epoch FROM statement_timestamp()) * 1000000 AS BIGINT)", "FOR UPDATE SKIP LOCKED")
            }
        };
        // PostgreSQL may run the subquery of an IN more than once, and so match more rows than its LIMIT.
        let among = if self == Self::Sqlite { "IN" } else { "=" };
        AssertSqlSafe(template.replace("{now}", now).replace("{among}", among).replace("{skip_locked}", skip_locked))
    }

    /// Starts a transaction whose reads all see the same moment.
    pub(crate) fn begin_snapshot(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN",
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        }
    }
}
