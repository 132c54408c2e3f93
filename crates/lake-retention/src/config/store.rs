//! Changes the stores, once it is sure that every dataset will still reach its own table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lake_catalog::{Change, Dataset, Store};
use lake_engine::{Facts, FactsOptions, Location, is_under};

use super::settings::{SettingChange, Settings};
use crate::datasets::origin::Finder;
use crate::datasets::places::{known_places, place_of};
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

    /// How a place is reached before and after. One that is in no store is reached as by a store with no option.
    fn ways_to(&self, uri: &str) -> [Store; 2] {
        [&self.before, &self.after].map(|stores| {
            let store =
                stores.iter().filter(|store| is_under(&store.prefix, uri)).max_by_key(|store| store.prefix.len());
            Store { name: String::new(), prefix: String::new(), ..store.cloned().unwrap_or_default() }
        })
    }

    fn affects(&self, uri: &str) -> bool {
        let [before, after] = self.ways_to(uri);
        before != after
    }

    /// Whether more than the place's credentials change, so that it may be on another server.
    fn moves(&self, uri: &str) -> bool {
        let [before, after] = self.ways_to(uri);
        before.options != after.options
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
        let (mut datasets, roots) = (view.datasets(None).await?, view.roots().await?);
        let (environments, known) = (view.environments().await?, known_places(&mut view).await?);
        drop(view);

        datasets.retain(|dataset| change.affects(&dataset.registration.uri));
        let checks: Vec<_> = datasets.iter().map(|dataset| reaches_its_table(dataset, old, new)).collect();
        let proven: Vec<_> = stream::iter(checks).buffered(READS_AT_ONCE).try_collect().await?;
        let proven: BTreeSet<_> = proven.into_iter().flatten().collect();

        let is_the_same = |uri: &str| !change.moves(uri) && proven.iter().any(|table| is_under(&place_of(uri), table));
        for root in roots.iter().filter(|root| change.affects(&root.uri) && !is_the_same(&root.uri)) {
            let found = match new.new_tables(root, &roots, &known, Finder::Sweep).await {
                Ok(tables) if tables.is_empty() => continue,
                Ok(tables) => format!("have {} that lake has never seen", format::count(tables.len() as u64, "table")),
                Err(error) => format!("not be listed ({error})"),
            };
            return refusal(format!(
                "{} would then {found}. If they are there now, sweep first. Or stop following it, with `lake dataset discover {} {0} --forget`",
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

    async fn current_facts_of(&self, dataset: &Dataset) -> Result<Facts> {
        Ok(self.open_with(dataset, None, None).await?.current_facts(&FactsOptions::default()).await?)
    }
}

/// The dataset's URI, if its id shows that `new` reaches its table. It fails if `new` may reach another, or a stale copy.
async fn reaches_its_table<'a>(dataset: &'a Dataset, old: &Retention, new: &Retention) -> Result<Option<&'a str>> {
    let is_absent = |error: &Error| matches!(error, Error::Engine { source: lake_engine::Error::NotFound { .. } });
    // In this order, so that a table which is being written is not behind itself.
    let (before, after) = (old.current_facts_of(dataset).await, new.current_facts_of(dataset).await);
    let (uri, before) = (&dataset.registration.uri, before.as_ref());
    let own = dataset.table_id.as_ref().or(before.ok().and_then(|facts| facts.table_id.as_ref()));
    let reason = match after {
        Err(error) if is_absent(&error) && before.is_err_and(is_absent) => return Ok(None),
        Err(error) => format!("would then not reach its table ({error})"),
        Ok(_) if own.is_none() && before.is_ok() => {
            "has no id yet, by which lake could tell its table from another. Sweep it first".to_owned()
        }
        Ok(after) if after.table_id.as_ref() != own => {
            format!("would then be another table: the one at {uri} does not have its id")
        }
        Ok(after) if before.is_ok_and(|before| before.serial() > after.serial()) => {
            "would then be a copy that lacks its table's last versions. Copy it again".to_owned()
        }
        Ok(_) => return Ok(own.map(|_| &uri[..])),
    };
    refusal(format!("`{}` {reason}", dataset.id))
}
