//! Runs the rewrite of one group. If Lance cannot write some fragment's rows, it finds that fragment and merges the others.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use lance::dataset::optimize::{CompactionMetrics, RewriteResult};
use lance_table::format::Fragment;

use super::rewrite::{self, Rewrite};
use super::split::Piece;
use crate::failure::message_of;
use crate::storage::bucket;

pub(super) enum RewriteOutcome {
    /// With the pieces of a split, and the identity of the time field that their times were read with.
    Done(Box<RewriteResult>, Vec<Piece>, String),
    /// Merging these sources gives a file that Lance cannot read.
    Unmergeable(Vec<Fragment>),
    /// Lance can read this fragment, but fails to write it for this reason.
    Unrewritable(Box<Fragment>, String),
    /// The store has failed, or a source is damaged.
    Failed(lance::Error),
}

/// Returns what came of each piece of the group, and the new fragments that must be discarded.
///
/// A group that fails is cut in half, until the fragment at fault is alone. So no row is written more than once in vain for
/// each halving, and the halves that succeed are kept.
pub(super) async fn execute(group: Rewrite) -> (Vec<RewriteOutcome>, Vec<Fragment>) {
    let (mut waiting, mut outcomes, mut garbage) = (vec![group], Vec::new(), Vec::new());
    while let Some(rewrite) = waiting.pop() {
        let dictionaries = rewrite::narrow_dictionaries(&rewrite.base.dataset);
        let mut result = RewriteResult {
            metrics: CompactionMetrics::default(),
            new_fragments: Vec::new(),
            read_version: rewrite.base.version.number,
            original_fragments: Vec::new(),
            row_addrs: None,
        };
        let mut pieces = Vec::new();
        let written = async {
            Box::pin(rewrite.execute(&mut result, &mut pieces)).await?;
            Box::pin(rewrite::read_back(&rewrite.base, &result.new_fragments, &dictionaries)).await
        };
        let Err(error) = without_panic(written).await else {
            let field = rewrite.splitter.map(|splitter| splitter.field.identity.clone()).unwrap_or_default();
            outcomes.push(RewriteOutcome::Done(Box::new(result), pieces, field));
            continue;
        };
        garbage.extend(result.new_fragments);
        tracing::info!(%error, "a rewrite failed");
        if !dictionaries.is_empty() && error.to_string().to_lowercase().contains("dictionary") {
            outcomes.push(RewriteOutcome::Unmergeable(rewrite.into_sources()));
        } else if may_pass_or_is_damage(&error) {
            outcomes.push(RewriteOutcome::Failed(error));
            break;
        } else if let Some(halves) = rewrite.halves() {
            waiting.extend(halves.into_iter().rev());
        } else if let Err(unreadable) = without_panic(rewrite.read_sources()).await {
            outcomes.push(RewriteOutcome::Failed(unreadable));
            break;
        } else {
            let unrewritable = |source| RewriteOutcome::Unrewritable(Box::new(source), message_of(&error));
            outcomes.extend(rewrite.into_sources().into_iter().map(unrewritable));
        }
    }
    (outcomes, garbage)
}

fn may_pass_or_is_damage(error: &lance::Error) -> bool {
    use lance::Error::{CorruptFile, DiskCapExceeded, Timeout};
    bucket::is_of_a_store(error)
        || error.is_not_found()
        || matches!(error, CorruptFile { .. } | DiskCapExceeded { .. } | Timeout { .. })
}

/// Some of Lance's encoders panic on values that they cannot store.
async fn without_panic(work: impl Future<Output = lance::Result<()>>) -> lance::Result<()> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(lance::Error::internal("Lance panicked")))
}
