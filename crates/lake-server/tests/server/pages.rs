use crate::setup::{FORM, World};

#[tokio::test(flavor = "multi_thread")]
async fn a_form_needs_its_own_sessions_proof_and_its_own_site() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let (session, other, before) =
        (client.sign_in("admin").await, client.sign_in("admin").await, world.changes().await);
    let save = "POST /environments/prod action=save&hot_days=7&cold_days=99";
    let own = ("origin", client.url.as_str());
    for (csrf, header) in [
        ("", own),
        (&other.csrf, own),
        (&session.csrf, ("origin", "http://127.0.0.1:1")),
        (&session.csrf, ("origin", "null")),
        (&session.csrf, ("sec-fetch-site", "same-site")),
    ] {
        let answer = client.send(&format!("{save}&csrf={csrf}"), &[FORM, ("cookie", &session.cookie), header]).await;
        assert_eq!((answer.status, world.changes().await), (403, before), "{header:?}");
    }
    assert_eq!(client.browse(&session, save).await.status, 303);

    assert_eq!(client.browse(&session, "POST /sign-out x=").await.status, 303);
    assert_eq!(
        (client.browse(&session, "GET /").await.status, client.browse(&other, "GET /").await.status),
        (303, 200)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn signing_in_sets_a_guarded_cookie_and_leads_nowhere_but_here() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let sign_in = format!("POST /sign-in token={}", world.tokens["admin"]);
    for (next, location) in
        [("/environments/prod", "/environments/prod"), ("//127.0.0.1:1", "/"), ("/runs%0D%0Ax", "/")]
    {
        let answer = client.send(&format!("{sign_in}&next={next}"), &[FORM]).await;
        let cookie = answer.header("set-cookie");
        assert!(
            cookie.contains("HttpOnly")
                && cookie.contains("SameSite=Strict")
                && !cookie.contains(&world.tokens["admin"][5..])
        );
        assert_eq!(answer.header("location"), location);
        assert!(answer.header("content-security-policy").starts_with("default-src 'none'"));
    }
    let behind_tls = [FORM, ("sec-fetch-site", "same-origin"), ("origin", "https://localhost")];
    assert!(client.send(&sign_in, &behind_tls).await.header("set-cookie").contains("Secure"));
    for refused in [
        client.send(&sign_in, &[FORM, ("sec-fetch-site", "cross-site")]).await,
        client.send("POST /sign-in token=x", &[FORM]).await,
    ] {
        assert!(refused.status == 403 && !refused.headers.contains_key("set-cookie"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_yes_counts_only_for_the_question_that_was_shown() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let (session, save) =
        (client.sign_in("admin").await, "POST /environments/prod action=save&hot_days=7&cold_days=40");
    let first = client.browse(&session, save).await;
    assert!(first.text.contains("<strong>20 rows</strong>, about <strong>2.0 kB</strong>"), "{}", first.text);

    world.dataset("prod/newcomer").await;
    let second = client.browse(&session, &format!("{save}&agreed={}", first.field("agreed"))).await;
    assert!(second.text.contains("<strong>40 rows</strong>"), "{}", second.text);
    let done = client.browse(&session, &format!("{save}&agreed={}", second.field("agreed"))).await;
    let show = async || client.browse(&session, &format!("GET {}", done.header("location"))).await.text;
    assert!(show().await.contains("The policy applies to 2 datasets."));
    assert!(!show().await.contains("Saved"), "it shows once");
    assert_eq!(client.browse(&session, &save.replace("40", "45")).await.status, 303);
    client.call("admin", r#"PUT /api/v1/environments/prod/retention {"keep_days": 50}"#).await;
    assert!(!show().await.contains("Saved"), "it does not show beside other values");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_yes_that_is_sent_twice_leads_to_one_run() {
    let world = World::new().await;
    let client = world.serve(|_| ()).await;
    let session = client.sign_in("admin").await;
    let confirm = format!("POST /runs agreed={}", client.browse(&session, "POST /runs x=").await.field("agreed"));
    let (first, second) = tokio::join!(client.browse(&session, &confirm), client.browse(&session, &confirm));
    assert_eq!([first.header("location"), second.header("location")], ["/runs/1"; 2]);
    assert_eq!(world.runs(1).await.len(), 1);
}
