//! Copies a whole catalog. The tables and columns are read from the source's schema, so none can be forgotten.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, Column, Row};

use crate::database::dialect::Dialect;
use crate::{Catalog, Error, Result};

const ROWS_PER_STATEMENT: usize = 200;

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

        // In order of creation, which puts each table after those that it refers to.
        let tables: Vec<String> = sqlx::query_scalar(
            "SELECT name FROM sqlite_master
             WHERE type = 'table' AND name <> '_sqlx_migrations' AND name NOT GLOB 'sqlite_*' ORDER BY rowid",
        )
        .fetch_all(from.connection())
        .await?;
        sqlx::query("DELETE FROM counters").execute(to.connection()).await?;
        let mut copied = BTreeMap::new();
        for table in tables {
            let all = || AssertSqlSafe(format!("SELECT * FROM {}", quoted(&table)));
            if sqlx::query(AssertSqlSafe(all().0 + " LIMIT 1")).fetch_optional(to.connection()).await?.is_some() {
                return Err(Error::Invalid { message: format!("the target catalog is not empty: it has {table}") });
            }
            let mut chunks = sqlx::query(all()).fetch(from.connection()).try_chunks(ROWS_PER_STATEMENT);
            let mut count = 0;
            while let Some(rows) = chunks.try_next().await.map_err(|error| error.1)? {
                insert(to.connection(), &table, &rows).await?;
                count += rows.len() as u64;
            }
            copied.insert(table, count);
        }
        to.transaction.commit().await?;
        Ok(copied)
    }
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
