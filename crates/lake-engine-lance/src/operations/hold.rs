//! Places and releases holds, which are stored as [tags](crate::versions::holds).

use crate::failure::{AttemptResult, stale};
use crate::storage::fsync;
use crate::table::LanceTable;
use crate::versions::holds::{TAG, unless_held, wait_for_deletions};
use crate::versions::loaded::LoadedVersion;
use crate::versions::refs::{Ref, RefKind, refs};

impl LanceTable {
    async fn tag_of(&self, latest: &LoadedVersion, hold: &str) -> AttemptResult<Option<Ref>> {
        let refs = refs(&self.store, &latest.dataset, &self.store.list_refs().await?).await?;
        Ok(refs.into_iter().find(|found| found.kind == RefKind::Tag && found.name.strip_prefix(TAG) == Some(hold)))
    }

    pub(crate) async fn refuse_if_held(&self, latest: &LoadedVersion) -> AttemptResult<()> {
        unless_held(&refs(&self.store, &latest.dataset, &self.store.list_refs().await?).await?)
    }

    pub(crate) async fn try_hold(&mut self, name: &str) -> AttemptResult<()> {
        let (latest, tag) = (self.load_latest().await?, format!("{TAG}{name}"));
        if self.tag_of(&latest, name).await?.is_none() {
            self.store.create_directory("_refs/tags").await.map_err(lance::Error::from)?;
            let made = Box::pin(latest.dataset.tags().create(&tag, latest.version.number)).await;
            // Another process may have created the tag first, or the store may have created it and still reported an
            // error.
            if made.is_err() && self.tag_of(&latest, name).await?.is_none() {
                made?;
            }
        }
        if let Some(directory) = &self.store.directory {
            let file = vec![format!("_refs/tags/{tag}.json")];
            self.store.set_permissions(file.clone()).await;
            fsync::sync(directory.clone(), file).await?;
        }
        wait_for_deletions(&self.store).await?;
        // A cleanup that read the tags just before this one existed can still remove the tagged version, if that is no
        // longer the newest.
        let (version, history) = (self.tag_of(&latest, name).await?, self.list_versions().await?);
        if version.is_some_and(|tagged| history.find(tagged.version).is_some()) {
            return Ok(());
        }
        self.try_release(name).await?;
        Err(stale(latest.version.number, "the version was removed as it was being tagged").into())
    }

    pub(crate) async fn try_release(&mut self, name: &str) -> AttemptResult<bool> {
        let latest = self.load_latest().await?;
        let is_held = self.tag_of(&latest, name).await?.is_some();
        if is_held {
            latest.dataset.tags().delete(&format!("{TAG}{name}")).await?;
        }
        Ok(is_held)
    }
}
