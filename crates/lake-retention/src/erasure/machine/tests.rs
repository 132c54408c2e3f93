use lake_catalog::{Catalog, CatalogUrl, ErasureDetails, NewErasure, Registration, Target};

use super::*;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Only a catalog can make an entry of the ledger.
async fn opened(kind: ErasureKind, step: ErasureStep) -> Request {
    let (home, id) = (tempfile::tempdir().unwrap(), "prod/t".parse::<lake_catalog::DatasetId>().unwrap());
    let catalog = Catalog::open(&CatalogUrl::sqlite(home.path().join("catalog.db"))).await.unwrap();
    let mut change = catalog.change("operator", NOW).await.unwrap();
    change.create_environment(id.environment(), false).await.unwrap();
    change.register(&id, &Registration::new("t")).await.unwrap();
    let (dataset, details) = (change.dataset(&id).await.unwrap(), ErasureDetails::default());
    let new =
        NewErasure { kind, scope: Target::Dataset(id), requested_at: NOW, deadline: NOW, details, selector: None };
    let ledger = change.open_erasure(&new, &[(&dataset, step)]).await.unwrap().remove(0);
    Request::new(ledger, (kind == ErasureKind::Forget).then(|| Selector::new("id", vec!["1".to_owned()])))
}

fn after<const N: usize>(request: &Request, seen: [Observation<'_>; N]) -> Request {
    seen.into_iter().fold(request.clone(), |request, seen| next(request, seen, NOW))
}

fn forgotten(rows: u64, holds: &[Notice]) -> Observation<'static> {
    Observation::Forgotten { rows, serial: Some(3), holds: holds.to_vec() }
}

fn scrubbed() -> Observation<'static> {
    Observation::Scrubbed { serial: Some(5), covers: None, live: LiveRows::None }
}

#[tokio::test]
async fn a_receipt_lists_only_the_checks_that_were_made() {
    let (forget, error) =
        (opened(ErasureKind::Forget, ErasureStep::Wait).await, Error::NoSuchColumn { column: "id".into() });
    let gone = |has_checked_restores| Observation::Gone { has_checked_restores };
    let checks = |request: Request| request.ledger.progress.checked;
    let all = checks(after(&forget, [forgotten(2, &[]), scrubbed(), gone(true)]));
    assert_eq!((all.len(), all[1].as_str()), (4, NOT_RESTORED));

    let lost = Observation::ColumnLost { error: &error, serial: Some(4), is_still_clear: true };
    let fewer = checks(after(&forget, [forgotten(2, &[]), lost, scrubbed(), gone(false)]));
    assert_eq!(fewer, [NO_OLDER_VERSION, NO_OTHER_FILE]);
}

#[tokio::test]
async fn a_forget_with_no_live_row_is_done_only_if_nothing_else_could_hold_it() {
    let forget = after(&opened(ErasureKind::Forget, ErasureStep::Wait).await, [forgotten(0, &[])]);
    let search = |traces, other_places| after(&forget, [Observation::Searched { traces, other_places }]);
    let orphan = [Notice::remains("an orphan".to_owned())];
    assert!(search(Traces::Absent, &[]).ledger.progress.done_at.is_some());
    assert!(search(Traces::Absent, &orphan).has_blocked_search());
    assert!(search(Traces::Possible, &[]).is_ready_for(ErasureStep::Scrub));
}

#[tokio::test]
async fn a_hold_on_some_rows_lets_the_others_be_scrubbed_and_blocks_the_last_step() {
    let (forget, hold) = (opened(ErasureKind::Forget, ErasureStep::Wait).await, [Notice::stopped("a hold".to_owned())]);
    assert!(after(&forget, [forgotten(1, &hold)]).is_ready_for(ErasureStep::Scrub));
    assert_eq!(after(&forget, [forgotten(1, &hold), scrubbed(), Observation::StepsRan]).blockers.lasting, hold);
    assert_eq!(after(&forget, [forgotten(0, &hold)]).blockers.lasting, hold);
}

#[tokio::test]
async fn after_a_restore_only_a_purge_waits_for_an_operator() {
    for (kind, step) in [
        (ErasureKind::Policy, ErasureStep::Scrub),
        (ErasureKind::Forget, ErasureStep::Scrub),
        (ErasureKind::Purge, ErasureStep::Wait),
    ] {
        let restored = Observation::ScrubUndone { reason: None, has_restored_rows: true };
        let request = after(&opened(kind, ErasureStep::Scrub).await, [scrubbed(), restored]);
        assert_eq!((request.ledger.step, request.ledger.progress.scrubbed_at), (step, None), "{kind:?}");
    }
}
