//! Finds the directories that a policy file follows, and the tables that its entries are for.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use glob::Pattern;
use lake_catalog::{Dataset, Environment, Root, TableEntry, TableSettings, TimeColumnSetting, View};
use lake_engine::{Error as EngineError, Location};

use super::{EntrySpec, EnvironmentSpec, PolicyFile};
use crate::datasets::entries::{self, TablePath, entries_of, pattern, with_time_column};
use crate::datasets::places::{below, datasets_by_place, enclosing, known_places, path_from, place_of};
use crate::notices::Notice;
use crate::{Error, Result, Retention};

/// What the catalog has. The maps are by place.
pub(super) struct Stored {
    pub(super) environments: Vec<Environment>,
    pub(super) datasets: HashMap<String, Dataset>,
    pub(super) roots: BTreeMap<String, Root>,
    /// The tables that no sweep registers.
    pub(super) known: HashSet<String>,
}

impl Stored {
    pub(super) async fn read(view: &mut View) -> Result<Self> {
        Ok(Self {
            environments: view.environments().await?,
            datasets: datasets_by_place(view).await?,
            roots: view.roots().await?.into_iter().map(|root| (place_of(&root.uri), root)).collect(),
            known: known_places(view).await?,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Table,
    Directory,
    Missing,
}

struct Located<'a> {
    spec: &'a EntrySpec,
    location: Location,
    kind: Kind,
    /// The place of the followed directory that it is in.
    root: Option<String>,
    /// As that directory stores it.
    entry: TableEntry,
}

/// A table that an environment's entries take in.
pub(super) struct Covered {
    pub(super) location: Location,
    pub(super) name: String,
    /// Whether an entry gives that name.
    pub(super) is_named: bool,
    pub(super) settings: TableSettings,
    /// The last entry that gives it a column, since most mistakes are there, or else the last that is for it.
    pub(super) line: usize,
    /// Whether an entry is for this table alone.
    pub(super) has_own_entry: bool,
    /// Whether such an entry gives its time column.
    pub(super) has_own_time_column: bool,
    /// The place of its followed directory.
    pub(super) root: Option<String>,
}

/// One environment of the file. The maps are by place.
pub(super) struct Layout<'a> {
    pub(super) spec: &'a EnvironmentSpec,
    entries: Vec<Located<'a>>,
    pub(super) roots: BTreeMap<String, Root>,
    pub(super) tables: BTreeMap<String, Covered>,
}

/// The one form in which a directory is stored and compared. An entry for a `known` table has done its work.
pub(super) fn canonical(root: &Root, known: &HashSet<String>) -> Root {
    let (mut entries, place) = (entries_of(root), place_of(&root.uri));
    let is_done = |entry: &TableEntry| match entry.within.as_str() {
        "" => entry.name.is_some(),
        within => known.contains(&below(&place, within)),
    };
    entries.retain(|entry| !is_done(entry));
    entries.iter_mut().take(1).for_each(|first| first.separate = false);
    let column = entries.iter().find_map(|TableEntry { settings, .. }| {
        Some(TimeColumnSetting::new(settings.time_columns.iter().flatten().next()?, settings.time_unit.clone()))
    });
    let mut canonical = Root::new(&root.uri, root.environment.clone(), column);
    canonical.exclude = Vec::from_iter(BTreeSet::from_iter(root.exclude.clone()));
    if entries != [with_time_column(canonical.time_column.as_ref())] {
        canonical.entries = entries;
    }
    canonical
}

fn innermost(roots: &BTreeMap<String, Root>, place: &str) -> Option<String> {
    enclosing(place).find(|outer| roots.contains_key(*outer)).map(str::to_owned)
}

/// The name that discovery would give a table that it has not found.
fn name_of(place: &str, root: Option<&String>) -> String {
    let path = root.and_then(|root| path_from(root, place)).filter(|path| !path.is_empty());
    let path = path.or(place.rsplit(['/', std::path::MAIN_SEPARATOR]).next()).unwrap_or(place);
    path.strip_suffix(".lance").unwrap_or(path).to_owned()
}

impl Retention {
    /// The file's environments. A table is in only one of them, unless two have an entry for it alone.
    pub(super) async fn layouts<'a>(
        &self,
        file: &'a PolicyFile,
        stored: &Stored,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Layout<'a>>> {
        let (mut layouts, moved) = (Vec::new(), self.moved_tables().await?);
        for spec in &file.environments {
            let (mut entries, mut looked_up) = (Vec::new(), HashMap::new());
            for spec in &spec.entries {
                let (location, kind) = match looked_up.entry((&spec.path, spec.entry.name.is_some())) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(self.locate_entry(spec, stored, &moved).await.map_err(|error| match error {
                            EngineError::BadUri { .. } => file.mistake(spec.line, error),
                            other => other.into(),
                        })?)
                    }
                }
                .clone();
                if spec.entry.name.is_some() && kind == Kind::Directory {
                    return Err(
                        file.mistake(spec.line, format!("`name` is for one table, and {location} is a directory"))
                    );
                }
                entries.push(Located { spec, location, kind, root: None, entry: spec.entry.clone() });
            }
            layouts.push(Layout::of(spec, entries));
        }

        let is_in_file = |root: &&Root| file.environments.iter().any(|spec| spec.name == root.environment);
        let others = stored.roots.iter().filter(|(_, root)| !is_in_file(root));
        let mut roots: BTreeMap<_, _> = others.map(|(place, root)| (place.clone(), root.clone())).collect();
        for layout in &layouts {
            for Located { spec, location, .. } in &layout.entries {
                let Some(root) = layout.roots.get(&location.place()) else { continue };
                let other = roots.entry(location.place()).or_insert_with(|| root.clone());
                if other.environment != root.environment {
                    return Err(
                        file.mistake(spec.line, format!("`{}` already follows {}", other.environment, other.uri))
                    );
                }
            }
        }
        let roots = Vec::from_iter(roots.into_values());
        for layout in &mut layouts {
            self.find_tables(layout, &roots, stored, notices).await?;
        }
        let tables = layouts.iter().flat_map(|layout| &layout.tables);
        let claimed: HashSet<_> =
            tables.filter(|(_, table)| table.has_own_entry).map(|(place, _)| place.clone()).collect();
        for layout in &mut layouts {
            layout.tables.retain(|place, table| table.has_own_entry || !claimed.contains(place));
        }
        Ok(layouts)
    }

    /// What the catalog knows under that very spelling is not looked at, since its disk may not be mounted.
    async fn locate_entry(
        &self,
        spec: &EntrySpec,
        stored: &Stored,
        moved: &HashMap<Location, Location>,
    ) -> lake_engine::Result<(Location, Kind)> {
        let in_catalog = |location: &Location| {
            let (place, uri) = (location.place(), location.as_str());
            let root = stored.roots.get(&place).filter(|root| root.uri == uri && spec.entry.name.is_none());
            let dataset = stored.datasets.get(&place).map(|dataset| Location::new(&dataset.registration.uri));
            root.map(|_| (location.clone(), Kind::Directory)).or(dataset.map(|location| (location, Kind::Table)))
        };
        if let Some(found) = in_catalog(&Location::new(&spec.path)) {
            return Ok(found);
        }
        let location = match self.engine.locate(&spec.path).await {
            Ok(location) => moved.get(&location).cloned().unwrap_or(location),
            Err(EngineError::NotFound { .. }) => {
                let location = self.locate_missing(Path::new(&spec.path)).await;
                return Ok(in_catalog(&location).unwrap_or((location, Kind::Missing)));
            }
            Err(error) => return Err(error),
        };
        if let Some(found) = in_catalog(&location) {
            return Ok(found);
        }
        let kind = match self.engine.open(&location, None).await {
            Err(EngineError::NotFound { .. }) if spec.entry.name.is_some() => Kind::Missing,
            Err(EngineError::NotATable { .. } | EngineError::NotFound { .. }) => Kind::Directory,
            Ok(_) | Err(EngineError::Damaged { .. } | EngineError::TooNew { .. }) => Kind::Table,
            Err(error) => return Err(error),
        };
        Ok((location, kind))
    }

    /// The location that a path will have once it exists.
    async fn locate_missing(&self, path: &Path) -> Location {
        for above in path.ancestors().skip(1) {
            if let (Ok(found), Ok(rest)) =
                (self.engine.locate(&above.to_string_lossy()).await, path.strip_prefix(above))
            {
                return Location::new(Path::new(found.as_str()).join(rest).to_string_lossy());
            }
        }
        Location::new(path.to_string_lossy())
    }

    async fn find_tables(
        &self,
        layout: &mut Layout<'_>,
        all_roots: &[Root],
        stored: &Stored,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let mut found = Vec::new();
        for (place, root) in &layout.roots {
            match self.tables_under(&root.uri, all_roots, &HashSet::new()).await {
                Err(Error::Engine { source: EngineError::NotFound { .. } }) => {}
                tables => {
                    found.extend(tables?.into_iter().map(|table| (table.location, table.name, Some(place.clone()))))
                }
            }
        }
        let listed: HashSet<_> = found.iter().map(|(location, ..)| location.place()).collect();
        let datasets = stored.datasets.values().filter(|dataset| *dataset.id.environment() == layout.spec.name);
        let tables = layout.entries.iter().filter(|located| located.kind == Kind::Table);
        let others =
            datasets.map(|one| Location::new(&one.registration.uri)).chain(tables.map(|one| one.location.clone()));
        for location in others.filter(|location| !listed.contains(&location.place())) {
            let root = innermost(&layout.roots, &location.place());
            found.push((location.clone(), name_of(&location.place(), root.as_ref()), root));
        }

        let (mut unused, index) = (BTreeSet::from_iter(0..layout.entries.len()), layout.entries_by_place());
        for (location, name, root) in found {
            let place = location.place();
            let positions = layout.entries_for(&index, &place, &name, root.as_ref());
            positions.iter().for_each(|position| _ = unused.remove(position));
            if let Some(covered) = layout.cover(&positions, location, name, root) {
                layout.tables.entry(place).or_insert(covered);
            }
        }
        for Located { spec, location, kind, .. } in unused.into_iter().map(|position| &layout.entries[position]) {
            notices.push(Notice::entry_matches_nothing(spec.line, location.as_str(), *kind != Kind::Missing));
        }
        Ok(())
    }
}

