use chrono::TimeDelta;
use lake_catalog::RunStatus;
use lake_engine::wall_clock;
use lake_server::ServerOptions;

use crate::setup::World;

const SHORTEN: &str = r#"PUT /api/v1/environments/prod/retention?confirm=true {"hot_days": 1, "cold_days": 9}"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_missed_sweep_runs_at_start_up_and_the_next_at_its_time() {
    let world = World::new().await;
    let missed = (wall_clock() - TimeDelta::hours(5)).time();
    let demo = world.serve(|options| (options.demo, options.sweep_at) = (true, Some(missed))).await;
    assert!(demo.browse(&demo.sign_in("admin").await, "GET /").await.text.contains("runs no daily sweep"));

    let first = world.serve(|options| options.sweep_at = Some(missed)).await;
    let run = world.runs(1).await.remove(0);
    assert_eq!((run.id, run.status, run.actor.as_str(), run.swept), (1, RunStatus::Succeeded, "schedule", 2));
    first.call("admin", SHORTEN).await;
    first.shut_down().await;

    let soon = wall_clock() + TimeDelta::seconds(1);
    let daily = |options: &mut ServerOptions| options.sweep_at = Some(soon.time());
    let servers = [world.serve(daily).await, world.serve(daily).await, world.serve(daily).await];
    world.runs(2).await;
    for server in servers {
        server.shut_down().await;
    }
    let mut runs = world.runs(2).await;
    runs.pop();
    assert!(runs.iter().all(|run| run.pass == 2 && run.started_at >= soon), "{runs:?}");
    assert_eq!((runs.iter().map(|run| run.swept).sum::<u64>(), world.rows("prod/t").await), (2, 9));
}
