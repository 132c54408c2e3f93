//! Finds the tables under a bucket prefix, one level at a time, without listing every file of each table.

use std::collections::HashSet;

use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, future, stream};
use lake_engine::Discovered;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, Result};

use super::{TABLE_DIRS, Wanted, is_hidden, table_name};
use crate::layout::DEREGISTERED;
use crate::storage::table_store::{VERSIONS_DIR, version_of};
use crate::storage::uri::BucketUri;

const LISTINGS_AT_ONCE: usize = 16;

enum PrefixContent {
    Wanted(Path),
    Prefixes(Vec<Path>),
}

pub(crate) async fn tables_under(
    store: &dyn ObjectStore,
    root: &BucketUri,
    known: &HashSet<String>,
    wanted: Wanted,
) -> Result<Vec<Discovered>> {
    let (mut tables, mut level) = (Vec::new(), vec![root.path.clone()]);
    while !level.is_empty() {
        level.retain(|path| !known.contains(&root.at(path.clone()).plain()));
        let listings = stream::iter(std::mem::take(&mut level)).map(|path| classify(store, path, &root.path, wanted));
        for found in listings.buffer_unordered(LISTINGS_AT_ONCE).try_collect::<Vec<_>>().await? {
            match found {
                PrefixContent::Prefixes(below) => level.extend(below),
                PrefixContent::Wanted(path) => {
                    let below_root = path.as_ref()[root.path.as_ref().len()..].trim_start_matches('/');
                    let own = path.filename().unwrap_or(root.bucket.authority());
                    let name = table_name(if below_root.is_empty() { own } else { below_root }).to_owned();
                    tables.push(Discovered::new(name, root.at(path).location()));
                }
            }
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

async fn classify(store: &dyn ObjectStore, path: Path, root: &Path, wanted: Wanted) -> Result<PrefixContent> {
    let mut manifests = (store.list(Some(&path.clone().join(VERSIONS_DIR))))
        .try_filter(|file| future::ready(file.location.filename().and_then(version_of).is_some()));
    // The root is seldom a table, so its prefixes are asked for in the same round trip.
    let early = OptionFuture::from((path == *root).then(|| store.list_with_delimiter(Some(root))));
    let (manifest, early) = futures::join!(manifests.try_next(), early);
    if manifest?.is_some() {
        return match store.head(&path.clone().join(DEREGISTERED)).await {
            Err(object_store::Error::NotFound { .. }) if wanted == Wanted::Tables => Ok(PrefixContent::Wanted(path)),
            Err(object_store::Error::NotFound { .. }) => Ok(PrefixContent::Prefixes(Vec::new())),
            marker => marker.map(|_| PrefixContent::Prefixes(Vec::new())),
        };
    }
    let mut below = match early {
        Some(listed) => listed?.common_prefixes,
        None => store.list_with_delimiter(Some(&path)).await?.common_prefixes,
    };
    let has_a_part = below.iter().any(|prefix| prefix.filename().is_some_and(|name| TABLE_DIRS.contains(&name)));
    if wanted == Wanted::Remnants && has_a_part && path.extension() == Some("lance") {
        return Ok(PrefixContent::Wanted(path));
    }
    below.retain(|prefix| prefix.as_ref().len() > path.as_ref().len() && !prefix.filename().is_some_and(is_hidden));
    Ok(PrefixContent::Prefixes(below))
}
