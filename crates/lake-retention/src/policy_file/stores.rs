//! The `[stores.NAME]` tables of a policy file: reading them, writing them, and reaching the file's tables through them.

use std::collections::BTreeMap;
use std::fmt::Write;

use lake_catalog::Store;
use toml::Value;

use super::PolicyFile;
use super::fields::{Fields, Result};
use crate::config::store::StoreChange;
use crate::{Retention, format};

pub(super) const STORE_KEYS: [&str; 4] = ["prefix", "options", "options_from_env", "profile"];

fn hint(key: &str) -> Option<&'static str> {
    match key {
        "endpoint" | "region" => Some("it belongs in `options`, as in options = { region = \"eu-west-1\" }"),
        "access_key_id" | "secret_access_key" => Some("name its variable in `options_from_env`"),
        _ => None,
    }
}

fn options(store: &Fields<'_>, key: &str) -> Result<BTreeMap<String, String>> {
    let (mut options, Some(fields)) = (BTreeMap::new(), store.table(key)?) else { return Ok(BTreeMap::new()) };
    for key in fields.keys() {
        if options.insert(key.to_ascii_lowercase(), fields.text(key)?.unwrap_or_default()).is_some() {
            return Err(fields.mistake(key, "it is given twice"));
        }
    }
    Ok(options)
}

/// Each store with its line.
pub(super) fn read(top: &Fields<'_>) -> Result<Vec<(Store, usize)>> {
    let (mut stores, Some(all)) = (Vec::new(), top.table("stores")?) else { return Ok(Vec::new()) };
    for name in all.keys() {
        let Some(fields) = all.table(name)? else { continue };
        let fields = fields.only(&STORE_KEYS, "a store", hint)?;
        let store = Store {
            name: name.to_owned(),
            prefix: fields.required("prefix", "a store", fields.text("prefix")?)?,
            options: options(&fields, "options")?,
            options_from_env: options(&fields, "options_from_env")?,
            profile: fields.text("profile")?,
        };
        stores.push((store, fields.line));
    }
    Ok(stores)
}

pub(super) fn write(text: &mut String, store: &Store) {
    let _ = writeln!(text, "\n[stores.{}]\nprefix = {}", format::toml_key(&store.name), Value::from(&store.prefix[..]));
    for (key, options) in [("options", &store.options), ("options_from_env", &store.options_from_env)] {
        if !options.is_empty() {
            let _ = writeln!(text, "{key} = {}", Value::from(options.clone()));
        }
    }
    store.profile.iter().for_each(|name| _ = writeln!(text, "profile = {}", Value::from(&name[..])));
}

impl Retention {
    /// What the file's stores change. Stores that it does not name stay.
    pub(super) async fn stores_of(&self, file: &PolicyFile) -> crate::Result<StoreChange> {
        let check = |(store, line): &(Store, usize)| {
            Store::check_all(std::slice::from_ref(store)).map_err(|error| file.mistake(*line, error))?;
            self.checked_store(store).map_err(|error| file.mistake(*line, error))
        };
        let change = self.adding_stores(file.stores.iter().map(check).collect::<crate::Result<_>>()?).await?;
        self.refuse_other_tables(&change).await.map(|()| change)
    }
}
