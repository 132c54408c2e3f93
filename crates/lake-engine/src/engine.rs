use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    Capability, Changes, Column, Error, Expired, Expiry, Facts, FactsOptions, Gate, Group, Inspection, MaintainOptions,
    MaintainReport, PartId, Provenance, Result, RowFilter, RowRules, Selector, Share, Support, SweepGroups, Timestamp,
    Traces, Work, maintain,
};

/// Where a table or a directory of tables lives, in the one spelling that [`TableEngine::locate`] gives it.
///
/// A location is not an identity: the table there may be dropped, recreated or restored at any time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location(String);

impl Location {
    /// Wraps a spelling that an engine has already made canonical.
    pub fn new(canonical: impl Into<String>) -> Self {
        Self(canonical.into())
    }

    /// The canonical spelling.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The location without the details of how to reach it: a URL loses its query and the `+suffix` of its scheme.
    ///
    /// Two locations with one place are one table, such as `s3://b/t` and `s3+ddb://b/t?ddbTableName=commits`.
    pub fn place(&self) -> String {
        match self.0.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '\\'])) {
            Some((scheme, rest)) => {
                let scheme = scheme.split_once('+').map_or(scheme, |(plain, _)| plain);
                format!("{scheme}://{}", rest.split_once('?').map_or(rest, |(path, _)| path))
            }
            None => self.0.clone(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A table that [`TableEngine::discover`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Discovered {
    /// The name that its users know it by, with `/` between levels.
    pub name: String,
    /// Where it lives.
    pub location: Location,
}

impl Discovered {
    /// A table called `name` at `location`.
    pub fn new(name: impl Into<String>, location: Location) -> Self {
        Self { name: name.into(), location }
    }
}

/// What an engine has learned about a table, to be passed back the next time that the table is opened.
///
/// Callers store it without reading it. An engine gives the same results with a cache that is missing, damaged, stale
/// or another table's; only the time differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache(Vec<u8>);

impl Cache {
    /// Wraps stored bytes.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Finds and opens the tables of one format.
///
/// A wrapper around another engine must forward every method, including those that have a default. Otherwise it loses
/// the inner engine's [capabilities](Capability).
#[async_trait]
pub trait TableEngine: Send + Sync {
    /// Whether this engine and its tables implement `capability`.
    ///
    /// Answer [`Support::No`] for a capability that you do not know, since later versions add more.
    fn supports(&self, capability: Capability) -> Support {
        let _ = capability;
        Support::Unknown
    }

    /// The one spelling of `uri`, so that two spellings of one place compare equal.
    async fn locate(&self, uri: &str) -> Result<Location>;

    /// Every table at or under `root`, in order of name.
    async fn discover(&self, root: &Location) -> Result<Vec<Discovered>>;

    /// The tables under `root` whose [place](Location::place) is not `known`. An engine need not look at the others.
    async fn discover_new(&self, root: &Location, known: &HashSet<String>) -> Result<Vec<Discovered>> {
        let mut tables = self.discover(root).await?;
        tables.retain(|table| !known.contains(&table.location.place()));
        Ok(tables)
    }

    /// Opens a table without writing to it. With a cache, a missing table may go unnoticed until the first call.
    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>>;

    /// A text that differs once the table has had another commit, for the price of one request.
    ///
    /// It only tells lake when a table is worth reading, so it may miss a commit that is made during the call. The default
    /// has none, and lake then reads the table each time.
    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        let _ = location;
        Ok(None)
    }

    /// The one spelling of a cold tier, which need not exist yet. It writes nothing.
    ///
    /// It refuses a place inside a table with [`Error::BadUri`].
    async fn locate_tier(&self, uri: &str) -> Result<Location> {
        let _ = uri;
        unsupported(Capability::ColdTier)
    }

    /// Creates a cold tier if it does not exist, and checks that a file can be written, read and deleted there.
    async fn probe_tier(&self, tier: &Location) -> Result<()> {
        self.locate_tier(tier.as_str()).await.map(drop)
    }

    /// Compacts, cleans up and reconciles one table, in that order. It removes no row, and leaves a held table alone.
    async fn maintain(&self, location: &Location, options: &MaintainOptions) -> Result<MaintainReport> {
        let mut table = self.open(location, None).await?;
        maintain::run(table.as_mut(), options).await
    }
}

fn unsupported<T>(capability: Capability) -> Result<T> {
    Err(Error::Unsupported { capability })
}

/// An open table that other programs may be writing to.
///
/// Every method acts on the table as it is when called, not as it was when opened. Every step is safe to kill and to
/// repeat, and makes no snapshot when it has nothing to do.
#[async_trait]
pub trait Table: Send {
    /// The table's columns, nested ones included.
    async fn columns(&mut self) -> Result<Vec<Column>>;

    /// Describes the table without writing to it.
    async fn facts(&mut self, options: &FactsOptions) -> Result<Facts>;

    /// The facts that merging parts and refreshing indices need, at a cost that does not grow with the table's history.
    ///
    /// An engine may leave out every snapshot but the current one, the stored bytes, the warnings, and what concerns cold
    /// tiers or erasure. The default leaves out nothing.
    async fn current_facts(&mut self, options: &FactsOptions) -> Result<Facts> {
        self.facts(options).await
    }

    /// Deletes exactly the rows whose time is before the cutoff. A null or unreadable time is never before it.
    ///
    /// If other writers keep changing some parts, it may expire the others and leave those to the next call.
    async fn expire(&mut self, expiry: &Expiry, provenance: &Provenance) -> Result<Work>;

    /// Rewrites each group without its deleted rows: as one part, unless that would take too much memory.
    ///
    /// A group that no longer fits the table, or that other writers keep changing, is left out. An engine may rewrite the
    /// unchanged parts of a large one instead.
    async fn compact(&mut self, groups: &[Group], provenance: &Provenance) -> Result<Work>;

    /// Adds the rows that an index lacks to that index, and does what [`Facts::indices_need_upkeep`] stands for.
    async fn refresh_indices(&mut self, provenance: &Provenance) -> Result<Work>;

    /// Moves the [movable bytes](crate::Part::movable_bytes) of these parts to `tier`, unseen by the table's readers.
    ///
    /// A part that is gone is left out.
    async fn move_to_tier(&mut self, parts: &[PartId], tier: &Location, provenance: &Provenance) -> Result<Work> {
        let _ = (parts, tier, provenance);
        unsupported(Capability::ColdTier)
    }

    /// Copies the current snapshot's data from every cold tier back to the table's own storage.
    async fn recall(&mut self, provenance: &Provenance) -> Result<Work> {
        let _ = provenance;
        unsupported(Capability::ColdTier)
    }

    /// Makes a table that was renamed or restored the owner of its cold files again, so that cleanup may delete them.
    ///
    /// Returns false, and changes nothing, if the ownership was not in doubt.
    async fn adopt(&mut self, provenance: &Provenance) -> Result<bool> {
        let _ = provenance;
        unsupported(Capability::ColdTier)
    }

    /// Removes each snapshot whose fate is [`Fate::Removed`](crate::Fate::Removed), and the files that only they name.
    ///
    /// `grace` keeps each snapshot that was superseded less than that long ago, by the real clock.
    async fn clean_up(&mut self, grace: Duration) -> Result<Work>;

    /// Removes what removed snapshots have left outside the table: their external records and their cold files.
    ///
    /// The default does nothing, which is right for an engine that keeps nothing outside its tables.
    async fn reconcile(&mut self) -> Result<Work> {
        Ok(Work::default())
    }

    /// Pins the current snapshot under `name`, a word in lower case, unless that hold is there already.
    ///
    /// While a table has a hold, no step removes a row or a snapshot from it: they end with [`Error::Stopped`].
    async fn hold(&mut self, name: &str) -> Result<()> {
        let _ = name;
        unsupported(Capability::Holds)
    }

    /// Ends a hold. Returns false if the table had no hold of this name.
    async fn release(&mut self, name: &str) -> Result<bool> {
        let _ = name;
        unsupported(Capability::Holds)
    }

    /// The expiries whose rows are still in the table's older snapshots, one for each run, newest first.
    ///
    /// An engine may leave out a run whose [`Provenance`] had no cutoff.
    async fn expiries(&mut self) -> Result<Vec<Expired>> {
        unsupported(Capability::Undo)
    }

    /// Puts the rows of one expiry back, in one snapshot, and returns how many. If they are already back, it returns 0.
    ///
    /// It fails with [`Error::Refused`] if the snapshots that had the rows are gone.
    async fn undo(&mut self, expired: &Expired) -> Result<u64> {
        let _ = expired;
        unsupported(Capability::Undo)
    }

    /// Makes a snapshot whose parts and indices have no trace of any row that is deleted by now.
    ///
    /// From then on, all older snapshots [have remains](crate::Snapshot::has_remains).
    async fn scrub(&mut self, provenance: &Provenance) -> Result<Work> {
        let _ = provenance;
        unsupported(Capability::Erasure)
    }

    /// [`Table::clean_up`], except that the engine's version count keeps no snapshot that has remains. See
    /// [`Snapshot::when_erasing`](crate::Snapshot::when_erasing).
    async fn erase(&mut self, grace: Duration) -> Result<Work> {
        let _ = grace;
        unsupported(Capability::Erasure)
    }

    /// The places, apart from snapshots that have remains, that may still store deleted rows. Each is a sentence.
    async fn remains(&mut self) -> Result<Vec<String>> {
        unsupported(Capability::Erasure)
    }

    /// What has happened to the rows since the snapshot with this [serial number](crate::Snapshot::serial).
    async fn changes_since(&mut self, serial: u64) -> Result<Changes> {
        let _ = serial;
        unsupported(Capability::History)
    }

    /// Whether every snapshot from `serial` on is free of what the scrub that made that snapshot had to remove.
    ///
    /// A restore can make it false, even one that a second restore has reversed. It may read every snapshot.
    async fn scrub_has_lasted(&mut self, serial: u64) -> Result<bool> {
        let _ = serial;
        unsupported(Capability::History)
    }

    /// Counts the live rows that `selector` chooses.
    ///
    /// This and the next three methods fail with [`Error::NoSuchColumn`] or [`Error::BadSelector`] before they change
    /// anything.
    async fn find(&mut self, selector: &Selector) -> Result<u64> {
        let _ = selector;
        unsupported(Capability::Forget)
    }

    /// Deletes the rows that any of `selectors` chooses, in one snapshot. Returns how many rows each of them chose.
    ///
    /// This is no expiry, and cannot be undone.
    async fn forget(&mut self, selectors: &[Selector], provenance: &Provenance) -> Result<Vec<u64>> {
        let _ = (selectors, provenance);
        unsupported(Capability::Forget)
    }

    /// Searches every snapshot for the rows of each selector, deleted ones included. [`Table::remains`] covers the rest.
    async fn traces(&mut self, selectors: &[Selector]) -> Result<Vec<Traces>> {
        let _ = selectors;
        unsupported(Capability::Forget)
    }

    /// [`Table::undo`], except that the rows which any of `forgotten` chooses stay deleted.
    async fn undo_except(&mut self, expired: &Expired, forgotten: &[Selector]) -> Result<u64> {
        let _ = (expired, forgotten);
        unsupported(Capability::Forget)
    }

    /// Makes the later calls on this open table follow `rules`, in place of any earlier ones. It reads and writes nothing.
    ///
    /// The facts and [`Table::expire`] then count a row as due by its own due time, and fill in
    /// [`Part::shares`](crate::Part::shares). [`Table::forget`] leaves the held rows, and does not count them. A call that
    /// needs a filter which does not suit the table fails with [`Error::BadFilter`], before it changes anything.
    fn set_row_rules(&mut self, rules: Arc<RowRules>) -> Result<()> {
        drop(rules);
        unsupported(Capability::Rules)
    }

    /// Fails with [`Error::NoSuchColumn`] if the table lacks a column of `filter`, or else with [`Error::BadFilter`] if
    /// the filter does not suit one. It reads no row.
    async fn check_filter(&mut self, filter: &RowFilter) -> Result<()> {
        let _ = filter;
        unsupported(Capability::Rules)
    }

    /// The due time of each row that a cap may take from a part: those that are not due or held, and whose own time, if
    /// they have one, is before `older_than`.
    ///
    /// It reads the snapshot of the last facts with [overhead](FactsOptions::overhead). If it cannot, it fails.
    async fn due_times(&mut self, part: PartId, expiry: &Expiry, older_than: Timestamp) -> Result<Vec<Timestamp>> {
        let _ = (part, expiry, older_than);
        unsupported(Capability::Rules)
    }

    /// What [`Table::expire`] has deleted since the row rules were set. Only `due_rows` and `capped_rows` count.
    fn expired_shares(&self) -> Result<Vec<Share>> {
        unsupported(Capability::Rules)
    }

    /// For each of the row rules' holds, how many of the rows that [`Table::find`] counts it keeps.
    async fn find_held(&mut self, selector: &Selector) -> Result<Vec<u64>> {
        let _ = selector;
        unsupported(Capability::Rules)
    }

    /// Numbers that a renamed or copied table shares with its original, and no other table has, such as hashes of its
    /// files' names. Those that will last longest come first. The default has none, so that no copy is recognised.
    async fn lineage(&mut self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    /// Checks, without writing, that each snapshot has its files.
    async fn inspect(&mut self) -> Result<Inspection> {
        unsupported(Capability::Inspection)
    }

    /// The other tables whose files some snapshot of this one may read, as those of a shallow clone do.
    async fn sources(&mut self) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    /// Makes cleanups of `source`, one of [`Table::sources`], keep the files that this table reads, for as long as it
    /// reads them. It makes no snapshot in either table.
    async fn protect_source(&mut self, source: &Location) -> Result<()> {
        Err(Error::Refused { location: source.to_string(), reason: "this engine cannot protect a clone".to_owned() })
    }

    /// Records in the table that sweeps visit it, without making a snapshot. See [`Facts::is_swept`].
    ///
    /// The default records nothing.
    async fn mark_as_swept(&mut self) -> Result<()> {
        Ok(())
    }

    /// Records in the table how a sweep has grouped its rows, without making a snapshot. The default records nothing.
    async fn record_sweep_groups(&mut self, groups: &SweepGroups) -> Result<()> {
        let _ = groups;
        Ok(())
    }

    /// What [`Table::record_sweep_groups`] last recorded, if anything.
    async fn sweep_groups(&mut self) -> Result<Option<SweepGroups>> {
        Ok(None)
    }

    /// Sets one of the engine's own options for the later calls on this open table. It writes nothing.
    ///
    /// An engine must refuse a name or a value that it does not know, with [`Error::BadOption`].
    fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        let _ = value;
        Err(Error::BadOption { name: name.to_owned(), reason: "is not an option of this engine".to_owned() })
    }

    /// Makes each step check `gate` just before it commits or deletes, and end with [`Error::Stopped`] if refused.
    ///
    /// `hold` and `release` are no steps, and do not check it. An engine may ignore the gate,
    /// and a step can stall after checking it, so a table's safety must not depend on it.
    fn set_gate(&mut self, gate: Arc<dyn Gate>) {
        drop(gate);
    }

    /// What to pass to the next [`TableEngine::open`] of this table.
    fn cache(&self) -> Option<Cache> {
        None
    }
}
