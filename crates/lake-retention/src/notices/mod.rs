//! Every warning and blocker that this crate reports. Each has a kind for programs and a message for people, and the
//! messages are worded only here.

mod erasure;
mod idle;
mod policy_file;
mod rules;

use std::fmt;
use std::time::Duration;

use lake_catalog::{Dataset, DatasetId, Hold};
use lake_engine::{Facts, Timestamp};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::format::{self, count, number, time};

/// Manifests are worth a notice only above this size.
const MANY_MANIFEST_BYTES: u64 = 1_000_000;

/// Something that the operator of a dataset should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Notice {
    /// What the notice is about, as a word that stays the same in later releases. They may add more kinds.
    #[schema(value_type = String)]
    pub kind: NoticeKind,
    /// A sentence for people. Its wording may change.
    pub message: String,
}

/// What a [`Notice`] is about. In JSON it is the variant's name in `snake_case`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// The dataset is on hold, so nothing is deleted.
    Held,
    /// The table has a hold's tag that this catalog does not know, so nothing is deleted.
    UnknownHoldTag,
    /// A table in a followed directory could not take that directory's time column, so none of its rows expires.
    NoTimeColumn,
    /// The brake stops sweeps of the dataset until an operator confirms them.
    Braked,
    /// The times of some cold fragments could not be read, so none of their rows counts as due.
    ColdTierUnreadable,
    /// Other writers kept changing some fragments, so their due rows were not deleted. The next sweep tries again.
    ExpiryPostponed,
    /// The table is a shallow clone, and lake could not record that in its source.
    CloneUnprotected,
    /// The sweep compacted fewer fragments than it had planned. The next sweep tries again.
    CompactionPostponed,
    /// An index has too few rows to be trained, so its new rows stay unindexed.
    IndexUntrained,
    /// A directory has files of a table and no version.
    HalfDeleted,
    /// A scrub is due, and the dry run's figures leave out its cost.
    ErasureDue,
    /// The grace period is too long for the policy's erasure deadline.
    GraceOutlastsErasure,
    /// The grace period keeps versions that have rows to erase. It ends by itself.
    GracePeriod,
    /// Some versions that have rows to erase could not be removed yet. The next cleanup tries again.
    VersionsNotRemoved,
    /// A tag, a branch or a shallow clone keeps a version that has rows to erase.
    Pinned,
    /// Something other than an old version may still store deleted rows.
    Remains,
    /// A step of a purge failed.
    StepFailed,
    /// The sweep was told to stop, as by SIGTERM.
    StopRequested,
    /// The dataset's settings or holds changed while lake was working on it.
    SettingsChanged,
    /// The sweep no longer has the dataset's lease, or could not check that it has.
    LeaseLost,
    /// The engine stopped a step, such as for a hold's tag that appeared meanwhile.
    Stopped,
    /// The table may belong to other settings than the dataset's, as after a swap, so nothing is deleted.
    CopyWaits,
    /// The table was dropped from its followed directory, so its dataset has retired.
    Dropped,
    /// No program has written to the table for its idle days, so it loses its rows and is then removed.
    Idle,
    /// The sweep has removed an idle table.
    Removed,
    /// A dataset has no time column and no other setting by which a row could expire.
    NothingExpires,
    /// A change has turned erasure on for some datasets, whose old versions will go.
    ErasureTurnedOn,
    /// A restore has taken a scrub back, or a forgotten value was written again. The next sweep scrubs again.
    ScrubRepeated,
    /// A restore or an undo has made the rows of a purge live again.
    RowsAreBack,
    /// The table has lost the column by which an erasure finds its rows.
    ColumnLost,
    /// A forget has not searched a table in a followed directory, which cannot be read or is not registered.
    NotSearched,
    /// Some rows have a value that differs from one of a forget's only in case or spaces.
    NearMiss,
    /// A new hold with a filter keeps no row.
    HoldKeepsNothing,
    /// The rows of a hold count towards a cap, which takes others in their place.
    HoldShiftsCap,
    /// The reference of a forget contains one of its values.
    ValueInReference,
    /// A value of a forget has a character that is hard to see, so it may not match the rows that were meant.
    HiddenCharacter,
    /// Most of the table's bytes are manifests, because it has had many small commits and no compaction.
    ManifestsDominate,
    /// Sweeps visit the table, so a watcher removes none of its versions.
    CleanupLeftToSweeps,
    /// With no yes and no grace period of its own, `maintain` has kept the versions of the last days.
    YoungVersionsKept,
    /// A rule or a hold of the environment does not apply to a table that lacks one of its columns.
    FilterDoesNotApply,
    /// A table could not be read, so a new filter of its environment was not checked against it.
    FilterUnchecked,
    /// A hold with a filter leaves no tag in the table, so only this catalog knows of it.
    HoldInCatalogOnly,
    /// A hold with a filter keeps some of the rows that are to be forgotten.
    RowsHeld,
    /// Some rows go early, so that the table stays under its cap.
    Capped,
    /// The table stays over its cap, because the cap may not take the rows that are left.
    OverCap,
    /// The change makes sweeps stop erasing.
    ErasureTurnedOff,
    /// An entry of a policy file is for no table, or the file names no environment.
    EntryMatchesNothing,
    /// A dataset that a policy file does not name cannot be unregistered, so it stays and its rows stop expiring.
    StaysRegistered,
    /// A table could not be read, so its columns were not checked or it was not registered.
    TableUnreadable,
    /// A notice from the table engine, with the [kind](lake_engine::Notice::kind) that the engine gave it.
    #[serde(untagged)]
    Engine(&'static str),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<lake_engine::Notice> for Notice {
    fn from(notice: lake_engine::Notice) -> Self {
        let kind = match notice.kind {
            lake_engine::Notice::HELD => NoticeKind::Held,
            lake_engine::Notice::CLEANUP_LEFT_TO_SWEEPS => NoticeKind::CleanupLeftToSweeps,
            other => NoticeKind::Engine(other),
        };
        Self::new(kind, notice.message)
    }
}

