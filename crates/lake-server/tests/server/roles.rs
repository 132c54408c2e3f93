//! Each route with each role.

use std::collections::BTreeSet;

use lake_engine::wall_clock;
use lake_retention::SweepOptions;

use crate::setup::{Client, World};

const ROLES: [&str; 4] = ["viewer", "own-viewer", "own-admin", "admin"];

/// Who may call a route.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Viewer,
    Admin,
    AdminOfAll,
}
use Needs::{Admin, AdminOfAll, Viewer};

/// Each route, with the status that a permitted caller gets. The cold tier is a relative path, which is refused.
const API: &[(&str, Needs, u16)] = &[
    ("GET /metrics", Viewer, 200),
    ("GET /api/v1/environments", Viewer, 200),
    (r#"POST /api/v1/environments {"name": "new"}"#, AdminOfAll, 201),
    ("GET /api/v1/environments/{env}", Viewer, 200),
    ("GET /api/v1/environments/{env}/ages", Viewer, 200),
    ("GET /api/v1/environments/{env}/retention", Viewer, 200),
    (r#"PUT /api/v1/environments/{env}/retention {"hot_days": 7, "cold_days": 99}"#, Admin, 200),
    ("DELETE /api/v1/environments/{env}/retention?confirm=true", Admin, 200),
    ("GET /api/v1/environments/{env}/retention/preview?hot_days=1&cold_days=2", Viewer, 200),
    ("GET /api/v1/environments/{env}/cold-tier", Viewer, 200),
    (r#"PUT /api/v1/environments/{env}/cold-tier {"uri": "cold"}"#, AdminOfAll, 400),
    ("DELETE /api/v1/environments/{env}/cold-tier", AdminOfAll, 200),
    ("GET /api/v1/environments/{env}/datasets", Viewer, 200),
    ("GET /api/v1/environments/{env}/datasets/{name}", Viewer, 200),
    ("GET /api/v1/environments/{env}/datasets/{name}/explain", Viewer, 200),
    ("GET /api/v1/environments/{env}/datasets/{name}/retention", Viewer, 200),
    (r#"PUT /api/v1/environments/{env}/datasets/{name}/retention {"hot_days": 7, "cold_days": 99}"#, Admin, 200),
    ("DELETE /api/v1/environments/{env}/datasets/{name}/retention?confirm=true", Admin, 200),
    ("GET /api/v1/environments/{env}/datasets/{name}/sizes", Viewer, 200),
    ("POST /api/v1/environments/{env}/datasets/{name}/undo?confirm=true", Admin, 409),
    ("DELETE /api/v1/environments/{env}/datasets/{name}/brake", Admin, 409),
    (r#"POST /api/v1/holds {"scope": "{env}/t", "reason": "a case"}"#, Admin, 200),
    ("DELETE /api/v1/holds?scope={env}/t", Admin, 200),
    (r#"POST /api/v1/erasures {"scope": "{env}", "column": "id", "values": [1]}"#, Admin, 409),
    ("GET /api/v1/runs?dataset={env}/t&format=csv", Viewer, 200),
    ("GET /api/v1/audit?dataset={env}/t", Viewer, 200),
    ("GET /api/v1/audit?format=csv", Viewer, 200),
    ("GET /api/v1/environments/{env}/rules", Viewer, 200),
    (r#"PUT /api/v1/environments/{env}/rules/{rule} {"where": "id = 1", "keep_days": 999}"#, Admin, 200),
    ("DELETE /api/v1/environments/{env}/rules/{rule}?confirm=true", Admin, 200),
    ("GET /api/v1/environments/{env}/datasets/{name}/rules", Viewer, 200),
    (
        r#"PUT /api/v1/environments/{env}/datasets/{name}/rules/{rule} {"where": "id = 1", "keep_days": 999}"#,
        Admin,
        200,
    ),
    ("DELETE /api/v1/environments/{env}/datasets/{name}/rules/{rule}?confirm=true", Admin, 200),
    ("GET /api/v1/runs", Viewer, 200),
    ("GET /api/v1/runs?environment={env}", Viewer, 200),
    ("GET /api/v1/runs/{id}", Viewer, 200),
    ("POST /api/v1/runs", Admin, 202),
    (r#"POST /api/v1/runs {"environment": "{env}"}"#, Admin, 202),
    (r#"POST /api/v1/runs {"dataset": "{env}/t"}"#, Admin, 202),
    ("GET /api/v1/holds", Viewer, 200),
    ("GET /api/v1/holds?environment={env}", Viewer, 200),
    ("GET /api/v1/erasures", Viewer, 200),
    ("GET /api/v1/erasures?environment={env}&kind=purge", Viewer, 200),
    ("GET /api/v1/erasures/{id}", Viewer, 200),
    ("GET /api/v1/audit", Viewer, 200),
    ("GET /api/v1/audit?environment={env}", Viewer, 200),
];

const PAGES: &[(&str, Needs, u16)] = &[
    ("GET /", Viewer, 200),
    ("GET /runs", Viewer, 200),
    ("POST /runs x=", Admin, 200),
    ("POST /runs agreed=true", Admin, 303),
    ("GET /audit", Viewer, 200),
    ("GET /environments/{env}", Viewer, 200),
    ("POST /environments/{env} action=save&hot_days=7&cold_days=90", Admin, 303),
    ("POST /environments/{env} action=reset", Admin, 303),
    ("POST /environments/{env} action=set-tier&uri=cold", AdminOfAll, 400),
    ("POST /environments/{env} action=clear-tier", AdminOfAll, 303),
    ("GET /environments/{env}/datasets", Viewer, 200),
    ("GET /environments/{env}/datasets/{name}", Viewer, 200),
    ("GET /environments/{env}/runs", Viewer, 200),
    ("POST /environments/{env}/runs x=", Admin, 200),
    ("POST /environments/{env}/runs agreed=true", Admin, 303),
    ("GET /environments/{env}/audit", Viewer, 200),
    ("GET /audit?format=csv", Viewer, 200),
    ("GET /runs?format=csv", Viewer, 200),
    ("GET /runs?kind=purge", Viewer, 200),
    ("GET /runs/{id}", Viewer, 200),
    ("GET /erasures", Viewer, 200),
    ("GET /erasures/{id}", Viewer, 200),
    ("POST /erasures scope=prod&column=id&values=1", Admin, 200),
    ("GET /environments/{env}/due?hot_days=1&cold_days=2", Viewer, 200),
    ("GET /environments/{env}/runs/{id}", Viewer, 200),
    ("GET /environments/{env}/erasures", Viewer, 200),
    ("POST /environments/{env}/erasures scope={env}&column=id&values=1", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=save&hot_days=7&cold_days=9", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=add-rule&rule=p&rule_where=id%3D1&rule_days=1", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=add-hold&reason=x&hold_where=id%3D1", Admin, 303),
    ("POST /environments/{env}/datasets/{name} action=release-hold", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=sweep", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=release-brake", Admin, 200),
    ("POST /environments/{env}/datasets/{name} action=undo", Admin, 409),
];

fn filled(route: &str, environment: &str) -> String {
    route.replace("{env}", environment).replace("{name}", "t").replace("{id}", "1").replace("{rule}", "r")
}

/// A world whose first run has deleted rows in `hidden`. Erasure 1 is of `prod`, and erasure 2 of `hidden`.
async fn swept() -> World {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    client
        .call("admin", r#"PUT /api/v1/environments/hidden/retention?confirm=true {"hot_days":1,"cold_days":9}"#)
        .await;
    let report = world.retention.sweep(SweepOptions::new(wall_clock()), |_, _| ()).await.unwrap();
    assert_eq!(report.datasets[0].work.rows_expired, 51);
    for dataset in ["prod/t", "hidden/t"] {
        let purge = world.retention.plan_purge(&dataset.parse().unwrap(), wall_clock(), None).await.unwrap();
        world.retention.purge(purge).await.unwrap();
    }
    world.retention.add_hold(&"hidden/t".parse().unwrap(), "a case").await.unwrap();
    world
}

async fn try_all(world: &World, client: &Client, demo: bool) {
    for role in ROLES {
        let (session, is_limited) = (client.sign_in(role).await, role.starts_with("own"));
        for &(route, needs, status) in API.iter().chain(PAGES) {
            // A limited token must not learn which environments exist.
            let others = if is_limited && route.contains("{env}") { &["hidden", "none"][..] } else { &[] };
            for environment in ["prod"].iter().chain(others) {
                let may = match needs {
                    Viewer => true,
                    Admin => role.ends_with("admin") && !demo,
                    AdminOfAll => role == "admin" && !demo,
                } && *environment == "prod";
                let (line, before) = (filled(route, environment), (world.changes().await, world.runs(1).await.len()));
                let answer = loop {
                    let answer = match API.iter().any(|api| api.0 == route) {
                        true => client.call(role, &line).await,
                        false => client.browse(&session, &line).await,
                    };
                    // The run before is on record as finished a moment before the server is free again.
                    if !answer.text.contains("already sweeping") {
                        break answer;
                    }
                };
                assert_eq!(answer.status, if may { status } else { 403 }, "{role}: {line}: {}", answer.text);
                assert!(may || before == (world.changes().await, world.runs(1).await.len()), "{role}: {line}");
                assert!(!is_limited || !answer.text.contains("hidden/") && !answer.text.contains(">hidden"), "{line}");
                assert!(!is_limited || !answer.text.replace("type=\"hidden\"", "").contains("\"hidden\""), "{line}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_route_answers_each_role_as_it_should() {
    let world = swept().await;
    try_all(&world, &world.serve(|_| ()).await, false).await;
    let runs = world.runs(1).await;
    let limited: Vec<_> = runs.iter().filter(|run| run.actor == "own-admin").collect();
    assert_eq!(limited.len(), 5);
    assert!(limited.iter().all(|run| run.scope.as_ref().unwrap().starts_with("prod")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_demo_refuses_every_change() {
    let world = swept().await;
    try_all(&world, &world.serve(|options| options.demo = true).await, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_valid_token_only_the_open_routes_answer() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let (revoked, valid) = (client.sign_in("admin").await, client.sign_in("viewer").await);
    world.retention.revoke_token("admin").await.unwrap();
    for (route, ..) in API {
        let line = filled(route, "prod");
        let with_cookie = client.send(&line, &[("cookie", &valid.cookie)]).await;
        for answer in [
            client.send(&line, &[]).await,
            client.call("lake_0", &line).await,
            client.call("admin", &line).await,
            with_cookie,
        ] {
            assert_eq!((answer.status, answer.header("www-authenticate")), (401, "Bearer"), "{line}");
        }
    }
    for (route, ..) in PAGES {
        let line = filled(route, "prod");
        for answer in [client.send(&line, &[]).await, client.browse(&revoked, &line).await] {
            assert!(answer.status == 303 && answer.header("location").starts_with("/sign-in"), "{line}");
        }
    }
    for open in ["/healthz", "/sign-in", "/assets/lake.js", "/api/v1/openapi.json"] {
        assert_eq!(client.send(&format!("GET {open}"), &[]).await.status, 200);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_has_just_the_routes_that_are_tested_and_all_their_schemas() {
    let answer = World::new().await.serve(|_| ()).await.send("GET /api/v1/openapi.json", &[]).await;
    let document = answer.json();
    let paths = document["paths"].as_object().unwrap().iter();
    let documented: BTreeSet<_> = paths
        .flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect();
    let tested = API.iter().map(|(route, ..)| route.split([' ', '?']).take(2).collect::<Vec<_>>().join(" "));
    assert_eq!(documented, tested.filter(|route| route.contains("/api/")).collect());
    for name in answer.text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
}
