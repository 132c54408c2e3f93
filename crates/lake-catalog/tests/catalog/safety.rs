//! Holds, and what sweeps leave for each other.

use chrono::TimeDelta;
use lake_catalog::{Baseline, DatasetOutcome, Error, Release, RetentionWindow};

use crate::leases::finished;
use crate::setup::{NOW, Setup, id, target};

pub(crate) async fn a_held_dataset_has_its_holds_and_cannot_be_forgotten(setup: Setup) {
    let (prod, mut change) = ("prod".parse().unwrap(), setup.change().await);
    assert!(matches!(change.add_hold(&target("prod"), " ").await, Err(Error::Invalid { .. })));
    let holds = [
        change.add_hold(&target("prod"), "an audit").await.unwrap(),
        change.add_hold(&target("prod/a"), "'; \0--").await.unwrap(),
    ];
    change.commit().await.unwrap();
    setup.catalog.wait_for_sweeps(&target("prod")).await.unwrap();

    let mut change = setup.change().await;
    assert_eq!(
        (change.dataset(&id("prod/a")).await.unwrap().holds, change.holds(Some(&prod)).await.unwrap()),
        (holds.to_vec(), holds.to_vec())
    );
    assert_eq!(change.totals_of(&prod).await.unwrap().datasets_held, 1);
    for scope in ["prod/a", "prod"] {
        assert!(change.dataset(&id("prod/a")).await.unwrap().is_held());
        assert!(matches!(change.unregister(&id("prod/a")).await, Err(Error::Held { .. })));
        assert!(matches!(change.delete_environment(&prod).await, Err(Error::Held { .. })));
        assert!(change.release_hold(&target(scope)).await.unwrap().is_some());
    }
    assert!(!change.dataset(&id("prod/a")).await.unwrap().is_held());
    assert_eq!(change.delete_environment(&prod).await.unwrap(), 1);
}

pub(crate) async fn a_sweep_leaves_its_baseline_and_its_erasure_for_the_next(setup: Setup) {
    let state = async |name| setup.catalog.view().await.unwrap().dataset(&id(name)).await.unwrap().sweep_state;
    setup.register(["prod/b", "prod/c"]).await;
    let (run, mut release, mut seen) = (setup.run().await, finished(None), Baseline::default());
    (seen.at, seen.gap, seen.cutoff, seen.rows) = (NOW, TimeDelta::days(1), Some(NOW - TimeDelta::days(9)), 7);
    release.baseline = Some(seen);
    while !run.claim_up_to(2).await.unwrap().is_empty() {}
    run.note_scrub(&id("prod/a")).await.unwrap();
    run.release(&id("prod/a"), &release).await.unwrap();
    run.release_idle(&[(id("prod/b"), release.clone()), (id("prod/c"), release)]).await.unwrap();
    assert_eq!([state("prod/a").await.baseline, state("prod/c").await.baseline], [Some(seen); 2]);
    assert_eq!(state("prod/a").await.unerased_since, None);
    assert!(run.take_over().await.unwrap().is_none());
    for since in [NOW, NOW + TimeDelta::days(1)] {
        setup.catalog.note_expiry(&id("prod/a"), since).await.unwrap();
    }
    assert_eq!(state("prod/a").await.unerased_since, Some(NOW));

    let mut change = setup.change().await;
    change.set_policy_erasing(&target("prod/b"), RetentionWindow::new(1, 99).ok(), "5".parse().ok()).await.unwrap();
    change.set_policy(&target("prod"), RetentionWindow::new(1, 9).ok()).await.unwrap();
    assert_eq!(change.policy(&target("prod/b")).await.unwrap().erase_after_days, Some(5));
    change.commit().await.unwrap();
    assert_eq!((state("prod/a").await.baseline.unwrap().cutoff, state("prod/b").await.baseline), (None, Some(seen)));
}

pub(crate) async fn the_brake_is_recorded_until_the_next_sweep_finishes_the_dataset(setup: Setup) {
    let failed = |braked| {
        let (mut release, mut outcome) = (finished(None), DatasetOutcome::default());
        (outcome.dataset, outcome.error) = ("prod/a".to_owned(), Some("any text".to_owned()));
        (release.outcome, release.braked) = (Some(outcome), braked);
        release
    };
    let is_braked_after = async |release: Release| {
        let run = setup.run().await;
        run.claim().await.unwrap().unwrap();
        run.release_idle(&[(id("prod/a"), release)]).await.unwrap();
        run.finish(0, 0, false, NOW).await.unwrap();
        setup.catalog.view().await.unwrap().dataset(&id("prod/a")).await.unwrap().sweep_state.braked
    };
    let mut idle = finished(None);
    idle.baseline = Some(Baseline::default());

    for next in [failed(false), finished(Some(b"a cache")), idle] {
        assert!(is_braked_after(failed(true)).await);
        assert!(is_braked_after(Release::default()).await, "an unfinished sweep leaves the last error as it was");
        assert!(!is_braked_after(next).await);
    }
}
