//! What the server keeps in the catalog.

use chrono::TimeDelta;
use lake_catalog::{DatasetOutcome, Measure, Role, Run, RunStatus, Totals};

use crate::leases::finished;
use crate::setup::{NOW, Setup, id, target};

const HOUR: TimeDelta = TimeDelta::hours(1);

/// Sweeps what is left of the pass, with an error for the dataset `failing`. Returns how many that were.
async fn sweep(run: &Run, failing: &str) -> u64 {
    let mut count = 0;
    while let Some(claim) = run.claim().await.unwrap() {
        let (mut release, mut outcome, mut measure) = (finished(None), DatasetOutcome::default(), Measure::default());
        (outcome.dataset, outcome.rows_expired, measure.hot_bytes) = (claim.dataset.id.to_string(), 5, 70);
        outcome.error = (outcome.dataset == failing).then(|| "broken".to_owned());
        (release.outcome, release.measure) = (Some(outcome), Some(measure));
        run.release(&claim.dataset.id, &release).await.unwrap();
        count += 1;
    }
    run.finish(0, 0, false, NOW).await.unwrap();
    count
}

pub(crate) async fn a_token_is_stored_hashed_and_takes_its_sessions_with_it(setup: Setup) {
    let (catalog, prod, mut change) = (&setup.catalog, "prod".parse().unwrap(), setup.change().await);
    let (token, secret) = change.create_token("ada", Role::Viewer, Some(&prod)).await.unwrap();
    assert!(change.create_token("ada", Role::Admin, None).await.is_err());
    change.commit().await.unwrap();
    let session = catalog.start_session(&secret, NOW, NOW + HOUR).await.unwrap().unwrap();
    assert_eq!(catalog.session(&session, NOW).await.unwrap(), Some(token));
    assert_eq!(
        (catalog.session(&session, NOW + HOUR).await.unwrap(), catalog.token(&session).await.unwrap()),
        (None, None)
    );

    let stored = "SELECT hash FROM tokens UNION SELECT hash FROM sessions UNION SELECT state_after FROM audit";
    let stored: Vec<String> =
        sqlx::query_scalar(stored).fetch_all(&mut setup.database.execute("SELECT 1").await).await.unwrap();
    assert!(stored.iter().all(|text| !text.contains(&secret.reveal()[5..]) && !text.contains(session.reveal())));

    // An environment that is made again must not be open to the old one's tokens.
    let mut change = setup.change().await;
    change.delete_environment(&prod).await.unwrap();
    change.create_environment(&prod, false).await.unwrap();
    change.commit().await.unwrap();
    assert_eq!((catalog.token(&secret).await.unwrap(), catalog.session(&session, NOW).await.unwrap()), (None, None));
}

pub(crate) async fn totals_follow_the_datasets_and_their_sweeps(setup: Setup) {
    let totals = async || setup.catalog.view().await.unwrap().totals_of(&"prod".parse().unwrap()).await.unwrap();
    let counts = |all: Totals| {
        (all.datasets, all.datasets_failing, all.hot_bytes, all.rows_expired, all.failures, all.last_success_at)
    };
    setup.register(["prod/b", "prod/c"]).await;
    assert_eq!(counts(totals().await), (3, 0, 0, 0, 0, None));
    sweep(&setup.run().await, "prod/b").await;
    assert_eq!(counts(totals().await), (3, 1, 210, 15, 1, None));

    let mut change = setup.change().await;
    change.unregister(&id("prod/b")).await.unwrap();
    change.commit().await.unwrap();
    assert_eq!(counts(totals().await), (2, 0, 140, 15, 1, Some(NOW)));

    let (run, mut outcome) = (setup.run().await, DatasetOutcome::default());
    (outcome.dataset, outcome.error) = ("prod/".to_owned(), Some("not mounted".to_owned()));
    run.record(&outcome).await.unwrap();
    sweep(&run, "").await;
    assert!(totals().await.is_failing());
    sweep(&setup.run().await, "").await;
    assert!(!totals().await.is_failing());
}

pub(crate) async fn each_day_has_one_pass_however_many_servers_ask(setup: Setup) {
    setup.register(["prod/b", "prod/c"]).await;
    let ask = async |due, help| setup.catalog.start_daily_run("schedule", due, help, due + HOUR).await.unwrap();
    // Neither a sweep of a part nor one under a wrong clock stands in for it.
    for (scope, at) in [(Some(&target("prod")), NOW), (None, NOW + HOUR * 999)] {
        sweep(&setup.catalog.start_run("operator", scope, at, at).await.unwrap(), "").await;
    }
    let first = ask(NOW, false).await.unwrap();
    assert!(ask(NOW, false).await.is_none());
    first.release(&first.claim().await.unwrap().unwrap().dataset.id, &finished(None)).await.unwrap();
    first.claim().await.unwrap().unwrap();
    let helper = ask(NOW, true).await.unwrap();
    assert_eq!((helper.pass(), sweep(&helper, "").await), (first.id(), 1));

    // The first dies after the helper has gone, with a dataset in hand.
    setup.lapse(first.id()).await;
    let heir = ask(NOW, false).await.unwrap();
    assert_eq!((heir.pass(), sweep(&heir, "").await), (first.id(), 1));
    assert!(ask(NOW, true).await.is_none());
    let by_hand = setup.catalog.start_run("operator", None, NOW + HOUR * 3, NOW + HOUR * 3).await.unwrap();
    by_hand.finish(0, 3, true, NOW).await.unwrap();
    assert!(ask(NOW, true).await.is_none(), "what an operator has stopped stays stopped");

    let tomorrow = NOW + HOUR * 24;
    ask(tomorrow, false).await.unwrap().finish(0, 3, true, tomorrow).await.unwrap();
    let (killed, mut failure, mut outcome) =
        (ask(tomorrow, false).await.unwrap(), finished(None), DatasetOutcome::default());
    outcome.error = Some("broken".to_owned());
    failure.outcome = Some(outcome);
    while let Some(claim) = killed.claim().await.unwrap() {
        killed.release(&claim.dataset.id, &failure).await.unwrap();
    }
    setup.lapse(killed.id()).await;
    assert_eq!(sweep(&ask(tomorrow, false).await.unwrap(), "").await, 0);
    assert_eq!(setup.catalog.view().await.unwrap().totals(None).await.unwrap()[0].datasets_failing, 3);
}

pub(crate) async fn an_environments_runs_tell_of_no_other(setup: Setup) {
    let mut change = setup.change().await;
    change.create_environment(&"prod2".parse().unwrap(), false).await.unwrap();
    change.commit().await.unwrap();
    setup.register(["prod2/z"]).await;
    for scope in [None, Some(&target("prod2")), Some(&target("prod/a"))] {
        sweep(&setup.catalog.start_run("operator", scope, NOW, NOW).await.unwrap(), "prod2/z").await;
    }
    let runs = setup.catalog.runs_before(Some(&"prod".parse().unwrap()), u64::MAX, 9).await.unwrap();
    let seen: Vec<_> = runs.iter().map(|run| (run.id, run.status, run.swept, run.datasets.len())).collect();
    assert_eq!(seen, [(3, RunStatus::Succeeded, 1, 1), (1, RunStatus::Succeeded, 1, 1)]);
}
