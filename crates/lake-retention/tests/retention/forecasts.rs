//! What `explain`, `status` and a question say of the next sweep, beside what that sweep then does.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use chrono::TimeDelta;
use lake_catalog::{DatasetId, Target};
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Location, TableEngine};
use lake_retention::{ForgetRequest, SetPolicy, SweepOptions, format};

use crate::setup::{NOW, Setup, keep, release};

/// Makes one random change. It returns the days by which the clock goes on.
async fn change(setup: &Setup, table: &Location, step: i64, dice: u64) -> i64 {
    let (retention, target, number) =
        (&setup.retention, Target::Dataset("prod/a".parse().unwrap()), (dice >> 8) as i64 % 40);
    match dice % 13 {
        0 => drop(retention.add_hold(&target, "a case").await.unwrap()),
        1 | 2 => drop(release(retention, &target).await),
        3 => setup.memory.open(table, None).await.unwrap().holds().unwrap().hold("dataset").await.unwrap(),
        4 => setup.memory.tag(table, &format!("tag{step}")).await.unwrap(),
        5 => drop(setup.force(&keep("prod", 5 + 2 * number)).await),
        6 => {
            let mut edit = SetPolicy::new(target, None);
            edit.erase_after = Some(["0", "off", "30"][number as usize % 3].parse().unwrap());
            setup.force(&edit).await;
        }
        7 => {
            let tier = setup.memory.tier_uri(&Location::new("db")).await.unwrap();
            let tier = Some(tier.as_str()).filter(|_| number % 3 > 0);
            setup.force(&retention.cold_tier("prod".parse().unwrap(), tier).await.unwrap()).await;
        }
        8 => setup.memory.delete(table, &[number]).await.unwrap(),
        10 => {
            let request = ForgetRequest::new(target, ["id"], vec![number.to_string()]);
            retention.forget(retention.plan_forget(request, None).await.unwrap()).await.unwrap();
        }
        9 => return 20 + number,
        _ => {
            let row = Row { id: 100 + step, time: Some(NOW + TimeDelta::days(step - number)) };
            setup.memory.append(table, &[row]).await.unwrap();
        }
    }
    1
}

#[tokio::test]
async fn what_is_said_of_the_next_sweep_is_what_it_does() {
    let (id, mut seen): (DatasetId, _) = ("prod/a".parse().unwrap(), BTreeSet::new());
    for seed in 0..24_u64 {
        let setup = Setup::new().await;
        let (table, retention, mut now) = (setup.dataset("a", 0..80).await, &setup.retention, NOW);
        let grace = (seed % 3 > 0).then_some(Duration::ZERO);
        for step in 0..16 {
            let dice = BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, step));
            now += TimeDelta::days(change(&setup, &table, step, dice).await);
            let said = retention.explain(&id, now, grace).await.unwrap();
            let status = retention.status(None, now, grace).await.unwrap().remove(0).table.unwrap();
            let asked = retention.sweep_question(None, false, now).await.unwrap();

            let (mut options, rows_before) = (SweepOptions::new(now), setup.rows(&table).await);
            options.grace = grace;
            let done = retention.sweep(options, |_, _| ()).await.unwrap().datasets.remove(0);
            let lost = (rows_before - setup.rows(&table).await) as u64 - done.rows_forgotten;
            let left = retention.explain(&id, now, grace).await.unwrap().history;
            let text = format!("{:?} {:?}", format::summary(&said), format::expired_bytes(&said));
            let context = format!("seed {seed}, step {step}: {text} {done:?}");

            if status.forget_open {
                // No forecast counts a forget's rows, and some of them may also be due.
                assert!(text.contains("any rows of an open forget"), "{context}");
                assert!((lost..=lost + done.rows_forgotten).contains(&asked.rows_deleted()), "{context}");
                continue;
            }
            assert_eq!(
                [said.table.next_sweep.rows_expired, status.next_sweep.rows_expired, asked.rows_deleted()],
                [lost; 3],
                "{context}"
            );
            assert_eq!([said.table.braked, status.braked, asked.datasets[0].braked], [done.braked; 3], "{context}");
            assert_eq!(text.contains("the next sweep deletes"), lost > 0, "{context}");
            assert_eq!(done.rows_forgotten, 0, "{context}");
            // A scrub makes hot copies that then move again, and a notice says that the figures leave it out.
            assert!(
                status.erasure_due || (status.next_sweep.fragments_moved > 0) == (done.work.fragments_moved > 0),
                "{context}"
            );
            assert!(!text.contains("nothing to do") || done.work.is_idle() && done.error.is_none(), "{context}");
            assert!(!text.contains("is due to move on") || status.first_move_at >= Some(now), "{context}");
            for version in &said.history {
                let is_left = left.iter().any(|kept| kept.version == version.version);
                // The plan expects a scrub to replace the current version. One that finds no trace commits nothing.
                let may_stay = status.erasure_due && version.superseded_at.is_none();
                assert!(version.kept.is_some() == is_left || may_stay && is_left, "{version:?}; {context}");
            }
            let states = [
                status.held,
                done.braked,
                status.erasure_due,
                lost > 0,
                done.work.fragments_moved > 0,
                done.work.versions_removed > 0,
            ];
            seen.extend((0..states.len()).filter(|at| states[*at]));
        }
    }
    assert_eq!(Vec::from_iter(seen), [0, 1, 2, 3, 4, 5], "the seeds must reach every state");
}
