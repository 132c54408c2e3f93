use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use lake_retention::{ClearPolicy, Consent, DiscoveryOptions, SetGrace, SetPolicy};

use crate::setup::{NOW, Setup, keep, worker};

#[tokio::test]
async fn only_a_change_that_starts_or_shortens_expiry_asks() {
    let setup = Setup::new().await;
    setup.table("a", 0..200).await;
    assert!(setup.question(&keep("prod", 365), Consent::None).await.is_none(), "there is no dataset yet");
    assert!(setup.question(&setup.registration("a", false).await, Consent::None).await.is_none());

    let starts = setup.question(&setup.registration("a", true).await, Consent::None).await.unwrap();
    let impact = &starts.datasets[0];
    assert_eq!((impact.rows, impact.rows_due, impact.first_due_at), (200, 0, Some(NOW + TimeDelta::days(166))));
    assert!(setup.question(&setup.registration("a", true).await, Consent::To(starts)).await.is_none());
    assert!(setup.question(&setup.registration("a", true).await, Consent::None).await.is_none(), "nothing changes");
    assert!(setup.question(&keep("prod", 400), Consent::None).await.is_none());

    let shortens = setup.question(&keep("prod/a", 150), Consent::None).await.unwrap();
    let clears = setup.question(&ClearPolicy("prod".parse().unwrap()), Consent::None).await.unwrap();
    assert_eq!((shortens.datasets[0].rows_due, clears.datasets[0].rows_due), (49, 109));
    let policy = setup.retention.policy(&"prod/a".parse().unwrap()).await.unwrap().policy;
    assert_eq!(policy.window.cold_days(), 400, "a change that asks is not made");
}

#[tokio::test]
async fn an_answer_does_not_cover_a_dataset_registered_since_the_question() {
    let setup = Setup::new().await;
    setup.dataset("a", 0..50).await;
    let question = setup.question(&keep("prod", 30), Consent::None).await.unwrap();
    setup.dataset("b", 0..50).await;
    assert_eq!(setup.question(&keep("prod", 30), Consent::To(question)).await.unwrap().datasets.len(), 2);
}

#[tokio::test]
async fn an_environments_policy_attaches_its_datasets_and_leaves_overrides_alone() {
    let setup = Setup::new().await;
    let (inherits, overrides) = (setup.dataset("a", 0..50).await, setup.dataset("b", 0..50).await);
    setup.force(&keep("prod/b", 40)).await;
    let set = setup.force(&keep("prod", 10)).await;
    assert_eq!((set.now.policy.name.as_deref(), set.attached), (Some("__env:prod"), 1));
    assert_eq!(set.overrides, ["prod/b".parse().unwrap()]);

    let later = setup.dataset("c", 0..50).await;
    setup.sweep(false).await;
    assert_eq!([setup.rows(&inherits).await, setup.rows(&overrides).await, setup.rows(&later).await], [11, 41, 11]);

    for expected in [(true, 2), (false, 0)] {
        let cleared = setup.force(&ClearPolicy("prod".parse().unwrap())).await;
        assert_eq!((cleared.cleared, cleared.detached), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_register_that_races_a_set_ends_up_attached() {
    let setup = Setup::new().await;
    let other = worker(&setup.home, Arc::new(setup.memory.clone())).await;
    for days in 1..20 {
        let (name, set) = (format!("t{days}"), keep("prod", days));
        setup.table(&name, 0..1).await;
        let register = setup.registration(&name, true).await;
        let (_, set) = tokio::join!(setup.force(&register), other.apply(&set, &Consent::Anything, NOW));
        set.unwrap();
        let policy = setup.retention.policy(&format!("prod/{name}").parse().unwrap()).await.unwrap().policy;
        assert_eq!((policy.name.as_deref(), policy.window.cold_days()), (Some("__env:prod"), days as u32));
    }
}

#[tokio::test]
async fn a_shorter_grace_period_and_any_start_or_end_of_erasure_ask_once_they_reach_a_table() {
    let setup = Setup::new().await;
    let grace = |days: u64| SetGrace("prod".parse().unwrap(), Duration::from_secs(days * 86_400));
    let erasure = |days: &str| {
        let mut edit = SetPolicy::new("prod".parse().unwrap(), None);
        edit.erase_after = Some(days.parse().unwrap());
        edit
    };
    assert!(setup.question(&grace(3), Consent::None).await.is_none());
    assert!(setup.question(&erasure("30"), Consent::None).await.is_none());

    let follow = setup.retention.discovery("prod".parse().unwrap(), "db", DiscoveryOptions::default());
    assert!(setup.question(&follow.await.unwrap(), Consent::None).await.is_some(), "erasure would reach its tables");

    setup.table("a", 0..10).await;
    let timeless = setup.registration("a", false).await;
    assert!(setup.question(&timeless, Consent::None).await.is_some(), "erasure would start for it");
    setup.force(&timeless).await;
    for (days, asks) in [(2, true), (4, false)] {
        assert_eq!(setup.question(&grace(days), Consent::None).await.is_some(), asks, "a grace period of {days}");
    }
    for (days, asks) in [("20", true), ("off", true), ("40", false)] {
        assert_eq!(setup.question(&erasure(days), Consent::None).await.is_some(), asks, "erasure after {days}");
    }
    assert!(setup.question(&erasure("20"), Consent::EndOfErasure).await.is_some());
    assert!(setup.question(&erasure("off"), Consent::EndOfErasure).await.is_none());
}
