//! Spellings of a table's place, and finding tables.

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
async fn what_is_no_table_is_told_from_what_is_missing() {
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
