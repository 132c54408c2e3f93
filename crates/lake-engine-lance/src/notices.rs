//! Every warning that the engine puts in a table's facts, and every sentence that `remains` returns.
//!
//! Other code passes these values around, and the cache stores them. They are worded only here.

use std::fmt;

use lake_engine::{Notice, Timestamp};
use serde::{Deserialize, Serialize};

use crate::layout::{LATEST_MANIFEST, TANTIVY_INDEX};
use crate::releases::LanceRelease;

/// Something that a table's operator should know. A change to a variant is a change to the cache's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Warning {
    /// Other writers run Lance's automatic cleanup when they commit.
    AutoCleanup,
    /// Another program has made this many rows count as written as late as this.
    AgesPutOff { rows: u64, until: Timestamp },
    /// The index has an unknown type, or does not record which fragments it covers.
    UnsupportedIndex { name: String },
    /// The full-text index has a tokenizer that lake lacks, or has no language model for.
    UnknownTokenizer { name: String, tokenizer: String },
    /// The index's files are whole, but Lance cannot open them.
    IndexUnreadable { name: String, cause: String },
    /// A compaction was not committed, because Lance's remap took rows out of the index.
    IndexNotRemapped { name: String },
    /// The Lance release `client` could not use the index if lake refreshed it (`is_stale`), or compacted the fragments
    /// that it covers (`freezes_fragments`).
    IndexTooOld { name: String, client: LanceRelease, is_stale: bool, freezes_fragments: bool },
    /// Updating the index `name` would lose `field` of the index `owner`, which a newer Lance has stored.
    UnknownMetadata { name: String, owner: String, field: String },
    /// The Lance release `client` cannot open a table that has a cold tier.
    ColdTierTooNew { client: LanceRelease },
    /// The Lance release `client` does not retry a write that conflicts with a compaction.
    ClientCannotRetry { client: LanceRelease },
    /// For that reason, a watcher does not compact the table.
    NotCompactedUnattended { client: LanceRelease },
    /// A Tantivy index stores row offsets, so the rows must stay where they are.
    TantivyIndex { rows_due: u64 },
    /// The table's directory namespace no longer lists it.
    Deregistered { rows_due: u64 },
    /// Merging some fragments gave a dictionary with more values than its keys can number.
    DictionaryOverflow,
    /// Lance can read these fragments, but cannot write their rows again.
    NotRewritable { fragments: Vec<u64>, cause: String },
    /// The Lance release `client` opens the table through a file that no later release updates.
    ReadsLatestManifest { client: LanceRelease },
    /// A namespace makes the table's commits, as the file `mark` says, and it was opened by its path.
    ManagedByNamespace { mark: String },
    /// The table is a shallow clone, and reads data files of the table at `source`.
    ShallowClone { source: String },
    /// Listing or reading a cold tier failed.
    ColdTierUnreadable { cause: String },
    /// Only tags or branches still refer to cold files.
    ColdTierPinned { refs: Vec<String> },
    /// The column keeps the table from moving to a cold tier.
    LegacyBlobColumn { column: String },
    /// The tier has files of an earlier table at this location, which the present table does not know.
    AbandonedColdFiles { prefix: String },
    /// The table's config or its tier names the table at `from` as the owner of the cold files.
    RenamedOrCopied { from: String },
    /// The tier records a version that the table has never had.
    RestoredFromBackup,
}

