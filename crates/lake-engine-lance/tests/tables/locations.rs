//! The different ways to write a table's location, and the discovery of tables.

use std::fs;

use lake_engine::testing::Fixture;
use lake_engine::{Error, Location, MaintainOptions, TableEngine};
use lake_engine_lance::{LanceEngine, LanceFixture};

use crate::scratch::{Scratch, append, ids, retaining, versions};

#[tokio::test]
async fn every_spelling_of_a_table_has_one_location() {
    let scratch = Scratch::new();
    let (root, engine) = (&scratch.root, retaining(1));
    let table = LanceFixture.create(root, "a b%20é#?").await.unwrap();
    let mut spellings = vec![
        format!("{table}/"),
        format!("{table}/_versions/.."),
        format!("file://{root}/a%20b%2520%C3%A9%23%3F.lance"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(table.as_str(), scratch.path().join("link")).unwrap();
        spellings.push(format!("{root}/link"));
    }
    for spelling in spellings {
        assert_eq!(engine.locate(&spelling).await.unwrap(), table);
    }

    append(&table, 0..3).await;
    engine.maintain(&table, &MaintainOptions::default()).await.unwrap();
    assert_eq!((ids(&table).await, versions(&table).await), (vec![0, 1, 2], vec![5]));
}

#[tokio::test]
async fn a_location_that_is_not_a_table_is_distinguished_from_a_missing_one() {
    let (scratch, engine) = (Scratch::new(), LanceEngine::local());
    fs::write(scratch.path().join("file"), "").unwrap();
    for place in [scratch.root.clone(), Location::new(format!("{}/file", scratch.root))] {
        assert!(matches!(engine.open(&place, None).await, Err(Error::NotATable { .. })));
    }
    assert!(matches!(engine.locate(&format!("{}/nothing", scratch.root)).await, Err(Error::NotFound { .. })));
    let refused = engine.locate("s3://key:secret@bucket/table").await.unwrap_err();
    assert!(matches!(refused, Error::BadUri { .. }) && !refused.to_string().contains("secret"));
}

#[tokio::test]
async fn discovery_finds_nested_tables_but_none_that_is_hidden_or_inside_another() {
    let (scratch, engine) = (Scratch::new(), LanceEngine::local());
    for name in ["events", "team/logs", ".trash/old", "events.lance/tree/branch"] {
        LanceFixture.create(&scratch.root, name).await.unwrap();
    }
    fs::create_dir_all(scratch.path().join("empty.lance/_versions")).unwrap();
    let found = engine.discover(&scratch.root).await.unwrap();
    assert_eq!(found.iter().map(|table| &table.name).collect::<Vec<_>>(), ["events", "team/logs"]);
    assert_eq!(engine.discover(&found[0].location).await.unwrap(), found[..1]);
}

#[tokio::test]
async fn every_spelling_of_a_place_in_a_bucket_has_one_location() {
    let engine = LanceEngine::cloud([].into());
    for spelling in ["s3://b/a b/é%25", "S3://b/a%20b/x/../%C3%A9%25/"] {
        assert_eq!(engine.locate(spelling).await.unwrap().as_str(), "s3://b/a%20b/%C3%A9%25");
    }
    let recorded = engine.locate("s3+ddb://b/t/?ddbTableName=commits").await.unwrap();
    assert_eq!((recorded.as_str(), recorded.place().as_str()), ("s3+ddb://b/t?ddbTableName=commits", "s3://b/t"));
    assert_eq!(engine.locate("s3://b/").await.unwrap(), engine.locate("s3://b").await.unwrap());
    assert!(matches!(LanceEngine::local().locate("s3://b/t").await, Err(Error::BadUri { .. })));
}

#[tokio::test]
async fn a_bad_bucket_uri_is_refused_and_not_repeated() {
    for (uri, rule) in [
        ("s3://key:hunter2@b/t", "AWS_*"),
        ("s3://b:9000/hunter2", "AWS_*"),
        ("s3:///hunter2", "bucket's name"),
        ("s3://b/t?secret=hunter2", "takes a query"),
        ("s3://b/t#hunter2", "%23"),
        ("s3+ddb://b/hunter2", "ddbTableName"),
        ("s3+ddb://b/t?ddbTableName=c&secret=hunter2", "ddbTableName"),
        ("ftp://b/hunter2", "s3://"),
    ] {
        let error = LanceEngine::cloud([].into()).locate(uri).await.unwrap_err().to_string();
        assert!(error.contains(rule) && !error.contains("hunter2"), "{uri}: {error}");
    }
}
