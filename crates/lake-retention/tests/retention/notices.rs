use lake_engine::testing::Fixture;
use lake_engine::{Facts, TableEngine};
use lake_retention::{Notice, NoticeKind};
use serde_json::json;

use crate::setup::{NOW, Setup};

fn kinds(notices: &[Notice], strings: &[String]) -> Vec<NoticeKind> {
    assert!(notices.iter().map(|notice| &notice.message).eq(strings));
    notices.iter().map(|notice| notice.kind).collect()
}

#[tokio::test]
async fn every_view_agrees_that_a_tag_alone_holds_a_table() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    setup.memory.open(&table, None).await.unwrap().hold("dataset").await.unwrap();
    let (retention, id) = (&setup.retention, "prod/a".parse().unwrap());

    let swept = setup.sweep(false).await.datasets.remove(0);
    assert_eq!(kinds(&swept.notices, &swept.warnings), [NoticeKind::UnknownHoldTag]);
    let status = retention.explain(&id, NOW, None).await.unwrap().table;
    assert_eq!((status.held, kinds(&status.notices, &status.warnings)), (true, vec![NoticeKind::UnknownHoldTag]));
    let purge = retention.plan_purge(&id, NOW, None).await.unwrap();
    assert_eq!((purge.is_refused, kinds(&purge.notices, &purge.blockers)), (true, vec![NoticeKind::UnknownHoldTag]));
    assert!(retention.due(None, NOW).await.unwrap()[0].held);
    assert_eq!(setup.rows(&table).await, 100);
}

#[tokio::test]
async fn a_purge_tells_the_grace_period_from_a_tag() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..100).await;
    setup.memory.tag(&table, "the grace period").await.unwrap();
    let purge = setup.retention.plan_purge(&"prod/a".parse().unwrap(), NOW, None).await.unwrap();
    let report = setup.retention.purge(purge).await.unwrap();
    assert_eq!(kinds(&report.notices, &report.blockers), [NoticeKind::GracePeriod, NoticeKind::Pinned]);
    assert_eq!(json!(report)["notices"][0], json!({ "kind": "grace_period", "message": report.blockers[0] }));
}

#[test]
fn an_engine_s_warning_keeps_its_kind_or_gets_other() {
    let mut facts = Facts::default();
    facts.add_notice(lake_engine::Notice::new("auto_cleanup", "typed"));
    facts.warnings.push("plain".to_owned());
    let notices: Vec<_> = facts.notices().into_iter().map(Notice::from).collect();
    let expected = json!([{ "kind": "auto_cleanup", "message": "typed" }, { "kind": "other", "message": "plain" }]);
    assert_eq!(json!(notices), expected);
}