impl Warning {
    /// Scripts rely on these words, so they must not change.
    fn kind(&self) -> &'static str {
        match self {
            Self::AutoCleanup => "auto_cleanup",
            Self::AgesPutOff { .. } => "ages_put_off",
            Self::UnsupportedIndex { .. } => "unsupported_index",
            Self::UnknownTokenizer { .. } => "unknown_tokenizer",
            Self::IndexUnreadable { .. } => "index_unreadable",
            Self::IndexNotRemapped { .. } => "index_not_remapped",
            Self::NotRewritable { .. } => "fragment_not_rewritable",
            Self::ReadsLatestManifest { .. } => "client_too_old",
            Self::ManagedByNamespace { .. } => "managed_by_namespace",
            Self::IndexTooOld { .. } => "index_too_old",
            Self::UnknownMetadata { .. } => "unknown_metadata",
            Self::ColdTierTooNew { .. } => "cold_tier_too_new",
            Self::ClientCannotRetry { .. } => "client_cannot_retry",
            Self::NotCompactedUnattended { .. } => "not_compacted_unattended",
            Self::TantivyIndex { .. } => "tantivy_index",
            Self::Deregistered { .. } => "deregistered",
            Self::DictionaryOverflow => "dictionary_overflow",
            Self::ShallowClone { .. } => "shallow_clone",
            Self::ColdTierUnreadable { .. } => Notice::COLD_TIER_UNREADABLE,
            Self::ColdTierPinned { .. } => "cold_tier_pinned",
            Self::LegacyBlobColumn { .. } => "legacy_blob_column",
            Self::AbandonedColdFiles { .. } => Notice::ABANDONED_COLD_FILES,
            Self::RenamedOrCopied { .. } => "renamed_or_copied",
            Self::RestoredFromBackup => "restored_from_backup",
        }
    }

    /// Whether it says that lake can do nothing at all with an index.
    pub(crate) fn is_of_an_unreadable_index(&self) -> bool {
        matches!(self, Self::UnsupportedIndex { .. } | Self::UnknownTokenizer { .. } | Self::IndexUnreadable { .. })
    }

    pub(crate) fn to_notice(&self) -> Notice {
        Notice::new(self.kind(), self.to_string())
    }
}

fn after_upgrading() -> String {
    let own = LanceRelease::own().0;
    format!(
        "Once every program has Lance {own} or later, give `--oldest-lance {own}` to `lake maintain` or `lake dataset set`"
    )
}

