use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::setup::World;

const RETENTION: &str = "/api/v1/environments/prod/retention";

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_deletes_is_counted_refused_and_then_audited_under_its_token() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let window = r#"{"hot_days": 7, "cold_days": 40}"#;
    let preview = client.call("viewer", &format!("GET {RETENTION}/preview?hot_days=7&cold_days=40")).await.json();
    assert_eq!((&preview["rows_due"], &preview["bytes_due"]), (&json!(20), &json!(2000)));

    let refused = client.call("admin", &format!("PUT {RETENTION} {window}")).await;
    assert_eq!((refused.status, &refused.json()["question"]["datasets"]), (409, &preview["datasets"]));
    assert_eq!(client.call("viewer", &format!("GET {RETENTION}")).await.json()["is_default"], true);

    let set = client.call("own-admin", &format!("PUT {RETENTION}?confirm=true {window}")).await.json();
    assert_eq!((&set["policy"], &set["attached"]), (&json!("__env:prod"), &json!(1)));
    let record = &client.call("viewer", "GET /api/v1/audit").await.json()["records"][0];
    assert_eq!((&record["actor"], &record["action"]), (&json!("own-admin"), &json!("environment.lake_retention_set")));

    let erasure = format!(r#"PUT {RETENTION} {{"keep_days": 40, "erase_after_days": 9}}"#);
    assert_eq!(client.call("admin", &erasure).await.status, 409);
    for (key, days) in
        [(r#", "erase_after_days": 9"#, json!(9)), ("", json!(9)), (r#", "erase_after_days": null"#, json!(null))]
    {
        let set = client
            .call("admin", &format!(r#"PUT {RETENTION}?confirm=true {{"hot_days": 7, "cold_days": 40{key}}}"#))
            .await;
        assert_eq!(set.json()["erase_after_days"], days);
    }

    let started = client.call("admin", "POST /api/v1/runs").await;
    world.runs(1).await;
    let run = client.call("viewer", &format!("GET {}", started.header("location"))).await.json();
    assert_eq!((&run["status"], &run["swept"], world.rows("prod/t").await), (&json!("succeeded"), &json!(2), 40));
    let metrics = client.call("viewer", "GET /metrics").await.text;
    assert!(metrics.contains("lake_rows_expired_total{environment=\"prod\"} 20\n"), "{metrics}");
    let ages = client.call("viewer", "GET /api/v1/environments/prod/ages").await.json();
    assert_eq!(ages["bytes_by_age"].as_array().unwrap().iter().map(|bytes| bytes.as_u64().unwrap()).sum::<u64>(), 4000);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_get_a_problem_document_and_change_nothing() {
    let world = World::new().await;
    world.retention.create_environment(&"system".parse().unwrap(), true).await.unwrap();
    let (client, before) = (world.serve(|_| ()).await, world.changes().await);
    let window = r#"{"hot_days": 7, "cold_days": 99}"#;
    for (line, status, detail) in [
        (format!(r#"PUT {RETENTION} {{"hot_days": 9, "cold_days": 8}}"#), 400, "must be at least hot_days"),
        (format!(r#"PUT {RETENTION} {{"hot_days": 0, "cold_days": 8}}"#), 400, "from 1 to 3650"),
        (format!(r#"PUT {RETENTION} {{"hot_days": 1.5, "cold_days": 99}}"#), 400, "1.5"),
        (format!(r#"PUT {RETENTION} {{"hot_days": 1}}"#), 400, "cold_days"),
        (format!("PUT {RETENTION} [7, 99]"), 400, "not a JSON object"),
        (format!("PUT {RETENTION} {{\"a\":{}", "[".repeat(9000)), 400, "not a JSON object"),
        (format!("PUT {RETENTION} {}", " ".repeat(17_000)), 413, "at most 16384 bytes"),
        (format!("PUT {RETENTION}?confirm=maybe {window}"), 400, "confirm"),
        (format!("PUT {RETENTION}?dry_run=true {window}"), 400, "dry_run"),
        (format!("PATCH {RETENTION} {window}"), 405, "method"),
        (format!("PUT /api/v1/environments/system/retention {window}"), 403, "system environment"),
        ("DELETE /api/v1/environments/system/retention".to_owned(), 403, "system environment"),
        (format!("PUT /api/v1/environments/none/retention {window}"), 404, "no environment `none`"),
        ("GET /api/v1/environments/a%00b".to_owned(), 400, "control character"),
        ("GET /api/v1/environments/%FF".to_owned(), 400, "UTF-8"),
        ("GET /api/v1/environments/prod/datasets/none".to_owned(), 404, "no dataset"),
        ("POST /api/v1/environments/prod/datasets {}".to_owned(), 405, "method"),
        (r#"POST /api/v1/runs {"dry_run": true}"#.to_owned(), 400, "dry_run"),
        ("POST /api/v1/runs?environment=prod".to_owned(), 400, "no query"),
        (r#"POST /api/v1/runs {"dataset": "prod/none"}"#.to_owned(), 404, "no dataset"),
        ("GET /api/v1/runs?environment=none".to_owned(), 404, "no environment"),
        (r#"PUT /api/v1/environments/prod/cold-tier {"uri": "bucket/path"}"#.to_owned(), 400, "full path"),
        (format!(r#"PUT {RETENTION} {{"hot_days": 1, "cold_days": 99, "erase_after_days": -1}}"#), 400, "from 0"),
        ("GET /api/v1/runs/7".to_owned(), 404, "no run 7"),
        ("GET /api/v1/audit?limit=0".to_owned(), 400, "from 1 to 1000"),
        ("GET /api/v1/audit?after=x".to_owned(), 400, "`next`"),
        ("GET /api/v2/audit".to_owned(), 404, "nothing"),
    ] {
        let answer = client.call("admin", &line).await;
        assert_eq!((answer.status, answer.header("content-type")), (status, "application/problem+json"), "{line}");
        assert!(
            answer.json()["status"] == status && answer.json()["detail"].as_str().unwrap().contains(detail),
            "{answer:?}"
        );
    }
    assert_eq!((world.changes().await, world.runs(0).await.len()), (before, 0));

    // The answer comes although no byte of the body has been sent.
    let mut socket = TcpStream::connect(client.url.trim_start_matches("http://")).unwrap();
    write!(socket, "PUT {RETENTION} HTTP/1.1\r\nHost: lake\r\nContent-Length: 1000000000\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_of_a_list_add_up_to_the_whole() {
    let world = World::new().await;
    for name in ["prod/a", "prod/b/c", "prod/d", "x/t", "y/t"] {
        world.dataset(name).await;
        world.retention.sweep(lake_retention::SweepOptions::new(lake_engine::wall_clock()), |_, _| ()).await.unwrap();
    }
    let client = world.serve(|_| ()).await;
    for (path, key) in [
        ("environments", "environments"),
        ("environments/prod/datasets", "datasets"),
        ("runs", "runs"),
        ("audit", "records"),
    ] {
        let whole = client.call("viewer", &format!("GET /api/v1/{path}")).await.json();
        let (mut items, mut after) = (Vec::<Value>::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = client.call("viewer", &format!("GET /api/v1/{path}?limit=2{cursor}")).await.json();
            assert!((1..=2).contains(&page[key].as_array().unwrap().len()));
            items.extend(page[key].as_array().unwrap().clone());
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        assert!(items.len() > 2 && whole["next"].is_null());
        assert_eq!(json!(items), whole[key]);
    }
    assert_eq!(
        client.call("viewer", "GET /api/v1/environments/prod/datasets/b%2Fc").await.json()["dataset"],
        "prod/b/c"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn every_answer_that_has_warnings_has_notices() {
    let world = World::new().await;
    world.retention.add_hold(&"prod/t".parse().unwrap(), "a case").await.unwrap();
    let client = world.serve(|_| ()).await;
    let explanation = client.call("viewer", "GET /api/v1/environments/prod/datasets/t/explain").await.json();
    assert_eq!(explanation["notices"], json!([{"kind": "held", "message": explanation["warnings"][0]}]));

    let document = client.send("GET /api/v1/openapi.json", &[]).await.text;
    let [warnings, blockers, notices] =
        ["warnings", "blockers", "notices"].map(|key| document.matches(&format!("\"{key}\":{{")).count());
    assert!(warnings > 0, "no schema has warnings");
    assert_eq!(warnings + blockers, notices, "each schema that has warnings or blockers must have notices");
}
