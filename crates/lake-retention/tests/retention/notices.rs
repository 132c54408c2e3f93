use lake_engine::TableEngine;
use lake_engine::testing::Fixture;
use lake_retention::Notice;
use serde_json::{Value, json};

use crate::setup::{NOW, Setup};

/// The kinds of a report's notices, whose messages its JSON must also have under `key`.
fn kinds(report: Value, key: &str) -> Vec<Value> {
    let of =
        |field| report["notices"].as_array().unwrap().iter().map(|notice| notice[field].clone()).collect::<Vec<_>>();
    assert_eq!(report[key], json!(of("message")));
    of("kind")
}

#[tokio::test]
async fn every_view_agrees_that_a_tag_alone_holds_a_table() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    setup.memory.open(&table, None).await.unwrap().holds().unwrap().hold("dataset").await.unwrap();
    let (retention, id) = (&setup.retention, "prod/a".parse().unwrap());

    let swept = setup.sweep(false).await.datasets.remove(0);
    assert_eq!(kinds(json!(swept), "warnings"), ["unknown_hold_tag"]);
    let status = retention.explain(&id, NOW, None).await.unwrap().table;
    assert_eq!((status.held, kinds(json!(status), "warnings")), (true, vec![json!("unknown_hold_tag")]));
    let purge = retention.plan_purge(&id, NOW, None).await.unwrap();
    assert_eq!((purge.is_refused, kinds(json!(purge), "blockers")), (true, vec![json!("unknown_hold_tag")]));
    assert!(retention.sweep_question(None, false, NOW).await.unwrap().datasets[0].held);
    assert_eq!(setup.rows(&table).await, 100);
}

#[tokio::test]
async fn a_purge_tells_the_grace_period_from_a_tag() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    setup.memory.tag(&table, "the grace period").await.unwrap();
    let purge = setup.retention.plan_purge(&"prod/a".parse().unwrap(), NOW, None).await.unwrap();
    let report = setup.retention.purge(purge).await.unwrap();
    assert_eq!(kinds(json!(report), "blockers"), ["grace_period", "pinned"]);
    assert_eq!(json!(report)["notices"][0], json!({ "kind": "grace_period", "message": report.notices[0].message }));
}

#[test]
fn an_engine_s_notice_keeps_its_kind() {
    let notice = Notice::from(lake_engine::Notice::new("auto_cleanup", "typed"));
    assert_eq!(json!(notice), json!({ "kind": "auto_cleanup", "message": "typed" }));
}
