//! Each scope borrows from the pool of its own account and region.

use anyhow::{Result, ensure};
use bulkhead_lab::{
    Valkey,
    ec2::{ACCOUNT, REGION},
    eventually, until,
};

use super::{Accounts, WEST};
use crate::ask::{Asker, route};
use crate::bulkheadctl::ctl;

const SCOPES: [&str; 3] = ["default", "west", "partner"];
const PARTNER: &str = "222222222222";

async fn wait_for_pools(provider: &Asker, own_account: &str) -> Result<()> {
    let names = [
        (own_account, REGION),
        (own_account, WEST),
        (PARTNER, REGION),
    ];
    let names = names.map(|(account, region)| format!("{account}/{region}"));
    eventually("every scope's pool", async || {
        let pools = provider.client.get_status().await?.pools;
        let joined = pools.iter().filter(|it| it.answering && it.clusters == 1);
        let joined = joined.map(|it| (&*it.scope, &it.name));
        ensure!(joined.eq(SCOPES.into_iter().zip(&names)), "{pools:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_scope_has_its_own_pool_and_the_pools_name_is_the_first_accounts() -> Result<()> {
    let (accounts, valkey) = (Accounts::start()?, Valkey::start().await?);
    let [_, _, partners] = accounts.each().map(|account| account.launch());
    let table = accounts.partner.add_table();
    // By itself a scope would make a route in 200 s.
    let launch = (accounts.provider().arg("--write-share=0.001"))
        .arg(format!("--budget-store={}", valkey.url()));
    let unnamed = Asker::start(launch.clone()).await?;
    unnamed.members().await?;
    wait_for_pools(&unnamed, ACCOUNT).await?;
    drop(unnamed);

    let launch = launch.arg("--pool-name=fleet");
    let provider = Asker::start(launch.clone()).await?;
    wait_for_pools(&provider, "fleet").await?;
    let routes = (0..4).map(|n| route(&format!("10.244.{n}.0/24"), &partners.provider_id()));
    provider.sync_routes(routes.collect()).await?;
    assert_eq!(accounts.partner.ec2.routes(&table).len(), 1 + 4);
    let metrics = provider.service.metrics().await?;
    let borrowed = SCOPES.map(|scope| {
        let labels = [("scope", scope), ("action", "CreateRoute")];
        metrics.sum("bulkhead_budget_pool_borrowed_total", &labels)
    });
    assert!(
        borrowed[..2] == [0.0; 2] && borrowed[2] > 2.0,
        "{borrowed:?}"
    );

    let status = ctl(&provider.service, "status").run().await?.success()?;
    let words = Vec::from_iter(status.split_whitespace()).join(" ");
    let expected = format!("Scope: partner Pool: {PARTNER}/{REGION}");
    assert!(words.contains(&expected), "{status}");
    let config = launch.arg("--check-config").run().await?.success()?;
    for (scope, name) in [("west", "fleet"), ("partner", PARTNER)] {
        let expected = format!("pool name in scope {scope}: {name}, and the region");
        assert!(config.contains(&expected), "{config}");
    }

    valkey.freeze()?;
    for text in ["joining the budget pool", "the budget pool cannot be used"] {
        let lines = || provider.service.log_lines(text);
        until(text, || lines().len() == SCOPES.len()).await?;
        for field in SCOPES.map(|scope| format!("scope={scope:?}")) {
            assert!(
                lines().iter().any(|it| it.contains(&field)),
                "{:?}",
                lines()
            );
        }
    }
    Ok(())
}
