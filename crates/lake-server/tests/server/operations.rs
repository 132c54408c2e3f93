//! The API's conditions, and its routes for an operator's daily work.

use serde_json::json;

use crate::setup::World;

const PROD: &str = "/api/v1/environments/prod";

#[tokio::test(flavor = "multi_thread")]
async fn if_match_refuses_a_change_to_settings_that_have_changed() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let bearer = format!("Bearer {}", world.tokens["admin"]);
    for (path, change) in [
        ("retention", r#" {"keep_days": DAYS}"#),
        ("datasets/t/rules", r#"/r?confirm=true {"where": "id = 1", "keep_days": DAYS}"#),
    ] {
        let old = client.call("viewer", &format!("GET {PROD}/{path}")).await;
        let put = async |days: &str, tag: &str| {
            let line = format!("PUT {PROD}/{path}{}", change.replace("DAYS", days));
            client.send(&line, &[("authorization", &bearer), ("if-match", tag)]).await
        };
        let new = put("200", old.header("etag")).await;
        let before = world.changes().await;
        assert_eq!((new.status, put("300", old.header("etag")).await.status), (200, 412));
        assert_eq!(world.changes().await, before);
        assert_eq!(client.call("viewer", &format!("GET {PROD}/{path}")).await.header("etag"), new.header("etag"));
        assert_eq!((put("300", new.header("etag")).await.status, put("400", "*").await.status), (200, 200));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_key_is_refused_and_a_routes_own_answer_is_not() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    for path in ["retention", "datasets/t/retention"] {
        let put = async |body: &str| client.call("admin", &format!("PUT {PROD}/{path}?confirm=true {body}")).await;
        let refused = put(r#"{"hot_days": 7, "cold_days": 99, "erase_after_day": 9}"#).await;
        assert!(refused.status == 400 && refused.text.contains("`erase_after_day`"), "{refused:?}");
        let inherited = client.call("viewer", &format!("GET {PROD}/{path}")).await;
        let set = put(r#"{"keep_days": 99, "erase_after_days": 9, "max_bytes": 1000000}"#).await;
        let cleared = client.call("admin", &format!("DELETE {PROD}/{path}?confirm=true")).await;
        for answer in [inherited, cleared, set] {
            assert_eq!(put(&answer.text).await.json()["cold_days"], answer.json()["cold_days"], "{}", answer.text);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_agrees_only_to_what_its_problem_showed() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let put =
        async |query: &str| client.call("admin", &format!(r#"PUT {PROD}/retention{query} {{"keep_days": 40}}"#)).await;
    client.call("admin", r#"POST /api/v1/holds {"scope": "prod/t", "reason": "a case"}"#).await;
    let asked = put("").await.json();
    let change = json!({ "target": "prod", "setting": "keep", "before": "90d (default)", "after": "40d" });
    assert_eq!(
        (&asked["question"]["changes"], &asked["question"]["datasets"][0]["held"]),
        (&json!([change]), &json!(true))
    );
    client.call("admin", "DELETE /api/v1/holds?scope=prod/t").await;
    let again = put(&format!("?answer={}", asked["answer"].as_str().unwrap())).await;
    assert_eq!(again.status, 409);
    assert_eq!(put(&format!("?answer={}", again.json()["answer"].as_str().unwrap())).await.status, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undo_and_a_forget_show_their_plan_before_they_change_anything() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    client.call("admin", &format!(r#"PUT {PROD}/retention?confirm=true {{"keep_days": 40}}"#)).await;
    assert_eq!(client.call("admin", &format!("DELETE {PROD}/datasets/t/brake?confirm=true")).await.status, 202);
    world.runs(1).await;
    let (undo, forget) =
        (format!("POST {PROD}/datasets/t/undo"), r#" {"scope": "prod", "column": "id", "values": [7, "8"]}"#);
    for (route, body, key, rows, after) in
        [(undo.as_str(), "", "rows", 20, 60), ("POST /api/v1/erasures", forget, "rows_deleted", 2, 58)]
    {
        let before = world.rows("prod/t").await;
        let asked = client.call("admin", &format!("{route}{body}")).await.json();
        assert_eq!(
            (&asked["status"], &asked["plan"][key], world.rows("prod/t").await),
            (&json!(409), &json!(rows), before)
        );
        client.call("admin", &format!("{route}?answer={}{body}", asked["answer"].as_str().unwrap())).await;
        assert_eq!(world.rows("prod/t").await, after);
    }
    let refused =
        client.call("admin", r#"POST /api/v1/erasures {"scope": "prod", "column": "id", "values": "secret"}"#).await;
    assert!(refused.status == 400 && !refused.text.contains("secret"));
    let csv = client.call("viewer", "GET /api/v1/audit?actor=admin&kind=undo&format=csv").await.text;
    assert!(csv.lines().count() == 2 && csv.contains("dataset.undone"), "{csv}");
    assert_eq!(client.call("viewer", "GET /api/v1/audit?until=2001-01-01").await.json()["records"], json!([]));
}
