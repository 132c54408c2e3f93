//! Copies a whole catalog. The tables and columns are read from the source's schema, so none can be forgotten.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, Column, Row};

use crate::database::connect;
use crate::database::dialect::Dialect;
use crate::{Catalog, Error, Result};

const ROWS_PER_STATEMENT: usize = 200;
/// The large tables on which no change of settings depends.
const NO_SETTING_NEEDS: [&str; 7] =
    ["audit", "runs", "run_datasets", "run_omissions", "caches", "size_history", "sessions"];

impl Catalog {
    /// Copies this SQLite catalog into an empty one, all or nothing. Returns the rows copied, by table.
    pub async fn copy_to(&self, target: &Self) -> Result<BTreeMap<String, u64>> {
        if self.dialect != Dialect::Sqlite {
            return Err(Error::Invalid { message: "only a SQLite catalog can be copied".into() });
        }
        self.free_abandoned_leases().await?;
        // Both stay locked: a change made to either during the copy would be lost.
        let (mut from, mut to) = (self.lock().await?, target.lock().await?);
        let live = sqlx::query_scalar::<_, i64>(self.dialect.sql("SELECT id FROM runs WHERE alive_until > {now}"));
        if let Some(run) = live.fetch_optional(from.connection()).await? {
            return Err(Error::Invalid { message: format!("run {run} is still sweeping from the SQLite catalog") });
        }

        let (tables, mut copied) = (tables_of(from.connection()).await?, BTreeMap::new());
        sqlx::query("DELETE FROM counters").execute(to.connection()).await?;
        for table in tables {
            let any = AssertSqlSafe(format!("SELECT * FROM {} LIMIT 1", quoted(&table)));
            if sqlx::query(any).fetch_optional(to.connection()).await?.is_some() {
                return Err(Error::Invalid { message: format!("the target catalog is not empty: it has {table}") });
            }
            let count = copy_rows(from.connection(), to.connection(), &table).await?;
            copied.insert(table, count);
        }
        to.transaction.commit().await?;
        Ok(copied)
    }

    /// A copy in memory, without the records of the past, on which a change can be tried. Making it takes no lock.
    ///
    /// It has one connection, so no view of it may be asked for during a change.
    pub async fn scratch_copy(&self) -> Result<Self> {
        let (scratch, mut from) = (connect::in_memory().await?, self.view().await?);
        let mut to = scratch.changes.acquire().await?;
        // Some rows refer to runs.
        sqlx::raw_sql("PRAGMA foreign_keys = OFF; BEGIN; DELETE FROM counters").execute(&mut *to).await?;
        for table in tables_of(&mut to).await?.iter().filter(|table| !NO_SETTING_NEEDS.contains(&table.as_str())) {
            copy_rows(from.connection(), &mut to, table).await?;
        }
        sqlx::raw_sql("COMMIT; PRAGMA foreign_keys = ON").execute(&mut *to).await?;
        drop(to);
        Ok(scratch)
    }
}

/// Those of a SQLite catalog in order of creation, which puts each after those that it refers to.
async fn tables_of(connection: &mut AnyConnection) -> Result<Vec<String>> {
    let sql = "SELECT name FROM sqlite_master
               WHERE type = 'table' AND name <> '_sqlx_migrations' AND name NOT GLOB 'sqlite_*' ORDER BY rowid";
    Ok(sqlx::query_scalar(sql).fetch_all(connection).await?)
}

async fn copy_rows(from: &mut AnyConnection, to: &mut AnyConnection, table: &str) -> Result<u64> {
    let all = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {}", quoted(table))));
    let (mut chunks, mut count) = (all.fetch(from).try_chunks(ROWS_PER_STATEMENT), 0);
    while let Some(rows) = chunks.try_next().await.map_err(|error| error.1)? {
        insert(to, table, &rows).await?;
        count += rows.len() as u64;
    }
    Ok(count)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

async fn insert(connection: &mut AnyConnection, table: &str, rows: &[AnyRow]) -> Result<()> {
    let (mut arguments, mut tuples) = (AnyArguments::default(), Vec::new());
    for row in rows {
        let mut places = Vec::new();
        for column in 0..row.len() {
            let added = match (row.try_get::<Option<i64>, _>(column), row.try_get::<String, _>(column)) {
                // A bound null needs a type, which SQLite does not report, so write the literal instead.
                (Ok(None), _) => {
                    places.push("NULL".to_owned());
                    continue;
                }
                (Ok(Some(number)), _) => arguments.add(number),
                (_, Ok(text)) => arguments.add(text),
                _ => arguments.add(row.try_get::<Vec<u8>, _>(column)?),
            };
            added.map_err(sqlx::Error::Encode)?;
            places.push(format!("${}", arguments.len()));
        }
        tuples.push(format!("({})", places.join(", ")));
    }
    let columns: Vec<_> = rows.iter().take(1).flat_map(Row::columns).map(|column| quoted(column.name())).collect();
    let sql = format!("INSERT INTO {} ({}) VALUES {}", quoted(table), columns.join(", "), tuples.join(", "));
    sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(false).execute(connection).await?;
    Ok(())
}
