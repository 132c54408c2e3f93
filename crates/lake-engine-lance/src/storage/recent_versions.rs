//! Finds a table's newest versions without describing all the others, of which a busy table has a hundred thousand.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use lance_table::io::commit::ManifestNamingScheme;
use object_store::ObjectStoreExt;
use tokio::task::spawn_blocking;

use super::table_store::{TableStore, VERSIONS_DIR, Version, version_of};
use super::uri::io_error;
use crate::failure::AttemptResult;

/// Above this many, one listing of all versions is quicker than asking for each.
const MAX_LOOKUPS: usize = 256;
const LOOKUPS_AT_ONCE: usize = 4;
/// With more new versions than this, a listing is quicker than asking for one after another.
const MAX_SUCCESSORS: usize = 8;
/// Not every bucket lists in order. One that has listed this many versions newest first is taken to do so.
const SHOWS_THE_ORDER: usize = 32;

/// A cleanup can remove the successor of a tagged version, and only a listing then shows the later ones.
const LISTS_AGAIN_AFTER: Duration = Duration::from_secs(3600);

/// The newest known version of each table in a bucket whose manifests have the old names, and when it was last listed.
#[derive(Clone, Debug, Default)]
pub(crate) struct OldNamed(Arc<Mutex<HashMap<String, (Version, Instant)>>>);

impl OldNamed {
    fn all(&self) -> MutexGuard<'_, HashMap<String, (Version, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TableStore {
    /// At least the versions from number `first` on, in any order. `None` if the caller should list all versions instead.
    pub(super) async fn list_recent_versions(&self, first: u64) -> AttemptResult<Option<Vec<Version>>> {
        let versions = match &self.directory {
            _ if first == 0 => return Ok(None),
            Some(directory) => self.recent_on_disk(directory.join(VERSIONS_DIR), first).await?,
            None => self.recent_in_bucket(first).await?,
        };
        Ok(Some(versions).filter(|versions| !versions.is_empty()))
    }

    /// See [`lake_engine::TableEngine::change_mark`].
    pub(crate) async fn change_mark(&self) -> AttemptResult<String> {
        let Some(directory) = &self.directory else {
            return Ok(self.newest_in_bucket().await?.identity());
        };
        let modified = tokio::fs::metadata(directory.join(VERSIONS_DIR)).await.and_then(|found| found.modified());
        Ok(format!("{:?}", modified.map_err(|error| io_error(directory, error))?))
    }

    /// With the old names only a whole listing has the newest, so it asks whether the last one has a successor.
    async fn newest_in_bucket(&self) -> AttemptResult<Version> {
        let known = self.engine.old_named.all().remove(&self.uri).filter(|(_, at)| at.elapsed() < LISTS_AGAIN_AFTER);
        if let Some((mut last, listed_at)) = known
            && self.still_has(&last).await?
        {
            for _ in 0..MAX_SUCCESSORS {
                let number = last.number + 1;
                last = match self.objects.head(&ManifestNamingScheme::V1.manifest_path(&self.base, number)).await {
                    Err(object_store::Error::NotFound { .. }) => {
                        self.engine.old_named.all().insert(self.uri.clone(), (last.clone(), listed_at));
                        return Ok(last);
                    }
                    file => Version { number, file: file? },
                };
            }
        }
        let newest = self.history_from(u64::MAX).await?.newest().clone();
        if newest.for_lance()?.naming_scheme == ManifestNamingScheme::V1 {
            self.engine.old_named.all().insert(self.uri.clone(), (newest.clone(), Instant::now()));
        }
        Ok(newest)
    }

    /// Reading a directory's names is cheap. Most of a listing's time goes to each file's size and time.
    async fn recent_on_disk(&self, directory: PathBuf, first: u64) -> AttemptResult<Vec<Version>> {
        let read_names = move || -> io::Result<Vec<_>> {
            let recent = |name: String| Some((version_of(&name).filter(|number| *number >= first)?, name));
            let names = directory.read_dir()?.map(|entry| Ok(entry?.file_name().into_string().ok().and_then(recent)));
            names.filter_map(Result::transpose).collect()
        };
        // The full listing that follows a failure here explains it.
        let Ok(Ok(names)) = spawn_blocking(read_names).await else { return Ok(Vec::new()) };
        if names.len() > MAX_LOOKUPS {
            return Ok(Vec::new());
        }
        let look_up = |(number, name): (u64, String)| async move {
            match self.objects.head(&self.path_of(&format!("{VERSIONS_DIR}/{name}"))?).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                file => file.map(|file| Some(Version { number, file })),
            }
        };
        let found: Vec<_> = stream::iter(names).map(look_up).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Lance names its manifests so that the newest is listed first. Old releases did not, and theirs are all listed.
    async fn recent_in_bucket(&self, first: u64) -> AttemptResult<Vec<Version>> {
        let (mut versions, mut is_newest_first) = (Vec::<Version>::new(), true);
        let mut files = self.objects.list(Some(&self.path_of(VERSIONS_DIR)?));
        while let Some(file) = files.try_next().await? {
            let name = file.location.filename().unwrap_or_default();
            let Some(number) = version_of(name) else { continue };
            is_newest_first &= ManifestNamingScheme::detect_scheme(name) == Some(ManifestNamingScheme::V2)
                && versions.last().is_none_or(|previous| previous.number > number);
            versions.push(Version { number, file });
            if is_newest_first && number <= first && versions.len() >= SHOWS_THE_ORDER {
                break;
            }
        }
        Ok(versions)
    }
}
