//! `object_store`'s own local store is the judge.

use std::fs;

use futures::TryStreamExt;
use object_store::GetRange;
use object_store::local::LocalFileSystem;
use tempfile::TempDir;

use super::*;

const NAMES: [&str; 9] = ["a", "b c", "d%20e", "é", "f#1", "g#x", "g#x#1", "h#2/i", "data/j/k.lance"];

fn table() -> (TempDir, Path, [Arc<dyn ObjectStore>; 2]) {
    let directory = TempDir::new().unwrap();
    for (number, name) in NAMES.iter().enumerate() {
        fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
        fs::write(directory.path().join(name), "0123456789".repeat(number * 5_000)).unwrap();
    }
    let (base, theirs) = (Path::from_absolute_path(directory.path()).unwrap(), Arc::new(LocalFileSystem::new()));
    (directory, base.clone(), [AttachedDisk(base).wrap("file", theirs.clone()), theirs])
}

async fn assert_same_listings(base: &Path, stores: &[Arc<dyn ObjectStore>; 2], count: usize) {
    for prefix in [base.clone(), base.clone().join("data"), base.clone().join("none"), base.clone().join("a")] {
        let mut listings = Vec::new();
        for store in stores {
            let mut files: Vec<_> = store.list(Some(&prefix)).try_collect().await.unwrap();
            files.sort_by(|a, b| a.location.cmp(&b.location));
            listings.push(files);
        }
        assert_eq!(listings[0], listings[1]);
        assert!(prefix != *base || listings[0].len() == count, "{}", listings[0].len());
    }
}

#[tokio::test]
async fn a_listing_is_the_same_for_few_files_for_many_and_with_links() {
    let (directory, base, stores) = table();
    assert!(Walk::new(directory.path()).unwrap().advance(MOST_FILES).unwrap().has_ended());
    assert_same_listings(&base, &stores, 8).await;
    (0..MOST_FILES).for_each(|number| fs::write(directory.path().join(format!("data/{number}")), "").unwrap());
    assert_same_listings(&base, &stores, 8 + MOST_FILES).await;
    std::os::unix::fs::symlink(directory.path().join("data/j"), directory.path().join("link")).unwrap();
    std::os::unix::fs::symlink("nowhere", directory.path().join("broken")).unwrap();
    assert_same_listings(&base, &stores, 9 + MOST_FILES).await;
}

#[tokio::test]
async fn a_read_gives_the_same_bytes_or_the_same_error() {
    let (_directory, base, stores) = table();
    let ranges = [None, Some((3..9).into()), Some((49_990..60_000).into()), Some(GetRange::Suffix(4))];
    for name in NAMES.iter().chain(&["none", "data", "a/b"]) {
        for range in &ranges {
            let (path, mut answers) = (Path::parse(format!("{base}/{name}")).unwrap(), Vec::new());
            for store in &stores {
                answers.push(match store.get_opts(&path, GetOptions::new().with_range(range.clone())).await {
                    Ok(found) => Ok((found.meta.clone(), found.range.clone(), found.bytes().await.unwrap())),
                    Err(error) => Err(error.to_string()),
                });
            }
            assert!(answers[0] == answers[1], "{name} {range:?}");
        }
    }
}
