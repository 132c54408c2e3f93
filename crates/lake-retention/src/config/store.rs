//! Changes the stores, once it is sure that every dataset will still reach its own table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lake_catalog::{Change, Dataset, Store};
use lake_engine::{FactsOptions, Location, is_under};

use super::settings::{SettingChange, Settings};
use crate::datasets::places::known_places;
use crate::retention::READS_AT_ONCE;
use crate::router::{for_engine, stores_of};
use crate::{Error, Result, Retention, format};

/// All the stores, before and after a change.
#[derive(Clone, Debug, Default)]
pub(crate) struct StoreChange {
    before: Vec<Store>,
    pub(crate) after: Vec<Store>,
}

impl StoreChange {
    /// The stores that are new or differ.
    fn given(&self) -> impl Iterator<Item = &Store> {
        self.after.iter().filter(|store| !self.before.contains(store))
    }

    /// Whether a place is then reached in another way. One that is in no store is reached as by a store with no option.
    fn affects(&self, uri: &str) -> bool {
        let [before, after] = [&self.before, &self.after].map(|stores| {
            let store =
                stores.iter().filter(|store| is_under(&store.prefix, uri)).max_by_key(|store| store.prefix.len());
            Store { name: String::new(), prefix: String::new(), ..store.cloned().unwrap_or_default() }
        });
        before != after
    }

    pub(crate) fn changes(&self) -> Vec<SettingChange> {
        let changes = |new: &Store| {
            let old = self.before.iter().find(|old| old.name == new.name).map(Settings::of_store).unwrap_or_default();
            old.changes_to(&Settings::of_store(new), &format!("store {}", new.name), true)
        };
        self.given().flat_map(changes).collect()
    }

    pub(crate) async fn write(&self, change: &mut Change) -> Result<()> {
        if self.before != self.after {
            change.replace_stores(&self.before, &self.after).await?;
        }
        Ok(())
    }
}

fn refusal<T>(reason: String) -> Result<T> {
    Err(Error::BadStore { reason })
}

impl Retention {
    /// The same access with these stores, whatever the catalog has.
    pub(crate) fn with_stores(&self, stores: &[Store]) -> Result<Self> {
        let router = Arc::new(self.router.pinned_to(stores.to_vec())?);
        Ok(Self { engine: router.clone(), router, ..self.clone() })
    }

    /// Refuses a store that the engine cannot use or that has a secret, and spells its prefix as the engine does.
    pub(crate) fn checked_store(&self, store: &Store) -> Result<Store> {
        match stores_of(self.router.current().as_ref())?.check_store(&for_engine(store)) {
            Ok(prefix) => Ok(Store { prefix: prefix.to_string(), ..store.clone() }),
            Err(error) => refusal(error.to_string()),
        }
    }

    /// The change that adds these stores, each in place of the one of its name.
    pub(crate) async fn adding_stores(&self, stores: Vec<Store>) -> Result<StoreChange> {
        let before = self.catalog.view().await?.stores().await?;
        let names: HashSet<_> = stores.iter().map(|store| store.name.clone()).collect();
        let mut after: Vec<_> = before.iter().filter(|old| !names.contains(&old.name)).cloned().chain(stores).collect();
        after.sort_by(|a, b| a.name.cmp(&b.name));
        Store::check_all(&after)?;
        Ok(StoreChange { before, after })
    }

    /// Adds a store, or replaces the one of its name. Returns it as it is stored, and what has changed.
    pub async fn add_store(&self, store: &Store) -> Result<(Store, Vec<SettingChange>)> {
        let store = self.checked_store(store)?;
        let change = self.adding_stores(vec![store.clone()]).await?;
        self.probe(&change, [&store]).await?;
        self.change_stores(&change).await?;
        Ok((store, change.changes()))
    }

    /// Removes a store, and returns it.
    pub async fn remove_store(&self, name: &str) -> Result<Store> {
        let before = self.catalog.view().await?.stores().await?;
        let (mut removed, after): (Vec<_>, _) = before.iter().cloned().partition(|store| store.name == name);
        let Some(store) = removed.pop() else { return refusal(format!("there is no store called `{name}`")) };
        self.change_stores(&StoreChange { before, after }).await.map(|()| store)
    }