/// How notices appear in JSON.
#[derive(Serialize, ToSchema)]
pub(crate) struct WarningKeys {
    /// What the operator should know.
    warnings: Vec<String>,
    /// The same warnings, each with its kind.
    notices: Vec<Notice>,
}

/// Prints a flattened field as the keys `warnings` and `notices`.
pub fn as_warnings<S: Serializer>(notices: &[Notice], serializer: S) -> Result<S::Ok, S::Error> {
    WarningKeys { warnings: messages(notices), notices: notices.to_vec() }.serialize(serializer)
}

/// The same for `blockers` and `notices`.
pub(crate) fn as_blockers<S: Serializer>(notices: &[Notice], serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::json!({ "blockers": messages(notices), "notices": notices }).serialize(serializer)
}

/// The notices as the plain strings that `warnings` and `blockers` hold.
pub(crate) fn messages(notices: &[Notice]) -> Vec<String> {
    notices.iter().map(|notice| notice.message.clone()).collect()
}

/// A hold's tag that the catalog does not know. `verify` shows the problem and its fix apart.
pub(crate) struct UnknownHoldTag {
    pub(crate) name: String,
    /// The environment or dataset whose release removes the tag.
    pub(crate) scope: String,
}

impl UnknownHoldTag {
    pub(crate) fn problem(&self) -> String {
        let name = &self.name;
        format!("the table has the tag of a hold on the {name} that this catalog does not know, so nothing is deleted")
    }

    pub(crate) fn fix(&self) -> String {
        format!("run `lake hold release {}` if it is no longer needed", self.scope)
    }
}

/// Why the brake distrusts a sweep.
pub(crate) enum BrakeCause {
    /// The last sweep was at this time, which is too long ago to believe.
    Clock { last_sweep: Timestamp },
    /// This many due rows are from before the last sweep's cutoff.
    TimeColumn { rows_already_due: u64, has_rules: bool },
    /// The cap takes this many rows.
    Cap { rows: u64 },
}

