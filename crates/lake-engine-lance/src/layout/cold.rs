//! The names of the files in a cold tier. They are a stored format, so later releases must still read them.
//!
//! ```text
//! TIER/TABLE-HASH/ID/                          the prefix; HASH is of the table's location, ID is from its config
//!     data/lake-MOVE-NUMBER-BYTES.lance        a data file; BYTES counts its sidecars too
//!     data/lake-MOVE-NUMBER-BYTES/*.blob       the data file's sidecars
//!     _blobs/….blob, data/….blob               managed blobs, under the paths that their rows record
//!     _lake/owner-HASH                         holds the location of the table that owns the prefix
//!     _lake/MOVE-VERSION-NANOS.done            the move has finished, and the table has had this version
//!     _lake/restored                           the table was found to be restored from a backup
//! ```

use std::collections::{BTreeMap, BTreeSet};

use lake_engine::Location;
use lance_table::format::{BasePath, DataFile, Manifest};
use uuid::Uuid;

pub(crate) const OWNER: &str = "_lake/owner-";
pub(crate) const RESTORED: &str = "_lake/restored";

/// Identifies one move, and is part of the name of every data file that the move writes. A move commits at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MoveId(u128);

impl MoveId {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32).map(Self)
    }

    pub(crate) fn cold_stem(self, number: usize, bytes: u64) -> String {
        format!("lake-{:032x}-{number}-{bytes}", self.0)
    }

    /// The name of a recalled file. It must not look like a cold file's name, or a clone or a branch would take it for
    /// one.
    pub(crate) fn hot_stem(self, number: usize) -> String {
        format!("{:032x}{number:06}", self.0)
    }
}

/// The fields encoded in the name of a cold data file, or in the path of one of its sidecars.
#[derive(Clone, Debug)]
pub(crate) struct ColdName {
    pub(crate) move_id: MoveId,
    /// The data file's name.
    pub(crate) file: String,
    /// The size of the data file and its sidecars together.
    pub(crate) bytes: u64,
}

impl ColdName {
    pub(crate) fn in_prefix(path: &str) -> Option<Self> {
        Self::parse(path.strip_prefix("data/")?)
    }

    fn parse(path: &str) -> Option<Self> {
        let stem = match path.split_once('/') {
            Some((stem, sidecar)) => sidecar.ends_with(".blob").then_some(stem)?,
            None => path.strip_suffix(".lance")?,
        };
        let ["lake", move_id, number, bytes] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
        number.parse::<u64>().ok()?;
        Some(Self { move_id: MoveId::parse(move_id)?, file: format!("{stem}.lance"), bytes: bytes.parse().ok()? })
    }

    pub(crate) fn of(file: &DataFile) -> Option<Self> {
        file.base_id.and_then(|_| Self::parse(&file.path))
    }
}

pub(crate) fn is_cold(file: &DataFile) -> bool {
    ColdName::of(file).is_some()
}

pub(crate) fn is_managed_blob(path: &str) -> bool {
    path.ends_with(".blob") && (path.starts_with("_blobs/") || path.starts_with("data/"))
}

/// A version that the table once had, as recorded in a move's marker. A table that was restored from an earlier backup
/// lacks that version, which is how lake detects the restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SeenVersion {
    pub(crate) version: u64,
    pub(crate) nanos: u128,
}

impl SeenVersion {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        Self { version: manifest.version, nanos: manifest.timestamp_nanos }
    }

    pub(crate) fn marker(self, move_id: MoveId) -> String {
        format!("_lake/{:032x}-{}-{}.done", move_id.0, self.version, self.nanos)
    }

    pub(crate) fn parse_marker(path: &str) -> Option<(MoveId, Self)> {
        let fields: Vec<_> = path.strip_prefix("_lake/")?.strip_suffix(".done")?.split('-').collect();
        let [move_id, version, nanos] = fields[..] else { return None };
        Some((MoveId::parse(move_id)?, Self { version: version.parse().ok()?, nanos: nanos.parse().ok()? }))
    }
}

