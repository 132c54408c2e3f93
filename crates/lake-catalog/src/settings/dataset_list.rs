//! Searches, filters and sorts an environment's datasets by what their last sweeps recorded.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::ToSchema;

use crate::settings::dataset::{datasets_in, select_datasets};
use crate::{Dataset, EnvName, Result, View};

/// A state that a list can be limited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetState {
    /// Its last sweep failed.
    Failing,
    /// The brake stops its sweeps.
    Braked,
    /// Nothing is deleted from it.
    Held,
    /// It has no time column and no expires column.
    NoExpiry,
}

/// The order of a list. Numbers are sorted with the largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetOrder {
    /// By name.
    #[default]
    Name,
    /// By the bytes of all its files.
    Size,
    /// By the rows that are due.
    RowsDue,
    /// By its fragments.
    Fragments,
}

/// Which datasets to list, and how.
#[derive(Clone, Debug, Default)]
pub struct DatasetQuery {
    /// Text that their names contain, in any case.
    pub search: String,
    /// Their state.
    pub state: Option<DatasetState>,
    /// Their order.
    pub order: DatasetOrder,
    /// How many to pass over.
    pub offset: u32,
    /// How many to list.
    pub limit: u32,
}

impl View {
    /// One page of an environment's datasets.
    pub async fn list_datasets(&mut self, environment: &EnvName, query: &DatasetQuery) -> Result<Vec<Dataset>> {
        let is_all_held = self.environment(environment).await?.hold.is_some();
        // Each condition repeats that of a partial index.
        let chosen = match query.state {
            None => "",
            Some(DatasetState::Held) if is_all_held => "",
            Some(DatasetState::Failing) => {
                "SELECT name FROM sweep_states WHERE environment = $1 AND last_error IS NOT NULL"
            }
            Some(DatasetState::Braked) => {
                "SELECT name FROM sweep_states WHERE environment = $1 AND last_error IS NOT NULL AND braked = 1"
            }
            Some(DatasetState::Held) => {
                "SELECT name FROM sweep_states WHERE environment = $1 AND has_hold_tag = 1 UNION ALL
                 SELECT name FROM datasets WHERE environment = $1 AND (hold IS NOT NULL OR copy_of IS NOT NULL)"
            }
            Some(DatasetState::NoExpiry) => {
                "SELECT name FROM datasets d LEFT JOIN environment_policies p ON p.environment = d.environment
                 WHERE d.environment = $1 AND time_column IS NULL AND expires_column IS NULL
                 AND CASE WHEN has_own_idle_days = 1 THEN d.idle_days ELSE p.idle_days END IS NULL"
            }
        };
        let chosen = if chosen.is_empty() { String::new() } else { format!("AND name IN ({chosen})") };
        let number = match query.order {
            DatasetOrder::Name => "",
            DatasetOrder::Size => "l.stored_bytes DESC,",
            DatasetOrder::RowsDue => "l.rows_due DESC,",
            DatasetOrder::Fragments => "l.fragments DESC,",
        };
        let search = query.search.to_lowercase();
        let search = search.strip_prefix(&format!("{environment}/").to_lowercase()).unwrap_or(&search);
        // SQLite lowers only ASCII. These letters are not ASCII, so they cannot end their quotes.
        let capitals: std::collections::BTreeSet<_> =
            search.chars().filter(|letter| !letter.is_ascii() && letter.is_lowercase()).collect();
        let name = capitals.into_iter().take(24).fold("name".to_owned(), |name, letter| {
            match letter.to_uppercase().collect::<Vec<_>>()[..] {
                [capital] if !capital.is_ascii() => format!("replace({name}, '{capital}', '{letter}')"),
                _ => name,
            }
        });
        let sql = format!(
            "{} JOIN (SELECT name FROM sweep_states l WHERE environment = $1 AND lower({name}) LIKE $2 ESCAPE '!' {chosen}
                      ORDER BY {number} l.name LIMIT $3 OFFSET $4) page ON page.name = d.name
             WHERE d.environment = $1 ORDER BY {number} d.name || ''",
            select_datasets!("", ""),
        );
        let text = search.replace('\0', "").replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let select = sqlx::query(AssertSqlSafe(sql)).bind(environment.as_str()).bind(format!("%{text}%"));
        let rows =
            select.bind(i64::from(query.limit)).bind(i64::from(query.offset)).fetch_all(self.connection()).await?;
        datasets_in(self.connection(), &rows).await
    }
}
