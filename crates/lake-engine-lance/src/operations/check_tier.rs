//! Checks that a location can serve as a cold tier.

use std::path::{Component, PathBuf};

use futures::TryStreamExt;
use lake_engine::{Error, Location, Result};
use object_store::ObjectStoreExt;
use uuid::Uuid;

use crate::failure::AttemptResult;
use crate::storage::engine_state::EngineState;
use crate::storage::table_store::TableStore;
use crate::storage::uri::{io_error, local_path, location_of};

/// Returns the canonical location of a tier, which need not exist yet. It refuses a location inside a table, and writes
/// nothing.
pub(crate) async fn locate_tier(engine: &EngineState, uri: &str) -> Result<Location> {
    let refuse = |uri: &Location, reason: String| Error::BadUri { uri: uri.to_string(), reason };
    if lake_engine::is_in_a_namespace(uri) {
        return Err(refuse(&Location::new("a namespace"), "a cold tier is a directory or an s3:// prefix".to_owned()));
    }
    let levels: Vec<_> = match engine.clients.parse(uri)? {
        Some(remote) if remote.records.is_some() => {
            return Err(refuse(&remote.location(), "a cold tier needs no DynamoDB table; use s3://".to_owned()));
        }
        Some(remote) => {
            let above = |count| remote.at(remote.path.parts().take(count).collect()).location();
            let is_in_its_store = |level: &Location| engine.clients.share_a_store(level.as_str(), &remote.plain());
            (0..=remote.path.parts().count()).rev().map(above).take_while(is_in_its_store).collect()
        }
        None => below_mount_point(resolve(local_path(uri)?)?).ancestors().map(location_of).collect::<Result<_>>()?,
    };
    for level in &levels {
        // Failures are ignored, because a role need not be allowed to list the parent prefixes. `probe_tier` reports
        // any failure that matters.
        if async { TableStore::open(engine, level).await?.history().await }.await.is_ok() {
            return Err(refuse(
                &levels[0],
                format!("it is inside the table {level}, whose cleanup would delete its files"),
            ));
        }
    }
    Ok(levels[0].clone())
}

/// Replaces a mount point with a directory inside it. A mount point exists even when its disk is not mounted, but a
/// directory inside it does not, so a move then fails instead of filling the wrong disk.
fn below_mount_point(directory: PathBuf) -> PathBuf {
    #[cfg(unix)]
    {
        let device =
            |path: &std::path::Path| path.metadata().ok().map(|found| std::os::unix::fs::MetadataExt::dev(&found));
        if device(&directory).zip(directory.parent().and_then(device)).is_some_and(|(own, above)| own != above) {
            return directory.join("lake");
        }
    }
    directory
}

/// Resolves the symbolic links in the part of `path` that exists.
fn resolve(path: PathBuf) -> Result<PathBuf> {
    let path = std::path::absolute(&path).map_err(|error| io_error(&path, error))?;
    if let Some(link) = path.ancestors().find(|level| level.is_symlink() && !level.exists()) {
        let reason = format!("{} is a link to something that does not exist; is its disk mounted?", link.display());
        return Err(Error::BadUri { uri: path.display().to_string(), reason });
    }
    let found = path.ancestors().find_map(|known| Some((known.canonicalize().ok()?, path.strip_prefix(known).ok()?)));
    let found =
        found.filter(|(known, rest)| known.is_dir() && !rest.components().any(|level| level == Component::ParentDir));
    let refuse = || Error::BadUri { uri: path.display().to_string(), reason: "it cannot be a directory".to_owned() };
    found.map(|(known, rest)| known.components().chain(rest.components()).collect()).ok_or_else(refuse)
}

/// Writes, reads, lists and deletes a file in the tier. A local tier's directory is created if it is missing.
pub(crate) async fn probe_tier(engine: &EngineState, tier: &Location) -> AttemptResult<()> {
    let store = TableStore::open(engine, tier).await?;
    let name = format!("lake-probe-{}", Uuid::new_v4().simple());
    let path = store.path_of(&format!("{name}/probe"))?;
    let failed = |verb: &'static str| {
        move |error: object_store::Error| lance::Error::io(format!("cannot {verb} a file there: {error}"))
    };
    store.objects.put(&path, name.clone().into()).await.map_err(failed("write"))?;
    let read = async { store.objects.get(&path).await?.bytes().await }.await.map_err(failed("read"));
    let listed = store.objects.list(Some(&store.path_of(&name)?)).try_next().await.map_err(failed("list"));
    store.objects.delete(&path).await.map_err(failed("delete"))?;
    if let Some(directory) = &store.directory {
        drop(tokio::fs::remove_dir(directory.join(&name)).await);
    }
    if read? != name || listed?.is_none() {
        return Err(lance::Error::io("a test file that was written there could not be read back or listed").into());
    }
    Ok(())
}

/// Fails if the tier is inside the table, or if its directory is missing. A missing directory is not created again,
/// because its disk may not be mounted.
pub(crate) async fn ensure_usable(table: &TableStore, tier: &Location) -> AttemptResult<()> {
    let refuse = |reason| Err(Error::Refused { location: table.name().to_string(), reason }.into());
    if table.listed.is_some() {
        return refuse("a table of a namespace cannot use a cold tier".to_owned());
    }
    let mut place = tier.place();
    if let Some(directory) = table.open_other(tier.as_str()).await?.directory {
        match tokio::fs::canonicalize(&directory).await {
            Ok(real) if real.is_dir() => place = location_of(&real)?.place(),
            _ => return refuse(format!("the cold tier {tier} does not exist; is its disk mounted?")),
        }
    }
    if format!("{place}/").starts_with(&format!("{}/", table.location.place())) {
        return refuse(format!("the cold tier {tier} is inside the table"));
    }
    Ok(())
}
