//! The chart's values for the budget pool.

use std::fs;

use anyhow::Result;
use bulkhead_lab::{Authority, Launch, ec2::Ec2};
use serde_json::json;

use super::{find, helm, items, render, texts};

#[tokio::test]
async fn the_provider_accepts_the_flags_and_finds_the_secrets_files() -> Result<()> {
    let pool = json!({
        "store": "rediss://bulkhead@store.example:6380/1",
        "share": "60%",
        "name": "fleet",
        "clusters": 10,
        "passwordSecret": { "name": "login", "key": "token" },
        "caSecret": { "name": "trust" },
    });
    let provider = json!({ "readShare": "1/25", "writeShare": 0.04, "pool": pool });
    let objects = render(&[], json!({ "provider": provider })).await?;
    let pod = &find(&objects, "Deployment", "bulkhead-provider")["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let volume = items(&pod["volumes"]).find(|it| it["name"] == "pool");
    let source = |name, key, path| json!({ "secret": { "name": name, "items": [{ "key": key, "path": path }] } });
    assert_eq!(
        volume.unwrap()["projected"]["sources"],
        json!([
            source("trust", "ca.crt", "ca.crt"),
            source("login", "token", "password")
        ])
    );

    let mount = items(&container["volumeMounts"]).find(|it| it["name"] == "pool");
    let folder = mount.unwrap()["mountPath"].as_str().unwrap();
    let flags = texts(&container["args"]).filter(|it| it.contains("-store") || it.contains("pool"));
    let launch = Launch::provider(&Ec2::start()?)
        .args(flags.map(|flag| flag.replace(folder, "{dir}")))
        .file("password", "word")
        .file("ca.crt", fs::read(Authority::new("store")?.cert())?);
    let config = launch.arg("--check-config").run().await?.success()?;
    for expected in [
        "budget store: rediss://store.example:6380/1, with the password (hidden)",
        "trusting",
        "pool name: fleet,",
        "in the pool, of CreateRoute: 3.00 a second, 30.0 at once",
    ] {
        assert!(config.contains(expected), "{config}");
    }
    Ok(())
}

#[tokio::test]
async fn helm_refuses_shares_beyond_the_account_and_what_the_provider_would() -> Result<()> {
    let store = "redis://store:6379";
    for (provider, cause) in [
        (json!({ "pool": { "store": store } }), ""),
        (json!({ "pool": null }), ""),
        (
            json!({ "pool": { "store": store, "share": 0.6 } }),
            "110.0%",
        ),
        (
            json!({ "pool": { "store": store, "clusters": 3 } }),
            "125.0%",
        ),
        (
            json!({ "pool": { "store": store }, "budget": "CreateRoute = 3/4" }),
            "125.0%",
        ),
        (
            json!({ "pool": { "store": store, "share": 1 }, "budget": "Pool-Share: '50%' # less\r\n" }),
            "",
        ),
        (
            json!({ "pool": { "store": store, "share": 0 } }),
            "not a share",
        ),
        (json!({ "pool": { "store": store, "name": "a b" } }), "name"),
        (
            json!({ "pool": { "store": "redis://:hunter2@store" } }),
            "passwordSecret",
        ),
        (
            json!({ "pool": { "store": "redis://user@store" } }),
            "passwordSecret",
        ),
        (
            json!({ "pool": { "store": "redis://store:65536" } }),
            "port",
        ),
        (
            json!({ "pool": { "store": store, "caSecret": { "name": "ca" } } }),
            "rediss://",
        ),
        (
            json!({ "pool": { "share": 0.5 } }),
            "need provider.pool.store",
        ),
    ] {
        let output = helm(&["template"], &json!({ "provider": provider })).await?;
        assert_eq!(
            output.code == Some(0),
            cause.is_empty(),
            "{provider}: {}",
            output.stderr
        );
        let said = output.stderr;
        assert!(
            said.contains(cause) && !said.contains("hunter2"),
            "{provider}: {said}"
        );
    }
    Ok(())
}
