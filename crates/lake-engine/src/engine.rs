use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{ColdTiers, Error, Gate, MaintainOptions, MaintainReport, Result, Stores, Table, maintain};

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

/// All that holds for as long as a table is open.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// What [`Table::cache`] gave when the table was last open.
    pub cache: Option<Cache>,
    /// The engine's own options, by name. It must refuse a name or a value that it does not know, with
    /// [`Error::BadOption`].
    pub engine_options: BTreeMap<String, String>,
    /// Each step checks it just before it commits or deletes, and ends with [`Error::Stopped`] if it is refused.
    ///
    /// An engine may ignore the gate, and a step can stall after checking it, so a table's safety must not depend on it.
    pub gate: Option<Arc<dyn Gate>>,
    /// Whether [`Table::refresh_indices`] may also train anew an index whose rows have drifted. An engine may ignore it.
    pub retrains_indices: bool,
}

/// Finds and opens the tables of one format.
///
/// A wrapper around another engine must forward every method, including those that have a default.
#[async_trait]
pub trait TableEngine: Send + Sync {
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

    /// The places under `root` that have some files of a table and none of its snapshots, as a drop that was cut short leaves.
    async fn discover_remnants(&self, root: &Location) -> Result<Vec<Discovered>> {
        let _ = root;
        Ok(Vec::new())
    }

    /// Opens a table without writing to it. With a cache, a missing table may go unnoticed until the first call.
    async fn open(&self, location: &Location, cache: Option<Cache>) -> Result<Box<dyn Table>>;

    /// [`TableEngine::open`] with options. The default refuses every engine option, and ignores the gate.
    async fn open_with(&self, location: &Location, options: OpenOptions) -> Result<Box<dyn Table>> {
        match options.engine_options.into_keys().next() {
            Some(name) => Err(Error::BadOption { name, reason: "is not an option of this engine".to_owned() }),
            None => self.open(location, options.cache).await,
        }
    }

    /// A text that differs once the table has had another commit, for the price of one request.
    ///
    /// It only tells lake when a table is worth reading, so it may miss a commit that is made during the call. The default
    /// has none, and lake then reads the table each time.
    async fn change_mark(&self, location: &Location) -> Result<Option<String>> {
        let _ = location;
        Ok(None)
    }

    /// Deletes whatever a [removal](crate::Lifecycle::remove) that was killed has left of the table that was at `location`.
    async fn finish_removal(&self, location: &Location) -> Result<()> {
        let _ = location;
        Ok(())
    }

    /// Where a table's files are. Only for one [in a namespace](crate::is_in_a_namespace) does that differ from `location`.
    async fn files_of(&self, location: &Location) -> Result<Location> {
        Ok(location.clone())
    }

    /// The engine's part of [`Capability::ColdTier`](crate::Capability::ColdTier).
    fn cold_tiers(&self) -> Option<&dyn ColdTiers> {
        None
    }

    /// Its way to reach some places with options of their own.
    fn stores(&self) -> Option<&dyn Stores> {
        None
    }

    /// Compacts, cleans up and reconciles one table, in that order. It removes no row, and leaves a held table alone.
    async fn maintain(&self, location: &Location, options: &MaintainOptions) -> Result<MaintainReport> {
        let at_open = OpenOptions { engine_options: options.engine_options.clone(), ..OpenOptions::default() };
        maintain::run(self.open_with(location, at_open).await?.as_mut(), options).await
    }
}