fn due_rows_are(count: u64) -> String {
    if count == 1 { "1 due row is".to_owned() } else { format!("{count} due rows are") }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TIER_IS_FROZEN: &str = "so nothing is moved to or deleted from its cold tier";
        const INDEX_IS_LEFT: &str = "is not updated and the fragments that it covers are not compacted";
        const MOST_NAMED: usize = 5;
        match self {
            Self::UnknownTokenizer { name, tokenizer } => write!(
                f,
                "the index `{name}` {INDEX_IS_LEFT}, because lake cannot load its tokenizer `{tokenizer}`. If that has a \
                 language model, set LANCE_LANGUAGE_MODEL_HOME for lake as it is set for the application"
            ),
            Self::IndexUnreadable { name, cause } => {
                write!(f, "the index `{name}` {INDEX_IS_LEFT}, because lake cannot open it: {cause}")
            }
            Self::IndexNotRemapped { name } => write!(
                f,
                "the fragments that the index `{name}` covers are not compacted, because Lance would take their rows out \
                 of it. lake tries again once the index has changed"
            ),
            Self::NotRewritable { fragments, cause } => {
                let named: Vec<_> = fragments.iter().take(MOST_NAMED).map(u64::to_string).collect();
                match fragments.len() {
                    1 => write!(f, "fragment {} is", named[0]),
                    0..=MOST_NAMED => write!(f, "fragments {} are", named.join(", ")),
                    count => write!(f, "fragments {} and {} more are", named.join(", "), count - MOST_NAMED),
                }?;
                write!(f, " not compacted, because Lance cannot write the rows again: {cause}")
            }
            Self::ReadsLatestManifest { client } => write!(
                f,
                "the table is left as it is, because Lance {client} or older has written to it. That opens the table \
                 through {LATEST_MANIFEST}, which lake cannot keep up to date. Once every program has Lance 0.10 or \
                 later, delete that file, or give `--oldest-lance` to `lake maintain` or `lake dataset set`"
            ),
            Self::ManagedByNamespace { mark } => write!(
                f,
                "the table is left as it is, because a namespace makes its commits. Give lake the namespace's URL instead, \
                 or if none does any more, delete {mark}"
            ),
            Self::AgesPutOff { rows, until } => write!(
                f,
                "{rows} of its rows count as written as late as {}, because another program rewrote them and left no \
                 history of which were older. Each time that happens, their expiry is put off. lake replaces \
                 `optimize()`, so take that call out of the application, and have an upsert give all columns",
                until.format("%Y-%m-%d %H:%M UTC")
            ),
            Self::AutoCleanup => f.write_str(
                "the table's config has lance.auto_cleanup.*, so its other writers remove old versions regardless of \
                 lake's version count and grace period",
            ),
            Self::UnsupportedIndex { name } => write!(
                f,
                "this version of lake cannot update the index `{name}`, and does not compact the fragments that the \
                 index covers"
            ),
            Self::IndexTooOld { name, client, is_stale, freezes_fragments } => {
                write!(
                    f,
                    "Lance {client} has written to this table, and could not use the index `{name}` in lake's format. "
                )?;
                if *is_stale {
                    f.write_str(
                        "So new rows are not added to it, and searches scan them until the application's optimize(). ",
                    )?;
                }
                if *freezes_fragments {
                    f.write_str("The fragments that it covers are not compacted, so they keep their deleted rows. ")?;
                }
                f.write_str(&after_upgrading())
            }
            Self::UnknownMetadata { name, owner, field } => write!(
                f,
                "the index `{name}` is not updated and the fragments that it covers are not compacted, because that \
                 would lose field {field} of `{owner}`, which a newer Lance has stored. It needs a newer lake"
            ),
            Self::ColdTierTooNew { client } => write!(
                f,
                "nothing moves to the cold tier, because Lance {client} has written to this table and could no longer \
                 open it. {}",
                after_upgrading()
            ),
            Self::ClientCannotRetry { client } => write!(
                f,
                "Lance {client} has written to this table. After any program's compaction or delete, it must open \
                 the table again before it can delete, update or merge rows. {}",
                after_upgrading()
            ),
            Self::NotCompactedUnattended { client } => write!(
                f,
                "the table is not compacted unattended, because Lance {client} has written to it, and fails its next \
                 delete, update or merge after any compaction. If it only appends, or opens the table for each write, \
                 give `--compact-unattended true` to `lake maintain --watch` or `lake dataset set`"
            ),
            Self::TantivyIndex { rows_due } => write!(
                f,
                "{} kept, and nothing is compacted or moved, because the Tantivy index in {TANTIVY_INDEX} stores row \
                 offsets and would return other rows. Replace it with a native full-text index. Or, if the application \
                 rebuilds it after each sweep, give `--shift-row-offsets true` to `lake maintain` or `lake dataset set`",
                due_rows_are(*rows_due)
            ),
            Self::Deregistered { rows_due } => write!(
                f,
                "{} kept, because the table was deregistered from its namespace. Register it there again, or run `lake \
                 dataset unregister`",
                due_rows_are(*rows_due)
            ),
            Self::DictionaryOverflow => f.write_str(
                "some fragments are not compacted, because merging them would overflow the keys of a dictionary column",
            ),
            Self::ShallowClone { source } => write!(
                f,
                "the table reads files of {source}, whose cleanup deletes them if a program other than lake runs it, \
                 unless the cloned version is tagged there"
            ),
            Self::ColdTierUnreadable { cause } => write!(f, "a cold tier cannot be read: {cause}"),
            Self::ColdTierPinned { refs } => {
                write!(f, "these tags or branches still need the cold tier: {}", refs.join(", "))
            }
            Self::LegacyBlobColumn { column } => write!(
                f,
                "nothing moves to the cold tier, because Lance could not read the legacy blob column `{column}` there"
            ),
            Self::AbandonedColdFiles { prefix } => write!(
                f,
                "the table was recreated, or restored to a time before its first move to this tier, so lake deletes \
                 nothing from {prefix}. Delete that prefix yourself once no old version, backup or renamed table \
                 needs it"
            ),
            Self::RenamedOrCopied { from } => write!(
                f,
                "the table was renamed or copied from {from}, {TIER_IS_FROZEN}. If it was renamed, run `lake dataset \
                 adopt`. If it is a copy, it shares the original's cold files until you run `lake dataset recall`"
            ),
            Self::RestoredFromBackup => write!(
                f,
                "the table seems to have been restored from a backup, {TIER_IS_FROZEN}. Once you no longer need the \
                 versions made after that backup, run `lake dataset adopt`"
            ),
        }
    }
}

