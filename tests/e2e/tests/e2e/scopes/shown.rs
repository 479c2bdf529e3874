//! Scopes in listings, watches, metrics, `status` and `doctor`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bulkhead_lab::Launch;
use bulkhead_proto::v1::{InstanceFilter, ListInstancesRequest};
use serde_json::Value;
use tonic::Code;

use super::Accounts;
use crate::ask::{Asker, sorted};
use crate::bulkheadctl::{ctl, json};

fn of_scopes(names: &[&str]) -> ListInstancesRequest {
    ListInstancesRequest {
        page_size: 2,
        filter: Some(InstanceFilter {
            scopes: names.iter().map(|it| it.to_string()).collect(),
            ..InstanceFilter::default()
        }),
        ..ListInstancesRequest::default()
    }
}

#[tokio::test]
async fn a_listing_or_a_snapshot_is_of_every_scope_asked_for_or_is_not_complete() -> Result<()> {
    let accounts = Accounts::start()?;
    let ids = (accounts.each()).map(|account| [(); 3].map(|()| account.launch().id));
    accounts.partner.ec2.deny("DescribeInstances");
    let Asker {
        client,
        service: _running,
    } = accounts.asker().await?;
    let listed = async |names| {
        let page = client.list_all_instances(of_scopes(names)).await;
        page.map(|it| Vec::from_iter(it.instances.into_iter().map(|it| it.id)))
    };
    let error = listed(&[]).await.unwrap_err();
    assert!(error.to_string().contains("in scope partner"), "{error}");
    assert_eq!(
        listed(&["west", "default"]).await?,
        sorted(ids[..2].concat())
    );
    let error = listed(&["east"]).await.unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);
    assert!(
        error.to_string().contains("default, west, partner"),
        "{error}"
    );

    let (mut watch, mut seen) = (client.watch_instances().await?, BTreeSet::new());
    loop {
        let message = watch.next().await?.context("the watch ended")?;
        seen.extend(message.instances.into_iter().map(|it| it.id));
        if message.snapshot_complete {
            break;
        } else if seen.len() == 6 {
            accounts.partner.ec2.allow("DescribeInstances");
        }
    }
    assert_eq!(Vec::from_iter(seen), sorted(ids.concat()));
    assert_eq!(listed(&[]).await?, sorted(ids.concat()));
    Ok(())
}

#[tokio::test]
async fn metrics_status_and_doctor_tell_scopes_apart_and_name_none_when_there_is_one() -> Result<()>
{
    let accounts = Accounts::start()?;
    for account in [&accounts.home, &accounts.west] {
        account.launch();
        account.add_table();
    }
    accounts.west.ec2.deny("CreateRoute");
    let provider = accounts.provider().start().await?;

    let (code, report) = json(ctl(&provider, "doctor")).await?;
    let checks = report["checks"].as_array().context("no checks")?;
    let results = |check: &str| {
        let found = checks.iter().filter(|it| it["check"] == check);
        Vec::from_iter(found.map(|it| format!("{} {}", it["scope"], it["result"]).replace('"', "")))
    };
    let blind = ["default ok", "west ok", "partner warning"];
    assert_eq!(results("cluster tag"), blind, "{report:#}");
    assert_eq!(results("route tables"), blind, "{report:#}");
    assert_eq!(
        results("ec2:CreateRoute")[..2],
        ["default ok", "west warning"]
    );
    assert_ne!(code, 0);

    accounts.partner.ec2.deny("DescribeRouteTables");
    let failed = ctl(&provider, "routes").run().await?;
    assert!(failed.stderr.contains("in scope partner"), "{failed:?}");
    let (_, status) = json(ctl(&provider, "status")).await?;
    let scopes = status["scopes"].as_array().context("no scopes")?.iter();
    let counts = Vec::from_iter(scopes.map(|it| it["instances"].as_i64()));
    assert_eq!(counts, [1, 1, 0].map(Some));
    assert_eq!(status["instances"], 2);
    assert_eq!(status["troubles"][0]["scope"], "partner");
    let routes = ctl(&provider, "routes --scope west")
        .run()
        .await?
        .success()?;
    assert!(
        routes.starts_with("SCOPE") && routes.contains("\nwest "),
        "{routes}"
    );

    let metrics = provider.metrics().await?;
    let instances = |scope| metrics.get("bulkhead_inventory_instances", &[("scope", scope)]);
    assert_eq!(["west", "partner"].map(instances), [Some(1.0), Some(0.0)]);
    let types = Vec::from_iter(metrics.text().lines().filter(|it| it.starts_with("# TYPE")));
    assert_eq!(types.len(), BTreeSet::from_iter(&types).len());

    let alone = Launch::provider(&accounts.home.ec2).start().await?;
    for command in ["doctor", "status", "routes"] {
        let (_, document): (_, Value) = json(ctl(&alone, command)).await?;
        assert!(!document.to_string().contains("scope"), "{document:#}");
    }
    assert!(!alone.metrics().await?.text().contains("scope="));
    Ok(())
}
