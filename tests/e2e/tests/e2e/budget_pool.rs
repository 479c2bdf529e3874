//! Providers that borrow from a pool in a real Valkey. The store's crate tests the pool's rules.

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{
    Authority, Launch, Valkey,
    ec2::{ACCOUNT, Ec2, REGION},
    eventually,
    oci::{self, Oci},
};
use bulkhead_proto::v1::PoolStatus;
use serde_json::Value;

use crate::{
    ask::{Asker, by_id, refusal, route},
    bulkheadctl::{ctl, json},
};

const PASSWORD: &str = "hunter2";
const OUTAGE: &str = "the budget pool cannot be used";

async fn pool_when(provider: &Asker, holds: impl Fn(&PoolStatus) -> bool) -> Result<PoolStatus> {
    eventually("the pool's status", async || {
        let pool = provider.client.get_status().await?.pools.pop();
        let pool = pool.context("there is no pool")?;
        ensure!(holds(&pool), "{pool:?}");
        Ok(pool)
    })
    .await
}

async fn doctor_on_pool(provider: &Asker) -> Result<Value> {
    let (_, report) = json(ctl(
        &provider.service,
        "doctor --skip routes,tagging,node-termination",
    ))
    .await?;
    let mut checks = report["checks"].as_array().into_iter().flatten();
    let check = checks.find(|check| check["check"] == "pool");
    check.cloned().context("no check of the pool")
}

#[tokio::test]
async fn routes_come_from_the_accounts_pool_over_tls_and_its_outage_is_told_once() -> Result<()> {
    let (ec2, authority) = (Ec2::start()?, Authority::new("store")?);
    let valkey = Valkey::start_with(Some(&authority)).await?;
    (valkey.run(&format!("CONFIG SET requirepass {PASSWORD}"))).await?;
    let (instance, table) = (ec2.launch(), ec2.add_route_table());
    // By itself it would make a route in 200 s.
    let launch = Launch::provider(&ec2)
        .args(["--write-share=0.001", "--pool-share=0.75", "--v=4"])
        .arg(format!("--budget-store={}", valkey.tls_url()))
        .arg(format!("--budget-store-ca={}", authority.cert().display()))
        .arg("--budget-store-password-file={dir}/password")
        .file("password", format!("\u{feff}{PASSWORD}\r\n"));
    let provider = Asker::start(launch.clone()).await?;
    assert_eq!(pool_when(&provider, |_| true).await?.name, "");
    assert_eq!(ec2.total_calls(), 0);

    let routes = (0..8).map(|n| route(&format!("10.244.{n}.0/24"), &instance.provider_id()));
    provider.sync_routes(routes.collect()).await?;
    assert_eq!((ec2.routes(&table).len(), ec2.throttled()), (1 + 8, 0));
    pool_when(&provider, |pool| pool.answering).await?;
    let (_, status) = json(ctl(&provider.service, "status")).await?;
    assert_eq!(status["pools"][0]["name"], format!("{ACCOUNT}/{REGION}"));
    let metrics = provider.service.metrics().await?;
    let of_routes = |name| metrics.sum(name, &[("action", "CreateRoute")]);
    assert!(
        of_routes("bulkhead_budget_pool_borrowed_total") > 6.0,
        "{}",
        metrics.text()
    );
    assert_eq!(of_routes("bulkhead_budget_pool_rate"), 3.75);
    assert_eq!(doctor_on_pool(&provider).await?["result"], "ok");

    valkey.freeze()?;
    (provider.service)
        .wait_for_metric("bulkhead_budget_pool_up", &[], 0.0)
        .await?;
    provider.found(by_id(&instance.id)).await?;
    let text = ctl(&provider.service, "status").run().await?.success()?;
    assert!(
        text.contains("BORROWED") && text.contains("only its own share"),
        "{text}"
    );
    assert_eq!(doctor_on_pool(&provider).await?["result"], "warning");
    // Another kind of failure, and then a store that has lost its password.
    valkey.restart().await?;
    pool_when(&provider, |pool| {
        pool.error.contains("without any password")
    })
    .await?;
    (valkey.run(&format!("CONFIG SET requirepass {PASSWORD}"))).await?;
    pool_when(&provider, |pool| pool.answering).await?;
    assert_eq!(provider.service.log_lines(OUTAGE).len(), 1);

    let config = launch.arg("--check-config").run().await?;
    for printed in [
        provider.service.log(),
        config.stderr.clone(),
        config.success()?,
        text,
    ] {
        assert!(!printed.contains(PASSWORD), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_store_with_a_strangers_certificate_is_not_used() -> Result<()> {
    let (ec2, trusted) = (Ec2::start()?, Authority::new("trusted")?);
    let stranger = Authority::new("stranger")?;
    let valkey = Valkey::start_with(Some(&stranger)).await?;
    let launch = Launch::provider(&ec2)
        .args(["--pool-name=fleet", "--pool-share=0.6"])
        .arg(format!("--budget-store={}", valkey.tls_url()))
        .arg(format!("--budget-store-ca={}", trusted.cert().display()));
    let provider = Asker::start(launch).await?;
    let pool = pool_when(&provider, |pool| pool.error.contains("certificate")).await?;
    assert_eq!(
        (pool.name, pool.answering),
        (format!("fleet/{REGION}"), false)
    );
    provider.found(by_id(ec2.launch().id)).await?;
    provider
        .service
        .wait_for_log("110.0% of its writes")
        .await?;
    Ok(())
}

#[tokio::test]
async fn on_oci_the_pool_is_the_tenancys() -> Result<()> {
    let (cloud, valkey) = (Oci::start()?, Valkey::start().await?);
    let with_key = Launch::oci_provider(&cloud).arg(format!("--budget-store={}", valkey.url()));
    let config = cloud.cloud_config() + "  useInstancePrincipals: true\n";
    let as_instance = with_key.clone().cloud_config(config);
    for launch in [with_key, as_instance] {
        let provider = Asker::start(launch).await?;
        provider.members().await?;
        let name = pool_when(&provider, |pool| pool.answering).await?.name;
        assert_eq!(name, format!("{}/{}", oci::TENANCY, oci::REGION));
    }
    Ok(())
}

#[tokio::test]
async fn a_mistake_in_the_pools_flags_stops_the_start() -> Result<()> {
    let ec2 = Ec2::start()?;
    let store = "--budget-store=redis://127.0.0.1:1";
    let cases: [(&[&str], &str); 6] = [
        (&["--pool-share=0.5"], "--budget-store"),
        (&["--pool-name=fleet"], "--budget-store"),
        (&[store, "--pool-share=2"], "not a share"),
        (&[store, "--pool-name=a b"], "letters, digits"),
        (
            &[store, "--budget-store-password-file={dir}/none"],
            "cannot read",
        ),
        (
            &["--budget-store=redis://:hunter2@127.0.0.1:1"],
            "put it in a file",
        ),
    ];
    for (flags, cause) in cases {
        let launch = Launch::provider(&ec2).arg("--check-config");
        let printed = refusal(launch.args(flags.iter().copied())).await?;
        assert!(
            printed.contains(cause) && !printed.contains(PASSWORD),
            "{printed}"
        );
    }
    Ok(())
}
