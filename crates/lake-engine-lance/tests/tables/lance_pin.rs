//! All that lake copies from Lance, or matches in its messages. Lance promises none of it, so each must be compared with
//! the new source when the pin changes.

use std::fs;
use std::path::Path;

use lance_table::format::WriterVersion;

/// The release with which every entry below was last compared.
const COMPARED_WITH: &str = "14.0.2";

/// A file of this crate, a text in it that marks the place, and what it takes from Lance.
const TAKEN_FROM_LANCE: &[(&str, &str, &str)] = &[
    ("operations/clean_up/garbage.rs", "fn deletes", "which files a cleanup deletes"),
    ("versions/files.rs", "ORPHAN_MIN_AGE", "how long a file that no version names is spared"),
    ("versions/lifetimes/names.rs", "Lance's cleanup", "which files a manifest keeps"),
    ("versions/manifest_file.rs", "ManifestFile", "the layout of a manifest file"),
    ("versions/commit_guard/send.rs", "hard link", "how a commit is made on a local disk"),
    (
        "versions/commit_guard/lookout.rs",
        "_transactions",
        "that a writer stores its transaction just before its manifest",
    ),
    ("storage/table_store.rs", "fn version_of", "the names of manifests"),
    ("storage/dynamodb/commit.rs", "as Lance does", "how a commit is made through DynamoDB"),
    ("storage/dynamodb/records.rs", "base_uri", "the records in DynamoDB"),
    ("clients/namespace.rs", "__manifest", "how a directory namespace lists its tables"),
    ("facts/pages.rs", "fn add_overhead", "the pages of a data file"),
    ("operations/indices/vector_settings.rs", "num_partitions", "where a vector index keeps its settings"),
    ("releases.rs", "fn oldest_survivors", "which older releases can read what this one writes"),
    ("operations/indices/refresh.rs", "do not share", "the message for index segments that cannot be merged"),
    ("storage/bucket/errors.rs", "resolve region", "the message for a bucket whose region is unknown"),
    ("storage/bucket/errors.rs", "Failed to get AWS credentials", "the message for missing credentials"),
    ("storage/bucket/errors.rs", "scheme is not allowed", "object_store's message for plain HTTP"),
    ("storage/bucket/errors.rs", "invalid list response", "object_store's message for a server that is no bucket"),
    ("failure.rs", "LanceError(IO): ", "the prefix and the source locations in its messages"),
];

#[test]
fn what_lake_takes_from_lance_has_been_compared_with_the_pinned_release() {
    let list: String = TAKEN_FROM_LANCE.iter().map(|(file, _, what)| format!("\n  src/{file}: {what}")).collect();
    assert_eq!(
        WriterVersion::default().version,
        COMPARED_WITH,
        "compare these with Lance, then change the constant:{list}"
    );
}

#[test]
fn each_entry_names_code_that_exists() {
    for (file, text, _) in TAKEN_FROM_LANCE {
        let source = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file)).unwrap();
        assert!(source.contains(text), "{file} no longer has `{text}`");
    }
}
