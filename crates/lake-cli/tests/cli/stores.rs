use crate::world::World;

#[test]
fn a_secret_or_an_unknown_option_is_refused_and_not_repeated() {
    let world = World::new();
    for (flags, cause) in [
        ("--option secret_access_key=hunter2", "--option-from-env secret_access_key=NAME"),
        ("--option AWS_SESSION_TOKEN=hunter2", "is a secret"),
        ("--option sse_customer_key_base64=hunter2", "is a secret"),
        ("--option proxy_url=ann:hunter2@127.0.0.1:1", "is a secret"),
        ("--option endpoint=http://ann:hunter2@127.0.0.1:1", "with no credentials"),
        ("--option endpont=hunter2", "not one of Lance's storage options"),
        ("--option role_arn=hunter2", "has no effect"),
        ("--option hunter2", "a key, `=` and a value"),
        ("--option-from-env secret_access_key=hunter2/+", "the name of a variable"),
        ("--option-from-env endpoint=WHERE", "cannot come from a variable"),
        ("--option-from-env access_key_id=KEY", "must both come from variables"),
    ] {
        let refused = world.run(&format!("store add eu s3://lake-eu {flags}"));
        assert_eq!(refused.code, 2, "{refused:?}");
        assert!(refused.stderr.contains(cause) && !refused.stderr.contains("hunter2"), "{refused:?}");
    }
    assert_eq!(world.json("store list")["stores"], serde_json::json!([]));
}

#[test]
fn a_store_whose_variable_is_not_set_is_planned_but_not_applied() {
    let world = World::new();
    let file = "[stores.eu]\nprefix = 's3://lake-eu/db/'\noptions = { endpoint = 'http://127.0.0.1:1' }\n\
                options_from_env = { access_key_id = 'LAKE_TEST_KEY', secret_access_key = 'LAKE_TEST_SECRET' }\n[env.prod]\n";
    std::fs::write(world.directory.join("lake.toml"), file).unwrap();
    assert_eq!(world.json("plan")["changes"][0]["after"], "s3://lake-eu/db");

    let refused = world.run("apply --yes");
    assert_eq!(refused.code, 2, "{refused:?}");
    assert!(refused.stderr.contains("the variable LAKE_TEST_KEY, which is not set"), "{refused:?}");
    assert_eq!(world.json("env list")["environments"], serde_json::json!([]));
}

#[test]
fn a_namespace_takes_its_token_only_from_a_variable() {
    let world = World::new();
    for (rest, cause) in [
        ("http://127.0.0.1:1 --option token=hunter2", "each from a variable"),
        ("http://127.0.0.1:1 --option header.x-api-key=hunter2", "each from a variable"),
        ("http://127.0.0.1:1 --option-from-env token=hunter2/+", "the name of a variable"),
        ("http://127.0.0.1:1 --option-from-env token=LAKE_TEST_TOKEN", "LAKE_TEST_TOKEN, which is not set"),
        ("http://ann:hunter2@127.0.0.1:1", "LAKE_NAMESPACE_TOKEN"),
        ("http://127.0.0.1:1?token=hunter2", "LAKE_NAMESPACE_TOKEN"),
    ] {
        let refused = world.run(&format!("store add catalog {rest}"));
        assert_eq!(refused.code, 2, "{refused:?}");
        assert!(refused.stderr.contains(cause) && !refused.stderr.contains("hunter2"), "{refused:?}");
    }
}