/// A place where deleted rows may still be stored after a scrub, and after the older versions have been removed.
#[derive(Debug)]
pub(crate) enum Remains {
    /// A writer with an old handle committed the index after the scrub.
    StaleIndex { name: String },
    /// No version names the file. A cleanup deletes it from the time `due`.
    Orphan { path: String, due: Timestamp },
    /// The file is larger than the blobs that live rows have in it.
    PartlyLiveBlobFile { path: String },
    /// How many orphans and blob files there are besides those that are reported by name.
    MoreFiles { count: usize },
    /// lake cannot delete from a cold tier, for the reason that the warning gives.
    ColdTier(Warning),
    /// A cold prefix that the table inherited when it was copied.
    InheritedColdPrefix { prefix: String },
    /// A base that lake did not create.
    ForeignBase { base: String },
    /// The table has files under `_mem_wal`.
    WriteAheadLog,
    /// The table has a Tantivy index, which only the application can rebuild.
    TantivyIndex,
    /// lake removes neither a detached version nor its files.
    DetachedVersion { manifest: String },
    /// A repair has set files aside, which stay for the grace period.
    SetAside { path: String },
    /// The table's branches have files of their own.
    Branches,
    /// The column's dictionary has values that no live row uses.
    UnusedDictionaryValues { column: String },
}

impl fmt::Display for Remains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StaleIndex { name } => {
                write!(
                    f,
                    "the index `{name}` was built from a version before the scrub; the next sweep or purge rebuilds it"
                )
            }
            Self::SetAside { path } => {
                write!(f, "a repair has set files aside in {path}, which stay until the grace period is over")
            }
            Self::Orphan { path, due } => write!(
                f,
                "the orphaned file {path} may hold rows; a writer may still commit it, so it stays until {}",
                due.format("%Y-%m-%d %H:%M UTC")
            ),
            Self::PartlyLiveBlobFile { path } => write!(
                f,
                "the managed blob file {path} holds deleted blobs as well as live ones; write the live ones again"
            ),
            Self::MoreFiles { count: 1 } => f.write_str("1 more file may hold deleted rows"),
            Self::MoreFiles { count } => write!(f, "{count} more files may hold deleted rows"),
            Self::ColdTier(warning) => warning.fmt(f),
            Self::InheritedColdPrefix { prefix } => {
                write!(f, "the table has had files in {prefix}, which belongs to the table that it was copied from")
            }
            Self::ForeignBase { base } => write!(f, "the table has had files in {base}, where lake deletes nothing"),
            Self::WriteAheadLog => {
                f.write_str("the table's write-ahead log (_mem_wal) may hold rows, and lake does not clean it")
            }
            Self::TantivyIndex => write!(
                f,
                "the Tantivy index in {TANTIVY_INDEX} keeps the words of deleted rows, and lake cannot rebuild it; \
                 replace it with a native full-text index, and delete that directory. `--shift-row-offsets true` lets \
                 lake erase everything else"
            ),
            Self::DetachedVersion { manifest } => {
                write!(f, "the detached version {manifest} keeps its files; delete that manifest if nothing needs it")
            }
            Self::Branches => {
                f.write_str("the table's branches have rows of their own, which lake neither expires nor erases")
            }
            Self::UnusedDictionaryValues { column } => write!(
                f,
                "the dictionary of the column `{column}` has values that no live row has; cast the column to a plain \
                 type"
            ),
        }
    }
}