impl Notice {
    fn new(kind: NoticeKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// For one of [`lake_engine::TableEngine::discover_remnants`].
    pub fn half_deleted(found: &lake_engine::Discovered) -> Self {
        Self::new(NoticeKind::HalfDeleted, format::remnant(found))
    }

    pub(crate) fn held(hold: &Hold) -> Self {
        Self::new(NoticeKind::Held, format::hold(hold))
    }

    pub(crate) fn unknown_hold_tag(tag: &UnknownHoldTag) -> Self {
        Self::new(NoticeKind::UnknownHoldTag, format!("{}; {}", tag.problem(), tag.fix()))
    }

    /// `reason` is the engine's error from when the table was registered.
    pub(crate) fn no_time_column(reason: &str) -> Self {
        Self::new(NoticeKind::NoTimeColumn, reason)
    }

    pub(crate) fn copy_waits(dataset: &Dataset) -> Option<Self> {
        let reason = dataset.registration.copy_of.as_ref().and(dataset.registration.flag.as_ref())?;
        let message = format!(
            "{reason}, so nothing is deleted from it. Give it an override if it needs one, then run `lake dataset set {}` \
             with --time-column or --no-time-column",
            dataset.id
        );
        Some(Self::new(NoticeKind::CopyWaits, message))
    }

    pub(crate) fn other_table() -> Self {
        let message =
            "another table has taken the place of the dataset's own, so nothing is deleted; a sweep says how to go on";
        Self::new(NoticeKind::CopyWaits, message)
    }

    pub(crate) fn dropped(dataset: &Dataset) -> Self {
        let cold = dataset.cold_tier.as_ref().map(|tier| format!(". Any files that it had in {tier} stay there"));
        let message =
            "the table has been dropped, so the dataset retires; its settings apply again if the table returns";
        Self::new(NoticeKind::Dropped, format!("{message}{}", cold.unwrap_or_default()))
    }

    pub(crate) fn braked(dataset: &DatasetId, rows_due: u64, rows: u64, cause: BrakeCause, now: Timestamp) -> Self {
        let cause = match cause {
            BrakeCause::Clock { last_sweep } => {
                let days = count((now - last_sweep).num_days().unsigned_abs(), "day");
                format!("by the clock the last sweep was {days} ago, on {}. Check the clock", time(last_sweep))
            }
            BrakeCause::Cap { rows } => format!(
                "the cap takes {} of them, far more than a day adds. Check the cap, and what was written last",
                number(rows)
            ),
            BrakeCause::TimeColumn { rows_already_due, has_rules } => format!(
                "{} of them are from before the last sweep's cutoff, and should have gone then. Check the time column{}",
                number(rows_already_due),
                if has_rules { ", the expires column and the columns that rules name" } else { "" }
            ),
        };
        let (quoted, now) = (dataset.to_string().replace('\'', r"'\''"), now.format("%Y-%m-%dT%H:%M:%SZ"));
        let (rows_due, rows) = (number(rows_due), count(rows, "row"));
        let message = format!(
            "the brake skipped it: {rows_due} of its {rows} would expire, and {cause}. \
             If that is right, run `lake sweep --dataset '{quoted}' --now {now}`"
        );
        Self::new(NoticeKind::Braked, message)
    }

    pub(crate) fn time_forms_unconfirmed(dataset: &DatasetId, column: &str) -> Self {
        let [dataset, column] = [&dataset.to_string(), column].map(|word| word.replace('\'', r"'\''"));
        let message = format!(
            "the brake skipped it: rows would expire whose time is text in another form than ISO 8601, such as RFC 2822, \
             and nobody has agreed to that. To count them and agree, run `lake dataset set '{dataset}' --time-column '{column}'`"
        );
        Self::new(NoticeKind::Braked, message)
    }

    /// `reason` is [`Facts::unread_parts`](lake_engine::Facts::unread_parts).
    pub(crate) fn cold_tier_unreadable(reason: &str) -> Self {
        Self::new(NoticeKind::ColdTierUnreadable, reason)
    }

    pub(crate) fn expiry_postponed(rows: u64) -> Self {
        let message = format!(
            "{} could not be deleted yet, because other writers kept changing their fragments",
            count(rows, "due row")
        );
        Self::new(NoticeKind::ExpiryPostponed, message)
    }

    pub(crate) fn clone_unprotected(error: lake_engine::Error) -> Self {
        let message = format!("a sweep of the table's source may delete files that this clone reads: {error}");
        Self::new(NoticeKind::CloneUnprotected, message)
    }

    pub(crate) fn manifests_dominate(facts: &Facts) -> Option<Self> {
        let (manifests, all) = (facts.manifest_bytes, facts.stored_bytes);
        (manifests > MANY_MANIFEST_BYTES.max(all / 2)).then(|| {
            let (manifests, all) = (format::bytes(manifests), format::bytes(all));
            let message = format!(
                "{manifests} of its {all} are manifests, because each of its {} lists all the fragments of its time. They \
                 go with their versions. To keep new ones small, run `lake maintain --watch` or `lake serve`",
                count(facts.snapshots.len() as u64, "version")
            );
            Self::new(NoticeKind::ManifestsDominate, message)
        })
    }

    /// Says how to remove the versions that `maintain` keeps by default.
    pub fn young_versions_kept(versions: u64, grace: Duration) -> Self {
        let message = format!(
            "the grace period of {} keeps {}, which a program may still have open. If none has, add --yes or give a \
             shorter --grace",
            format::duration(grace),
            count(versions, "version")
        );
        Self::new(NoticeKind::YoungVersionsKept, message)
    }

    pub(crate) fn compaction_postponed() -> Self {
        Self::new(NoticeKind::CompactionPostponed, "some fragments were left for the next sweep to compact")
    }

    pub(crate) fn index_untrained() -> Self {
        Self::new(NoticeKind::IndexUntrained, "an index has too few rows to be trained on yet")
    }

    pub(crate) fn step_failed(error: impl ToString) -> Self {
        Self::new(NoticeKind::StepFailed, error.to_string())
    }

    pub(crate) fn stop_requested() -> Self {
        Self::new(NoticeKind::StopRequested, "the sweep was told to stop, so the rest is left to another sweep")
    }

    pub(crate) fn settings_changed() -> Self {
        let message = "the dataset's settings or holds changed meanwhile, so the remaining steps were not run";
        Self::new(NoticeKind::SettingsChanged, message)
    }

    pub(crate) fn lease_lost() -> Self {
        let message =
            "the dataset was unregistered or taken over by another sweep, so the remaining steps were not run";
        Self::new(NoticeKind::LeaseLost, message)
    }

    pub(crate) fn lease_unchecked() -> Self {
        Self::new(
            NoticeKind::LeaseLost,
            "the dataset's lease could not be checked, so the remaining steps were not run",
        )
    }

    /// `reason` is that of [`lake_engine::Error::Stopped`].
    pub(crate) fn stopped(reason: String) -> Self {
        Self::new(NoticeKind::Stopped, reason)
    }
}