    async fn change_stores(&self, stores: &StoreChange) -> Result<()> {
        self.refuse_other_tables(stores).await?;
        let mut change = self.change().await?;
        stores.write(&mut change).await?;
        change.commit().await?;
        self.reload_stores().await
    }

    pub(crate) async fn probe_new_stores(&self, change: &StoreChange) -> Result<()> {
        self.probe(change, change.given().collect::<Vec<_>>()).await
    }

    async fn probe(&self, change: &StoreChange, stores: impl IntoIterator<Item = &Store>) -> Result<()> {
        let engine = self.with_stores(&change.after)?.router.current();
        for store in stores {
            if let Err(error) = stores_of(engine.as_ref())?.probe_store(&Location::new(&store.prefix)).await {
                return refusal(format!("the store `{}` cannot be used: {error}", store.name));
            }
        }
        Ok(())
    }

    /// Fails if the change would lead a dataset, a followed directory or a cold tier to other files of the same names.
    pub(crate) async fn refuse_other_tables(&self, change: &StoreChange) -> Result<()> {
        if change.before == change.after {
            return Ok(());
        }
        let (old, new) = (&self.with_stores(&change.before)?, &self.with_stores(&change.after)?);
        let mut view = self.catalog.view().await?;
        let (mut datasets, mut roots) = (view.datasets(None).await?, view.roots().await?);
        let (environments, known) = (view.environments().await?, known_places(&mut view).await?);
        drop(view);

        datasets.retain(|dataset| change.affects(&dataset.registration.uri));
        let checks: Vec<_> = datasets.iter().map(|dataset| reaches_its_table(dataset, old, new)).collect();
        let proven: Vec<_> = stream::iter(checks).buffered(READS_AT_ONCE).try_collect().await?;
        let proven: BTreeSet<_> = proven.into_iter().flatten().collect();

        roots.retain(|root| change.affects(&root.uri) && !proven.iter().any(|uri| is_under(&place(&root.uri), uri)));
        for root in roots {
            let found = match new.engine.discover_new(&Location::new(&root.uri), &known).await {
                Ok(tables) if tables.is_empty() => continue,
                Ok(tables) => format!("have {} that lake has never seen", format::count(tables.len() as u64, "table")),
                Err(error) => format!("not be listed ({error})"),
            };
            return refusal(format!(
                "{} would then {found}. Stop following it first, with `lake dataset discover {} {0} --forget`",
                root.uri, root.environment
            ));
        }
        for environment in environments {
            if environment.cold_tier.is_some_and(|tier| change.affects(&tier)) {
                new.refuse_missing_cold_data(&environment.name).await?;
            }
        }
        Ok(())
    }

    async fn table_id_of(&self, dataset: &Dataset) -> Result<Option<String>> {
        Ok(self.open_with(dataset, None, None).await?.current_facts(&FactsOptions::default()).await?.table_id)
    }
}

fn place(uri: &str) -> String {
    Location::new(uri).place()
}

/// The dataset's URI, if its id shows that `new` reaches its table. It fails if `new` may reach another.
async fn reaches_its_table<'a>(dataset: &'a Dataset, old: &Retention, new: &Retention) -> Result<Option<&'a str>> {
    let is_absent =
        |found: &Result<_>| matches!(found, Err(Error::Engine { source: lake_engine::Error::NotFound { .. } }));
    let (uri, found) = (&dataset.registration.uri, new.table_id_of(dataset).await);
    let reason = match (&found, &dataset.table_id) {
        (Ok(Some(found)), Some(own)) if found == own => return Ok(Some(uri)),
        // A table that had no id when the dataset was last swept is compared with what the old store reaches.
        (Ok(found), None) => match old.table_id_of(dataset).await {
            Ok(Some(own)) if Some(&own) == found.as_ref() => return Ok(Some(uri)),
            Ok(_) => "has no id yet, by which lake could tell its table from another. Sweep it first".to_owned(),
            Err(_) if found.is_none() => return Ok(None),
            Err(error) => format!("has no id yet, and its table cannot be read as it was ({error})"),
        },
        (Ok(_), Some(_)) => format!("would then be another table: the one at {uri} does not have its id"),
        (Err(_), _) if is_absent(&found) && is_absent(&old.table_id_of(dataset).await) => return Ok(None),
        (Err(error), _) => format!("would then not reach its table ({error})"),
    };
    refusal(format!("`{}` {reason}", dataset.id))
}
