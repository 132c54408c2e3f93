//! Stores: prefixes that are reached with options and credentials of their own.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::row::Columns;
use crate::name::check;
use crate::{Change, Error, Result, View};

/// How to reach everything under a prefix. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Store {
    /// What commands and errors call it.
    pub name: String,
    /// A URI, in its engine's canonical form.
    pub prefix: String,
    /// The engine's storage options.
    pub options: BTreeMap<String, String>,
    /// More options, each with the name of the variable that holds its value.
    pub options_from_env: BTreeMap<String, String>,
    /// The profile that gives its credentials.
    pub profile: Option<String>,
}

impl Store {
    /// The most that a catalog may have.
    pub const MAX_COUNT: usize = 1000;

    /// Fails if these cannot be all the stores of a catalog.
    pub fn check_all(stores: &[Self]) -> Result<()> {
        if stores.len() > Self::MAX_COUNT {
            return Err(Error::Invalid { message: format!("there can be at most {} stores", Self::MAX_COUNT) });
        }
        let mut by_prefix = BTreeMap::new();
        for Self { name, prefix, .. } in stores {
            check("a store", name)?;
            if let Some(other) = by_prefix.insert(prefix, name) {
                let message = format!("the stores `{other}` and `{name}` cannot both have the prefix {prefix}");
                return Err(Error::Taken { message });
            }
        }
        Ok(())
    }
}

impl View {
    /// Every store, in order of name.
    pub async fn stores(&mut self) -> Result<Vec<Store>> {
        let store = |row: &AnyRow| {
            Ok(Store {
                name: row.try_get("name")?,
                prefix: row.try_get("prefix")?,
                options: row.json("options")?,
                options_from_env: row.json("options_from_env")?,
                profile: row.try_get("profile")?,
            })
        };
        let rows = sqlx::query("SELECT * FROM stores").fetch_all(self.connection()).await?;
        let mut stores: Vec<_> = rows.iter().map(store).collect::<Result<_>>()?;
        stores.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(stores)
    }
}

impl Change {
    /// Makes `after` all the stores. It fails unless they are still `before`, for which the change was checked.
    pub async fn replace_stores(&mut self, before: &[Store], after: &[Store]) -> Result<()> {
        Store::check_all(after)?;
        if self.stores().await? != before {
            return Err(Error::Invalid { message: "another command has just changed the stores".to_owned() });
        }
        let named = |all: &[Store], name: &str| all.iter().find(|store| store.name == name).cloned();
        for old in before.iter().filter(|old| !after.contains(old)) {
            sqlx::query("DELETE FROM stores WHERE name = $1")
                .bind(old.name.as_str())
                .execute(self.connection())
                .await?;
            if named(after, &old.name).is_none() {
                self.audit_in("store.removed", None, None, old, ()).await?;
            }
        }
        for new in after.iter().filter(|new| !before.contains(new)) {
            sqlx::query(
                "INSERT INTO stores (name, prefix, options, options_from_env, profile) VALUES ($1, $2, $3, $4, $5)",
            )
            .bind(new.name.as_str())
            .bind(new.prefix.as_str())
            .bind(json!(new.options).to_string())
            .bind(json!(new.options_from_env).to_string())
            .bind(new.profile.as_deref())
            .execute(self.connection())
            .await?;
            self.audit_in("store.set", None, None, named(before, &new.name), new).await?;
        }
        Ok(())
    }
}
