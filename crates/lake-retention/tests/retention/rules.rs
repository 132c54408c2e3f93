use lake_engine::testing::Fixture;
use lake_retention::{AddRule, Consent, NoticeKind, Reason, RemoveRule, SetPolicy};

use crate::setup::{Setup, keep, release};

async fn rule(setup: &Setup, target: &str, name: &str, filter: &str, days: i64) -> AddRule {
    setup.retention.rule(target.parse().unwrap(), name, filter, days).await.unwrap()
}

fn cap(bytes: u64) -> SetPolicy {
    let mut edit = SetPolicy::new("prod".parse().unwrap(), None);
    edit.parts.max_bytes = Some(Some(bytes));
    edit
}

#[tokio::test]
async fn the_longest_matching_rule_wins_and_the_dry_run_counts_by_rule() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..50).await;
    setup.force(&keep("prod", 30)).await;
    setup.force(&rule(&setup, "prod/a", "short", "id < 20 OR id > 45", 10).await).await;
    setup.force(&rule(&setup, "prod", "long", "id IN (15, 40, 49)", 45).await).await;

    let (planned, swept) = (setup.sweep(true).await.datasets.remove(0), setup.sweep(false).await.datasets.remove(0));
    assert_eq!(
        setup.memory.ids(&table).await.unwrap(),
        Vec::from_iter((0..=10).chain([15]).chain(20..=30).chain([40]))
    );
    assert_eq!(planned.rows_expired_by, swept.rows_expired_by);
    assert_eq!(Vec::from_iter(swept.rows_expired_by.iter().map(|by| by.rows)), [14, 1, 11]);
}

#[tokio::test]
async fn a_change_of_rules_asks_only_if_rows_would_go_sooner() {
    let setup = Setup::new().await;
    setup.dataset("a", 0..50).await;
    setup.force(&keep("prod", 30)).await;
    assert!(setup.question(&rule(&setup, "prod", "long", "id > 40", 90).await, Consent::None).await.is_none());
    setup.sweep(false).await;

    let shorter = setup.question(&rule(&setup, "prod", "short", "id < 10", 5).await, Consent::None).await.unwrap();
    let removed = setup.question(&RemoveRule("prod".parse().unwrap(), "long".to_owned()), Consent::None).await.unwrap();
    assert_eq!((shorter.datasets[0].rows_due, removed.datasets[0].rows_due), (4, 9));
    assert_eq!(setup.retention.rules(None).await.unwrap().len(), 1, "a change that asks is not made");
}

#[tokio::test]
async fn a_hold_with_a_filter_keeps_its_rows_until_it_is_released_by_its_id() {
    let setup = Setup::new().await;
    let (table, target) = (setup.dataset("a", 0..100).await, "prod/a".parse().unwrap());
    let hold = setup.retention.add_filtered_hold(&target, "id >= 98", "a case").await.unwrap();
    release(&setup.retention, &target).await;
    setup.sweep(false).await;
    assert_eq!(setup.memory.ids(&table).await.unwrap()[90..], [90, 98, 99]);
    setup.force(&lake_retention::ReleaseFilteredHold(target.clone(), hold.id)).await;
    assert_eq!(setup.sweep(false).await.datasets[0].work.rows_expired, 2);
}

#[tokio::test]
async fn a_cap_takes_the_rows_that_come_due_first_and_spares_held_and_fresh_ones() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..50).await;
    setup.retention.add_filtered_hold(&"prod".parse().unwrap(), "id = 40", "a case").await.unwrap();
    setup.force(&cap(350)).await;
    let swept = setup.sweep(false).await.datasets.remove(0);
    assert_eq!(setup.memory.ids(&table).await.unwrap(), [0, 1, 40]);
    assert_eq!((&swept.rows_expired_by[0].reason, swept.rows_expired_by[0].rows), (&Reason::Cap, 47));
}

#[tokio::test]
async fn a_cap_that_cannot_be_met_takes_nothing_and_raising_it_does_not_slip_past_the_brake() {
    let setup = Setup::new().await;
    let table = setup.dataset("a", 0..50).await;
    setup.force(&cap(1)).await;
    let unmet = setup.sweep(false).await.datasets.remove(0);
    assert!(unmet.notices.iter().any(|notice| notice.kind == NoticeKind::OverCap), "{unmet:?}");
    setup.force(&cap(350)).await;
    assert!(setup.sweep(false).await.datasets[0].braked);
    assert_eq!(setup.memory.ids(&table).await.unwrap().len(), 50);
}
