//! Reads a directory namespace's own list of its tables.
//!
//! Such a namespace keeps the tables of its child namespaces in directories like `c9a094d3_ns$events`, and lists them in
//! the table `__manifest` beside those. Deregistering one only deletes its row there.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use futures::TryStreamExt;
use lake_engine::{Discovered, Error, Location};

use crate::failure::{AttemptResult, Failure};
use crate::storage::engine_state::EngineState;
use crate::storage::table_store::TableStore;
use crate::versions::loaded::LoadedVersion;

/// The namespace's directory and the table's own, if the latter is named as a namespace names them.
fn split(table: &Location) -> Option<(String, String)> {
    let place = table.place();
    let (parent, directory) = place.rsplit_once(['/', std::path::MAIN_SEPARATOR])?;
    let (hash, _) = directory.split_once('_')?;
    let is_generated =
        hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && !directory.ends_with(".lance");
    is_generated.then(|| (parent.to_owned(), directory.to_owned()))
}

/// The name of each table that the namespace in `parent` lists, by its directory. `None` if there is no such list.
async fn listed_in(engine: &EngineState, parent: &str) -> AttemptResult<Option<HashMap<String, String>>> {
    let store = TableStore::open(engine, &Location::new(format!("{parent}/__manifest"))).await?;
    let history = match store.history().await {
        Err(Failure::Final(Error::NotFound { .. } | Error::NotATable { .. })) => return Ok(None),
        history => history?,
    };
    let read = async {
        let list = Box::pin(LoadedVersion::load(&store, &history)).await?;
        let mut batches = Box::pin(list.dataset.scan().project(&["location", "object_id"])?.try_into_stream()).await?;
        let mut names = HashMap::new();
        while let Some(batch) = batches.try_next().await? {
            let texts = batch.column(0).as_string_opt::<i32>().zip(batch.column(1).as_string_opt::<i32>());
            let (directories, ids) = texts.ok_or_else(|| lance::Error::invalid_input("its columns are not text"))?;
            let tables = directories.iter().zip(ids).filter_map(|(directory, id)| directory.zip(id));
            names.extend(tables.map(|(directory, id)| (directory.to_owned(), id.replace('$', "/"))));
        }
        Ok(Some(names))
    };
    read.await.map_err(|failure| store.name_in_error(failure))
}

/// Whether the table was in a namespace that no longer lists it.
pub(crate) async fn has_dropped(table: &TableStore) -> AttemptResult<bool> {
    let Some((parent, directory)) = split(&table.location) else { return Ok(false) };
    Ok(listed_in(&table.engine, &parent).await?.is_some_and(|listed| !listed.contains_key(&directory)))
}

/// Whether a namespace in the directory around the table lists it.
pub(crate) async fn lists(table: &TableStore) -> AttemptResult<bool> {
    let place = table.location.place();
    let Some((parent, directory)) = place.rsplit_once(['/', std::path::MAIN_SEPARATOR]) else { return Ok(false) };
    Ok(listed_in(&table.engine, parent).await?.is_some_and(|listed| listed.contains_key(directory)))
}

/// Gives the tables of namespaces the names that their users know, and leaves out those that are no longer listed.
pub(crate) async fn as_listed(engine: &EngineState, found: Vec<Discovered>) -> AttemptResult<Vec<Discovered>> {
    let (mut namespaces, mut tables) = (HashMap::new(), Vec::new());
    for mut table in found {
        if let Some((parent, directory)) = split(&table.location) {
            if !namespaces.contains_key(&parent) {
                namespaces.insert(parent.clone(), listed_in(engine, &parent).await?);
            }
            if let Some(listed) = &namespaces[&parent] {
                let Some(name) = listed.get(&directory) else { continue };
                // A link to the table has a name of its own, which stays.
                table.name =
                    table.name.strip_suffix(&directory).map_or(table.name.clone(), |above| format!("{above}{name}"));
            }
        }
        tables.push(table);
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}
