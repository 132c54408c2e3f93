//! Checks the order of a crate's modules. The crates' own tests include this file by its path.

use std::fs;
use std::path::{Path, PathBuf};

/// The first segment of each path that starts with `crate::`, outside comments.
fn used_in(source: &str) -> Vec<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    names.map(|name| name.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Each of `ordered` may use only itself, those before it and `shared`. A re-export of the crate's root hides its module,
/// so it must be in `shared` too.
pub(crate) fn check(ordered: &[&str], shared: &[&str]) {
    assert_eq!(used_in("use crate::{Plan, Result};\nuse crate::sweep::brake;"), ["Plan", "Result", "sweep"]);
    for (position, module) in ordered.iter().enumerate() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
        let files = if folder.is_dir() { files_in(&folder) } else { vec![folder.with_extension("rs")] };
        for path in files.iter().filter(|path| !path.ends_with("tests.rs")) {
            for name in used_in(&fs::read_to_string(path).unwrap()) {
                assert!(shared.contains(&name) || ordered[..=position].contains(&name), "{path:?} uses crate::{name}");
            }
        }
    }
}
