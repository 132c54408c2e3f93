//! Whether a place will do as a tier.

use std::path::{Component, PathBuf};

use futures::TryStreamExt;
use lake_engine::{Error, Location, Result};
use object_store::ObjectStoreExt;
use uuid::Uuid;

use crate::LanceEngine;
use crate::failure::Attempt;
use crate::storage::table_store::Root;
use crate::storage::uri::{io_error, local_path, location_of};

/// The one spelling of a tier, which need not exist yet. Nothing is written.
pub(crate) async fn locate_tier(engine: &LanceEngine, uri: &str) -> Result<Location> {
    let refuse = |uri: &Location, reason: String| Error::BadUri { uri: uri.to_string(), reason };
    let levels: Vec<_> = match engine.stores.parse(uri)? {
        Some(remote) if remote.records.is_some() => {
            return Err(refuse(&remote.location(), "a cold tier has no commits to record; use s3://".to_owned()));
        }
        Some(remote) => {
            let above = |count| remote.at(remote.path.parts().take(count).collect()).location();
            (0..=remote.path.parts().count()).rev().map(above).collect()
        }
        None => within_its_disk(resolve(local_path(uri)?)?).ancestors().map(location_of).collect::<Result<_>>()?,
    };
    for level in &levels {
        // Any other failure is the probe's to report, if it matters: a role need not be able to list what is above.
        if async { Root::open(engine, level).await?.history().await }.await.is_ok() {
            return Err(refuse(
                &levels[0],
                format!("it is inside the table {level}, whose cleanup would delete its files"),
            ));
        }
    }
    Ok(levels[0].clone())
}

/// A mount point is there even when its disk is not. A directory within it is not, and so fails the move.
fn within_its_disk(directory: PathBuf) -> PathBuf {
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

/// Follows the links in as much of `path` as exists.
fn resolve(path: PathBuf) -> Result<PathBuf> {
    let path = std::path::absolute(&path).map_err(|error| io_error(&path, error))?;
    let found = path.ancestors().find_map(|known| Some((known.canonicalize().ok()?, path.strip_prefix(known).ok()?)));
    let found =
        found.filter(|(known, rest)| known.is_dir() && !rest.components().any(|level| level == Component::ParentDir));
    let refuse = || Error::BadUri { uri: path.display().to_string(), reason: "it cannot be a directory".to_owned() };
    found.map(|(known, rest)| known.components().chain(rest.components()).collect()).ok_or_else(refuse)
}

/// Writes, reads, lists and deletes a file there. A directory is created.
pub(crate) async fn probe_tier(engine: &LanceEngine, tier: &Location) -> Attempt<()> {
    let root = Root::open(engine, tier).await?;
    let name = format!("lake-probe-{}", Uuid::new_v4().simple());
    let path = root.path_of(&format!("{name}/probe"))?;
    let failed = |verb: &'static str| {
        move |error: object_store::Error| lance::Error::io(format!("cannot {verb} a file there: {error}"))
    };
    root.store.put(&path, name.clone().into()).await.map_err(failed("write"))?;
    let read = async { root.store.get(&path).await?.bytes().await }.await.map_err(failed("read"));
    let listed = root.store.list(Some(&root.path_of(&name)?)).try_next().await.map_err(failed("list"));
    root.store.delete(&path).await.map_err(failed("delete"))?;
    if let Some(directory) = &root.directory {
        drop(tokio::fs::remove_dir(directory.join(&name)).await);
    }
    if read? != name || listed?.is_none() {
        return Err(lance::Error::io("a file that was written there did not come back").into());
    }
    Ok(())
}

/// A tier's directory is not made again if it is gone: its disk may not be mounted.
pub(crate) async fn ensure_usable(table: &Root, tier: &Location) -> Attempt<()> {
    let refuse = |reason| Err(Error::Refused { location: table.location.to_string(), reason }.into());
    let mut place = tier.place();
    if let Some(directory) = table.elsewhere(tier.as_str()).await?.directory {
        match tokio::fs::canonicalize(&directory).await {
            Ok(real) if real.is_dir() => place = location_of(&real)?.place(),
            _ => return refuse(format!("the cold tier {tier} is not there; is its disk mounted?")),
        }
    }
    if format!("{place}/").starts_with(&format!("{}/", table.location.place())) {
        return refuse(format!("the cold tier {tier} is inside the table"));
    }
    Ok(())
}