/// The positions of the entries for single tables, by their place. Under `None` are all the others.
type EntryIndex = HashMap<Option<String>, Vec<usize>>;

impl<'a> Layout<'a> {
    /// A directory is followed unless it is within another of the environment, whose entry it then is.
    fn of(spec: &'a EnvironmentSpec, mut entries: Vec<Located<'a>>) -> Self {
        let directories: Vec<_> = entries.iter().filter(|located| located.kind == Kind::Directory).collect();
        let (places, mut roots): (HashSet<_>, _) =
            (directories.iter().map(|one| one.location.place()).collect(), BTreeMap::new());
        for Located { location, entry, .. } in &directories {
            let place = location.place();
            if entry.separate || !enclosing(&place).any(|outer| outer != place && places.contains(outer)) {
                roots.insert(place, Root::new(location.as_str(), spec.name.clone(), None));
            }
        }
        for located in &mut entries {
            let place = located.location.place();
            located.root = innermost(&roots, &place);
            let Some((outer, root)) = located.root.as_ref().and_then(|outer| Some((outer, roots.get_mut(outer)?)))
            else {
                continue;
            };
            path_from(outer, &place).unwrap_or_default().clone_into(&mut located.entry.within);
            let prefix =
                Some(&located.entry.within).filter(|path| !path.is_empty()).map(|path| Pattern::escape(path) + "/");
            root.exclude.extend(located.spec.exclude.iter().map(|glob| prefix.clone().unwrap_or_default() + glob));
            root.entries.push(located.entry.clone());
        }
        Self { spec, entries, roots, tables: BTreeMap::new() }
    }

