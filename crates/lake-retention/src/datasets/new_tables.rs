//! Finds the tables under a root, and registers those that have appeared since the last sweep.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, EnvName, Registration, Root, Target, View};
use lake_engine::{ColumnKind, Discovered, Location};

use crate::datasets::table_identity::{known_places, place_of};
use crate::datasets::time_column::{self, column_of, setting_of};
use crate::retention::READS_AT_ONCE;
use crate::sweep::isolate::isolated;
use crate::{DatasetReport, Result, Retention};

/// A table under a root, as it would be registered.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) id: DatasetId,
    pub(crate) registration: Registration,
    pub(crate) suggestions: Vec<String>,
}

/// A table under a root that could not be looked at.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub(crate) table: Discovered,
    pub(crate) error: String,
}

impl Retention {
    /// The tables under `root` whose place is not `known`. A table belongs to the innermost of the `roots` that hold it.
    pub(crate) async fn newcomers(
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
        Ok(stream::iter(looks.collect::<Vec<_>>()).buffered(READS_AT_ONCE).collect().await)
    }

    /// The known tables whose URI now leads elsewhere, through a link, by where it leads.
    ///
    /// Taken for a new table, one of them would be registered twice, and lose rows that its override keeps.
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
        let mut candidate =
            Candidate { id, registration: Registration::new(table.location.as_str()), suggestions: Vec::new() };
        let column = root.time_column.as_ref().map(column_of).transpose()?;
        let checked = async {
            let mut table = self.engine.open(&table.location, None).await?;
            let columns = table.columns().await?;
            candidate.suggestions = time_column::suggestions(&columns);
            let Some(mut column) = column else { return Ok(None) };
            // The root's unit is for those of its tables that need one.
            if columns.iter().any(|found| found.name == column.name && found.kind != ColumnKind::Number) {
                column.unit = None;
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

    /// Registers the newcomers under the roots within `scope`, or in a dry run only describes them.
    ///
    /// Returns them, and a report for each root or table that could not be read.
    pub(crate) async fn follow_roots(
        &self,
        scope: Option<&Target>,
        dry_run: bool,
        timeout: std::time::Duration,
    ) -> Result<(Vec<Dataset>, Vec<DatasetReport>)> {
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        let roots = self.catalog.view().await?.roots().await?;
        let in_scope = |root: &&Root| scope.is_none_or(|scope| *scope == Target::Environment(root.environment.clone()));
        for root in roots.iter().filter(in_scope) {
            let known = known_places(&mut self.catalog.view().await?).await?;
            let (this, owned_root, roots) = (self.clone(), root.clone(), roots.clone());
            let search = async move { this.newcomers(&owned_root, &roots, &known).await };
            let failure = |name: &str, error| DatasetReport::failed(format!("{}/{name}", root.environment), error);
            let mut candidates = Vec::new();
            match isolated(timeout, search).await {
                Err(error) => failures.push(failure("", format!("could not look for new tables: {error}"))),
                Ok(newcomers) => {
                    for newcomer in newcomers {
                        match newcomer {
                            Ok(candidate) => candidates.push(candidate),
                            Err(Unreadable { table, error }) => failures.push(failure(&table.name, error)),
                        }
                    }
                }
            }
            if !candidates.is_empty() {
                found.extend(if dry_run {
                    self.describe(root, candidates).await?
                } else {
                    self.admit(root, candidates).await?
                });
            }
        }
        Ok((found, failures))
    }

    async fn describe(&self, root: &Root, candidates: Vec<Candidate>) -> Result<Vec<Dataset>> {
        let mut view = self.catalog.view().await?;
        let environment = view.environment(&root.environment).await?;
        let mut datasets = Vec::new();
        for Candidate { id, registration, .. } in candidates {
            datasets.push(Dataset::unregistered(free_name(&mut view, id).await?, registration, &environment));
        }
        Ok(datasets)
    }

    async fn admit(&self, root: &Root, candidates: Vec<Candidate>) -> Result<Vec<Dataset>> {
        let mut change = self.change().await?;
        let mut datasets = Vec::new();
        // While the tables were being read, an operator or another sweep may have got in first.
        if change.roots().await?.contains(root) {
            let known = known_places(&mut change).await?;
            for candidate in
                candidates.into_iter().filter(|candidate| !known.contains(&place_of(&candidate.registration.uri)))
            {
                let id = free_name(&mut change, candidate.id).await?;
                change.register(&id, &candidate.registration).await?;
                datasets.push(change.dataset(&id).await?);
            }
        }
        change.commit().await?;
        Ok(datasets)
    }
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
