//! Finds the tables that a REST namespace lists.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use lake_engine::{Discovered, Error, Location};

use crate::failure::{AttemptResult, Failure};
use crate::storage::engine_state::EngineState;
use crate::storage::namespace::Address;
use crate::storage::table_store::TableStore;

const LOOKS_AT_ONCE: usize = 8;

fn parent_of(table: &Address) -> &[String] {
    table.id.split_last().map_or(&[], |(_, above)| above)
}

/// A namespace also lists a table that has only been declared. One that cannot be read counts, so that its error is shown.
async fn is_a_table(engine: &EngineState, location: &Location) -> bool {
    let history = async { TableStore::of_table(engine, location).await?.history_from(u64::MAX).await }.await;
    !matches!(history, Err(Failure::Final(Error::NotFound { .. } | Error::NotATable { .. })))
}

pub(crate) async fn tables_under(
    engine: &EngineState,
    root: &Address,
    known: &HashSet<String>,
) -> AttemptResult<Vec<Discovered>> {
    let (namespace, location) = (engine.clients.namespace(&root.server)?, root.location());
    if let Some(name) = root.id.last()
        && TableStore::of_table(engine, &location).await.is_ok()
    {
        return Ok(Vec::from_iter((!known.contains(location.as_str())).then(|| Discovered::new(name, location))));
    }
    let is_under = |table: &Address| {
        table.server == root.server && table.id.starts_with(&root.id) && table.id.len() > root.id.len()
    };
    let own: Vec<_> = known.iter().filter_map(|uri| Address::parse(uri).ok().flatten()).filter(is_under).collect();
    let listed = match namespace.walk(root, &own).await {
        Err(error) if error.is_not_found() => return Err(Error::NotFound { location: location.to_string() }.into()),
        listed => listed.map_err(lance::Error::from)?,
    };
    // A list that is empty by mistake would hide new tables from a forget.
    let filled: HashSet<_> = listed.iter().map(parent_of).collect();
    for table in own.iter().filter(|table| !filled.contains(parent_of(table))) {
        if TableStore::of_table(engine, &table.location()).await.is_ok() {
            return Err(lance::Error::io(format!(
                "the namespace has {}, and yet gives an empty list there",
                table.location()
            ))
            .into());
        }
    }
    let mut named: BTreeSet<_> =
        listed.iter().map(|table| (table.id[root.id.len()..].join("/"), table.location())).collect();
    named.retain(|(_, location)| !known.contains(location.as_str()));
    let look =
        |(name, location)| async move { is_a_table(engine, &location).await.then(|| Discovered::new(name, location)) };
    let looks: Vec<_> = named.into_iter().map(look).collect();
    Ok(stream::iter(looks).buffered(LOOKS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect())
}
