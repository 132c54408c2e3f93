//! Finds the tables under a directory or a bucket prefix.

pub(crate) mod bucket;
pub(crate) mod local;

/// Whether discovery skips this name. `__manifest` is the table in which LanceDB lists its namespaces.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__manifest" || name == "lost+found"
}

fn table_name(below_root: &str) -> &str {
    below_root.strip_suffix(".lance").unwrap_or(below_root)
}
