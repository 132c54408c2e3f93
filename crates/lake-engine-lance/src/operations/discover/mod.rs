//! Finds the tables under a directory or a bucket prefix.

pub(crate) mod bucket;
pub(crate) mod local;
pub(crate) mod rest;

/// Whether discovery skips this name. `__manifest` is the table in which LanceDB lists its namespaces.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__manifest" || name == "lost+found"
}

fn table_name(below_root: &str) -> &str {
    below_root.strip_suffix(".lance").unwrap_or(below_root)
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Tables,
    /// The directories named `NAME.lance` that have one of a table's directories and no manifest.
    Remnants,
}

const TABLE_DIRS: [&str; 3] = ["data", "_versions", "_transactions"];
