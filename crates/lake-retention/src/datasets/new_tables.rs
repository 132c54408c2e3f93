//! Finds the tables under a followed directory (a root) that the catalog does not know yet.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, stream};
use glob::Pattern;
use lake_catalog::{DatasetId, EnvName, Registration, Root, View};
use lake_engine::{ColumnKind, Discovered, Location};

use super::row_rules::keys_of;
use super::table_identity::place_of;
use super::time_column::{self, column_of, setting_of};
use crate::retention::READS_AT_ONCE;
use crate::{Result, Retention};

/// A table under a root, as it would be registered.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) id: DatasetId,
    pub(crate) registration: Registration,
    pub(crate) suggestions: Vec<String>,
    pub(crate) is_clone: bool,
    pub(crate) lineage: Vec<u64>,
    /// The keys of its columns.
    pub(crate) columns: BTreeSet<String>,
}

/// A table under a root that could not be read.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub(crate) table: Discovered,
    pub(crate) error: String,
}

impl Retention {
    /// The tables under `root` whose place is not `known`. Where `roots` are nested, a table belongs to the innermost.
    pub(crate) async fn new_tables(
        &self,
        root: &Root,
        roots: &[Root],
        known: &HashSet<String>,
    ) -> Result<Vec<Result<Candidate, Unreadable>>> {
        let within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let place = place_of(&root.uri);
        let others = roots.iter().map(|other| place_of(&other.uri));
        let inner: Vec<_> = others.filter(|other| *other != place && within(other, &place)).collect();
        let mut tables = self.engine.discover_new(&Location::new(&root.uri), known).await?;
        let excluded = patterns(&root.exclude)?;
        tables.retain(|table| !excluded.iter().any(|pattern| pattern.matches(&table.name)));
        if !tables.is_empty() {
            let moved = self.moved_tables().await?;
            for table in &mut tables {
                table.location = moved.get(&table.location).unwrap_or(&table.location).clone();
            }
        }
        let mut seen = HashSet::new();
        tables.retain(|table| {
            let place = table.location.place();
            !known.contains(&place) && !inner.iter().any(|other| within(&place, other)) && seen.insert(place)
        });
        let looks = tables.into_iter().map(|table| async move {
            self.candidate(root, &table).await.map_err(|error| Unreadable { table, error: error.to_string() })
        });
        let mut found: Vec<_> = stream::iter(looks.collect::<Vec<_>>()).buffered(READS_AT_ONCE).collect().await;
        self.flag_copies(root, found.iter_mut().flatten().collect()).await?;
        Ok(found)
    }

    /// The known tables whose URI has become a link, as a map from the link's target to the known URI.
    ///
    /// If such a table were taken for a new one, it would be registered twice, and lose rows that its override keeps.
    pub(crate) async fn moved_tables(&self) -> Result<HashMap<Location, Location>> {
        let known: HashSet<_> = self.catalog.view().await?.known_uris().await?.into_iter().collect();
        let mut moved = HashMap::new();
        for uri in &known {
            if let Ok(location) = self.engine.locate(uri).await
                && !known.contains(location.as_str())
            {
                moved.insert(location, Location::new(uri));
            }
        }
        Ok(moved)
    }

    async fn candidate(&self, root: &Root, table: &Discovered) -> Result<Candidate> {
        let id = DatasetId::new(root.environment.clone(), &table.name)?;
        let mut candidate = Candidate {
            id,
            registration: Registration::new(table.location.as_str()),
            suggestions: Vec::new(),
            is_clone: false,
            lineage: Vec::new(),
            columns: BTreeSet::new(),
        };
        let column = root.time_column.as_ref().map(column_of).transpose()?;
        let checked = async {
            let mut table = self.engine.open(&table.location, None).await?;
            let columns = table.columns().await?;
            candidate.suggestions = time_column::suggestions(&columns);
            candidate.columns = keys_of(&columns);
            candidate.is_clone = !table.sources().await?.is_empty();
            candidate.lineage = table.lineage().await?;
            let Some(mut column) = column else { return Ok(None) };
            // The root's unit applies only to the tables in which the column has epochs: as numbers, or else as text.
            if let Some(found) =
                columns.iter().find(|found| found.name == column.name && found.kind != ColumnKind::Number)
            {
                let unit = column.unit.take().filter(|_| found.kind == ColumnKind::Text);
                if unit.is_some() && time_column::check(table.as_mut(), &column).await.is_err() {
                    column.unit = unit;
                }
            }
            time_column::check(table.as_mut(), &column).await?;
            Ok(Some(setting_of(&column)))
        };
        match checked.await {
            Ok(column) => candidate.registration.time_column = column,
            Err(error @ (lake_engine::Error::BadTimeColumn { .. } | lake_engine::Error::TooNew { .. })) => {
                candidate.registration.flag = Some(error.to_string());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(candidate)
    }
}

fn patterns(globs: &[String]) -> Result<Vec<Pattern>, lake_catalog::Error> {
    let invalid = |glob, error| lake_catalog::Error::Invalid { message: format!("`{glob}` is not a glob: {error}") };
    globs.iter().map(|glob| Pattern::new(glob).map_err(|error| invalid(glob, error.msg))).collect()
}

/// `wanted`, or if another table has that name, the first free one of `wanted-2`, `wanted-3` and so on.
pub(crate) async fn free_name(view: &mut View, wanted: DatasetId) -> Result<DatasetId> {
    let (mut id, mut number) = (wanted.clone(), 1);
    while view.find_dataset(&id).await?.is_some() {
        number += 1;
        id = DatasetId::new(EnvName::clone(wanted.environment()), &format!("{}-{number}", wanted.name()))?;
    }
    Ok(id)
}
