//! Describes the newest version alone. A watcher asks for this several times a second, so it must not list the old
//! versions or their files.

use std::sync::Arc;

use lake_engine::{Facts, FactsOptions};

use super::{left_alone, part};
use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::field::GivenRules;
use crate::versions::files::FileListing;
use crate::versions::holds::holds;
use crate::versions::refs::refs;
use crate::versions::scrub_mark::ScrubMark;

impl LanceTable {
    pub(crate) async fn try_current_facts(&mut self, options: &FactsOptions) -> AttemptResult<Facts> {
        let history = self.list_unseen_versions().await?;
        let ref_files = self.list_refs().await?;
        let latest = self.load_latest_in(&history).await?;
        let (dataset, expiry) = (&latest.dataset, options.expiry.as_ref());
        let given = options.row_rules.as_ref().map(GivenRules::new);
        let given = given.as_ref();
        let field = match expiry {
            Some(expiry) => Some(self.time_field(&latest, &expiry.column, given).await?),
            None => None,
        };
        let earlier = self.current_files.take();
        let files = FileListing::of_version(&self.store, dataset.manifest(), earlier.as_deref(), expiry.is_some());
        let files = match files.await?.filter(|_| !options.unfinished_writes) {
            Some(files) => Arc::new(files),
            None => self.list_files(&latest).await?,
        };
        self.current_files = Some(files.clone());
        self.read_writers(&history).await?;
        self.review_unusable_segments(dataset).await?;
        let coverage = self.coverage(dataset).await?;
        let refs = refs(&self.store, dataset, &ref_files).await?;
        let (parts, times) =
            self.describe_fragments(dataset, &files, &coverage, field.as_ref().zip(expiry), false).await?;

        let mut facts = self.facts_of_the_moment(&history);
        facts.notices = left_alone(dataset, &coverage, &self.cache).iter().map(|warning| warning.to_notice()).collect();
        facts.parts = parts.iter().zip(&times).map(|(cached, times)| part(cached, &times.due)).collect();
        facts.snapshots.extend(self.snapshots(&history, &refs, ScrubMark::of(dataset.manifest()).below).pop());
        (facts.holds, facts.indices) = (holds(&refs), coverage.indices.into_keys().collect());
        facts.change_blocker = self.change_blocker().await?.map(|blocker| blocker.to_notice());
        facts.unfinished_write_at =
            files.written_after(history.newest().file.last_modified).filter(|_| options.unfinished_writes);
        // The cache gets the fragments' times. The rest of it is not brought up to date, so it must not be trusted.
        self.cache.forget_fingerprint();
        if let Some(cached) = &mut self.cache.facts {
            cached.parts = parts;
        }
        Ok(facts)
    }
}
