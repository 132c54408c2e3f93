use lake_catalog::PolicySource::{self, Dataset, Environment};
use lake_retention::{ClearPolicy, SetPolicy};

use crate::setup::{Setup, keep};

fn erase(target: &str, days: &str) -> SetPolicy {
    let mut edit = SetPolicy::new(target.parse().unwrap(), None);
    edit.erase_after = Some(days.parse().unwrap());
    edit
}

async fn in_effect(setup: &Setup, target: &str) -> (u32, PolicySource, Option<u32>, PolicySource) {
    let policy = setup.retention.policy(&target.parse().unwrap()).await.unwrap().policy;
    (policy.window.cold_days(), policy.source, policy.erase_after_days, policy.erase_source.unwrap_or(policy.source))
}

#[tokio::test]
async fn the_days_and_erasure_are_each_inherited_on_their_own() {
    let setup = Setup::new().await;
    for name in ["erases", "keeps", "never"] {
        setup.dataset(name, 0..1).await;
    }
    for edit in [keep("prod", 30), erase("prod/erases", "5"), keep("prod/keeps", 40), erase("prod/never", "off")] {
        setup.force(&edit).await;
    }
    assert_eq!(setup.force(&keep("prod", 365)).await.attached, 2);
    setup.force(&erase("prod", "20")).await;

    assert_eq!(in_effect(&setup, "prod/erases").await, (365, Environment, Some(5), Dataset));
    assert_eq!(in_effect(&setup, "prod/keeps").await, (40, Dataset, Some(20), Environment));
    assert_eq!(in_effect(&setup, "prod/never").await, (365, Environment, None, Dataset));
    assert!(setup.force(&ClearPolicy("prod/never".parse().unwrap())).await.cleared);
    assert_eq!(in_effect(&setup, "prod/never").await, (365, Environment, Some(20), Environment));
}

#[tokio::test]
async fn the_hot_days_follow_the_cold_days_down_and_back() {
    let setup = Setup::new().await;
    setup.dataset("a", 0..1).await;
    let set = async |target: &str, hot_days, cold_days| {
        let mut edit = SetPolicy::new(target.parse().unwrap(), None);
        (edit.parts.hot_days, edit.parts.cold_days) = (hot_days, cold_days);
        setup.force(&edit).await;
        let window = setup.retention.policy(&"prod/a".parse().unwrap()).await.unwrap().policy.window;
        (window.hot_days(), window.cold_days())
    };
    assert_eq!(set("prod/a", None, Some(3)).await, (3, 3));
    assert_eq!(set("prod/a", None, Some(40)).await, (7, 40));
    assert_eq!(set("prod", Some(20), None).await, (20, 40));
}