/// The folder in `tier` that holds the prefix of every table that has ever been at the location `table`.
pub(crate) fn table_folder(tier: &Location, table: &Location) -> String {
    let place = table.place();
    let name = place.rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".lance");
    let name: String =
        name.chars().filter(|letter| letter.is_ascii_alphanumeric() || "-_".contains(*letter)).take(40).collect();
    format!("{}/{name}-{}", tier.as_str().trim_end_matches('/'), short_hash(&place))
}

pub(crate) fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..16].to_owned()
}

pub(crate) const ID_KEY: &str = "lake.cold.id";
pub(crate) const LOCATION_KEY: &str = "lake.cold.location";
pub(crate) const BASE_NAME: &str = "lake-cold-";

pub(crate) fn is_cold_base(base: &BasePath) -> bool {
    base.name.as_ref().is_some_and(|name| name.starts_with(BASE_NAME))
}

pub(crate) fn has_cold_base(manifest: &Manifest) -> bool {
    manifest.base_paths.values().any(is_cold_base)
}

/// The id that a table gets with its first move. The id becomes part of a path, so any value that lake would not have
/// written is ignored.
pub(crate) fn id_of(manifest: &Manifest) -> Option<&str> {
    let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    manifest.config.get(ID_KEY).map(String::as_str).filter(is_id)
}

/// The prefixes that end in the table's id, in every tier that the table has used.
pub(crate) fn own_prefixes(manifest: &Manifest) -> BTreeSet<&str> {
    let cold = manifest.base_paths.values().filter(|base| is_cold_base(base)).map(|base| base.path.as_str());
    cold.filter(|path| id_of(manifest).is_some_and(|id| path.ends_with(id))).collect()
}

/// The location that the table had when it got its id, if that differs from its present location.
pub(crate) fn former_location<'a>(manifest: &'a Manifest, location: &Location) -> Option<&'a str> {
    id_of(manifest)?;
    Some(manifest.config.get(LOCATION_KEY).map_or("an unknown place", String::as_str))
        .filter(|was| *was != location.place())
}

/// The cold data files of a version, grouped by the URI of their prefix.
pub(crate) fn by_prefix(manifest: &Manifest) -> BTreeMap<&str, Vec<(&DataFile, ColdName)>> {
    let mut prefixes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in manifest.fragments.iter().flat_map(|fragment| &fragment.files) {
        let base = file.base_id.and_then(|id| manifest.base_paths.get(&id)).filter(|base| is_cold_base(base));
        if let Some((base, name)) = base.zip(ColdName::of(file)) {
            prefixes.entry(base.path.as_str()).or_default().push((file, name));
        }
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use lake_engine::Location;

    use super::{ColdName, MoveId, SeenVersion, table_folder};

    #[test]
    fn the_stored_names_stay_as_they_are() {
        let (move_id, hex) = (MoveId(255), format!("{}ff", "0".repeat(30)));
        assert_eq!(move_id.cold_stem(3, 70), format!("lake-{hex}-3-70"));
        for path in [format!("lake-{hex}-3-70.lance"), format!("lake-{hex}-3-70/1.blob")] {
            let name = ColdName::parse(&path).unwrap();
            assert_eq!((name.move_id, name.bytes, name.file), (move_id, 70, format!("lake-{hex}-3-70.lance")));
        }
        for strangers in
            ["lake-1-3-70.lance".to_owned(), format!("lake-{hex}-3-70/notes"), format!("x/lake-{hex}-3-70.lance")]
        {
            assert!(ColdName::parse(&strangers).is_none());
        }
        let (seen, marker) = (SeenVersion { version: 9, nanos: 5 }, format!("_lake/{hex}-9-5.done"));
        assert_eq!((seen.marker(move_id), SeenVersion::parse_marker(&marker)), (marker.clone(), Some((move_id, seen))));
        let table = Location::new("s3+ddb://b/my%20events.lance?ddbTableName=commits");
        let hash = blake3::hash(b"s3://b/my%20events.lance").to_hex();
        assert_eq!(table_folder(&Location::new("/cold"), &table), format!("/cold/my20events-{}", &hash[..16]));
    }
}