    fn entries_by_place(&self) -> EntryIndex {
        let mut index = EntryIndex::new();
        for (position, located) in self.entries.iter().enumerate() {
            index.entry((located.kind == Kind::Table).then(|| located.location.place())).or_default().push(position);
        }
        index
    }

    fn entries_for(&self, index: &EntryIndex, place: &str, name: &str, root: Option<&String>) -> Vec<usize> {
        let table = TablePath { name, path: root.and_then(|root| path_from(root, place)) };
        let is_for_it = |position: &usize| {
            let located = &self.entries[*position];
            match located.kind {
                Kind::Table => entries::matches(&located.spec.entry, table),
                _ => root.is_some() && located.root.as_ref() == root && entries::matches(&located.entry, table),
            }
        };
        let candidates = [None, Some(place.to_owned())].into_iter().filter_map(|key| index.get(&key)).flatten();
        Vec::from_iter(BTreeSet::from_iter(candidates.copied().filter(is_for_it)))
    }

    fn cover(&self, positions: &[usize], location: Location, name: String, root: Option<String>) -> Option<Covered> {
        let entries: Vec<_> = positions.iter().map(|position| &self.entries[*position]).collect();
        let (given_name, settings) = entries::refined(entries.iter().map(|located| &located.entry))?;
        let own: Vec<_> = entries.iter().filter(|located| located.kind == Kind::Table).collect();
        let mut globs = root.iter().flat_map(|place| &self.roots[place].exclude);
        let is_excluded = own.is_empty() && globs.any(|glob| pattern(glob).is_ok_and(|glob| glob.matches(&name)));
        (!is_excluded && settings.ignore != Some(true)).then_some(Covered {
            location,
            is_named: given_name.is_some(),
            name: given_name.unwrap_or(name),
            settings,
            line: entries
                .iter()
                .rfind(|one| one.spec.entry.settings.time_columns.is_some())
                .or(entries.last())?
                .spec
                .line,
            has_own_entry: !own.is_empty(),
            has_own_time_column: own.iter().any(|located| located.entry.settings.time_columns.is_some()),
            root,
        })
    }
}
