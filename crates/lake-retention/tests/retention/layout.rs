use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those before it.
const FOLDERS: [&str; 8] =
    ["datasets", "plan", "config", "erasure", "sweep", "maintenance", "operations", "policy_file"];
/// What every folder may use. Any other name after `crate::` would be a re-export, which hides its folder.
const SHARED: [&str; 8] = ["Error", "Result", "Retention", "filter", "format", "notices", "parse", "retention"];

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

#[test]
fn the_folders_depend_on_each_other_in_one_direction() {
    assert_eq!(used_in("use crate::{Plan, Result};\nuse crate::sweep::brake;"), ["Plan", "Result", "sweep"]);
    for (position, folder) in FOLDERS.into_iter().enumerate() {
        for path in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)) {
            for name in used_in(&fs::read_to_string(&path).unwrap()) {
                assert!(SHARED.contains(&name) || FOLDERS[..=position].contains(&name), "{path:?} uses crate::{name}");
            }
        }
    }
}
