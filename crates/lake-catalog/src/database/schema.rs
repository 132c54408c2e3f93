//! Brings a catalog to this release's format.

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlSafeStr};

use crate::{Error, Result};

/// Never edit a migration that has been released: its checksum is in every catalog.
const MIGRATIONS: &[(i64, &str, &str)] = &[
    (1, "initial", include_str!("../../migrations/0001_initial.sql")),
    (2, "passes", include_str!("../../migrations/0002_passes.sql")),
    (3, "cold tier", include_str!("../../migrations/0003_cold_tier.sql")),
    (4, "serving", include_str!("../../migrations/0004_serving.sql")),
    (5, "safety", include_str!("../../migrations/0005_safety.sql")),
    (6, "braked", include_str!("../../migrations/0006_braked.sql")),
    (7, "dataset settings", include_str!("../../migrations/0007_dataset_settings.sql")),
    (8, "copies", include_str!("../../migrations/0008_copies.sql")),
    (9, "erasures", include_str!("../../migrations/0009_erasures.sql")),
    (10, "maintenance", include_str!("../../migrations/0010_maintenance.sql")),
    (11, "rules", include_str!("../../migrations/0011_rules.sql")),
    (12, "policy files", include_str!("../../migrations/0012_policy_files.sql")),
    (13, "lists", include_str!("../../migrations/0013_lists.sql")),
    (14, "pings", include_str!("../../migrations/0014_pings.sql")),
    (15, "sweep states", include_str!("../../migrations/0015_sweep_states.sql")),
    (16, "one reading", include_str!("../../migrations/0016_one_reading.sql")),
    (17, "subject columns", include_str!("../../migrations/0017_subject_columns.sql")),
    (18, "agreed rows", include_str!("../../migrations/0018_agreed_rows.sql")),
    (19, "gained columns", include_str!("../../migrations/0019_gained_columns.sql")),
    (20, "table ids", include_str!("../../migrations/0020_table_ids.sql")),
    (21, "idle tables", include_str!("../../migrations/0021_idle_tables.sql")),
    (22, "stores", include_str!("../../migrations/0022_stores.sql")),
    (23, "forgotten rows", include_str!("../../migrations/0023_forgotten_rows.sql")),
];

/// A catalog that is up to date is only read, so opening it takes no lock and no right to create tables.
pub(crate) async fn migrate(connection: &mut AnyConnection) -> Result<()> {
    let migration = |&(version, name, sql): &(i64, &'static str, &'static str)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let migrations: Vec<_> = MIGRATIONS.iter().map(migration).collect();
    let applied = sqlx::query_as("SELECT version, checksum FROM _sqlx_migrations ORDER BY version");
    // A new catalog has no such table. Any other failure recurs in the migrator below, which reports it.
    let applied: Vec<(i64, Vec<u8>)> = applied.fetch_all(&mut *connection).await.unwrap_or_default();
    if let Some((format, _)) = applied.get(migrations.len()) {
        return Err(Error::TooNew { format: *format });
    }
    if applied.iter().map(|(_, sum)| &sum[..]).eq(migrations.iter().map(|migration| &*migration.checksum)) {
        return Ok(());
    }
    // In PostgreSQL this waits for an advisory lock, so that one of several workers migrates.
    Ok(Migrator::with_migrations(migrations).run(connection).await?)
}
