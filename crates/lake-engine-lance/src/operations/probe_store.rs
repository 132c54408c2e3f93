//! Checks that lake may do all that a sweep does under a store's prefix.

use futures::TryStreamExt;
use lake_engine::Location;
use object_store::ObjectStoreExt;
use uuid::Uuid;

use crate::failure::AttemptResult;
use crate::storage::engine_state::EngineState;
use crate::storage::namespace::Address;
use crate::storage::table_store::TableStore;

pub(crate) async fn probe_store(engine: &EngineState, prefix: &Location) -> AttemptResult<()> {
    if let Some(root) = Address::parse(prefix.as_str())? {
        return Ok(engine
            .clients
            .namespace(&root.server)?
            .walk(&root, &[])
            .await
            .map(drop)
            .map_err(lance::Error::from)?);
    }
    let store = TableStore::open(engine, prefix).await?;
    let (objects, path) = (&store.objects, store.path_of(&format!("lake-probe-{}", Uuid::new_v4().simple()))?);
    let listed = objects.list(Some(&store.base)).try_next().await.err();
    let written = objects.put(&path, "probe".into()).await.err();
    let read = if written.is_none() { objects.get(&path).await.err() } else { None };
    let deleted =
        objects.delete(&path).await.err().filter(|error| !matches!(error, object_store::Error::NotFound { .. }));
    let left =
        if written.is_none() && deleted.is_some() { format!(". The test file {path} is left") } else { String::new() };
    let all = [("list", listed), ("write", written), ("read", read), ("delete", deleted)];
    let (verbs, errors): (Vec<_>, Vec<_>) = all.into_iter().filter_map(|(verb, error)| Some((verb, error?))).unzip();
    let Some(first) = errors.first() else { return Ok(()) };
    Err(lance::Error::io(format!("cannot {} there: {first}{left}", verbs.join(" or "))).into())
}
