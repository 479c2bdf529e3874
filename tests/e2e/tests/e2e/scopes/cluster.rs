//! The controller on a provider with several scopes, on a real API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, Request, State};
use bulkhead_lab::{Lab, Launch, NodeExt, TestNode, eventually_within, stays, until};
use futures::future::try_join_all;

use super::{Account, Accounts};
use crate::node_termination::is_held;
use crate::routes::cidr;
use crate::scene::{has_route, name, says};

const QUICK: [&str; 2] = ["--node-monitor-period=300ms", "--missing-instance-grace=1s"];
const ROUTES: [&str; 2] = [
    "--cluster-cidr=10.128.0.0/9",
    "--configure-cloud-routes=true",
];
/// Shorter than one request to a cloud that hangs.
const PROMPTLY: Duration = Duration::from_secs(9);

#[tokio::test]
async fn nodes_of_every_scope_join_and_get_routes_tags_and_termination() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, accounts) = (&lab.cluster, Accounts::around(lab.ec2.clone())?);
    let provider = accounts.provider().arg("--replicas=3").start().await?;
    let _controller = (lab.controller(&provider).args(ROUTES))
        .args(["--controllers=*,tagging,node-termination", "--tags=team=a"])
        .args(["--leader-elect=true", "--route-reconciliation-period=1s"])
        .start()
        .await?;
    for scope in ["default", "west", "partner"] {
        let labels = [("scope", scope)];
        (provider.wait_for_metric("bulkhead_budget_borrowing", &labels, 1.0)).await?;
    }
    let whole_life = async |(serial, account): (usize, &Account)| {
        let opt_in = "bulkhead.internal/terminate-on-delete";
        let instance = account.launch_with(|it| it.tag(opt_in, "true"));
        let node = TestNode::joining_by_name(&instance).pod_cidr(cidr(serial));
        let (ec2, now) = (&account.ec2, || account.ec2.instance(&instance.id));
        let table = (serial != 1).then(|| account.add_table());
        cluster.create(node).await?;
        let node = cluster.wait_joined(name(&instance)).await?;
        let region = node.label("topology.kubernetes.io/region");
        assert_eq!(region, Some(&*instance.region));
        if table.is_none() {
            let event = cluster.wait_for_event(name(&instance), "FailedToCreateRoute");
            assert!(says(
                &event.await?,
                "in scope west, the cluster has no route table"
            ));
        }
        let table = table.unwrap_or_else(|| account.add_table());
        until("its route", || has_route(ec2, &table, serial, &instance)).await?;
        until("its tag", || {
            now().is_some_and(|it| it.tags.contains_key("team"))
        })
        .await?;
        cluster.wait_for(name(&instance), "held", is_held).await?;
        cluster.delete(name(&instance)).await?;
        until("its end", || {
            now().is_some_and(|it| it.state == State::Terminated)
        })
        .await
    };
    try_join_all(accounts.each().into_iter().enumerate().map(whole_life)).await?;
    Ok(())
}

/// It rests on the provider alone, so it holds for a controller that knows nothing of scopes.
#[tokio::test]
async fn no_node_that_could_be_a_blind_scopes_is_deleted_for_absence() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, accounts) = (&lab.cluster, Accounts::around(lab.ec2.clone())?);
    accounts.home.launch();
    accounts.west.launch();
    let unseen = accounts.partner.launch_with(|it| it.hidden = true);
    let [gone_here, gone_in_west] = [&accounts.home, &accounts.west].map(|account| {
        let instance = account.launch();
        account.ec2.purge(&instance.id);
        instance
    });
    let nodes = [&unseen, &gone_here, &gone_in_west].map(|it| TestNode::joined(it).ready(false));
    cluster.create_all(nodes).await?;
    let provider = accounts.provider().start().await?;
    let _controller = lab.controller(&provider).args(QUICK).start().await?;
    cluster.wait_deleted(name(&gone_in_west)).await?;
    stays(Duration::from_secs(2), "the others", async || {
        ensure!(
            cluster.has_node(name(&unseen)).await? && cluster.has_node(name(&gone_here)).await?
        );
        Ok(())
    })
    .await?;

    accounts.partner.ec2.set_hidden(&unseen.id, false);
    cluster.wait_deleted(name(&gone_here)).await?;
    assert!(cluster.has_node(name(&unseen)).await?);
    Ok(())
}

#[tokio::test]
async fn the_first_scopes_outage_from_the_start_delays_no_other_scopes_nodes() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, accounts) = (&lab.cluster, Accounts::around(lab.ec2.clone())?);
    let [stranded, far, partners] = accounts.each().map(|account| account.launch());
    let tables = accounts.each().map(|account| account.add_table());
    let (gone, dead) = (accounts.west.launch(), accounts.partner.launch());
    accounts.home.ec2.inject(Fault::hang());
    let stranded_node = TestNode::joined(&stranded).ready(false).pod_cidr(cidr(0));
    cluster.create(stranded_node).await?;
    cluster
        .create(TestNode::joined(&far).pod_cidr(cidr(1)))
        .await?;
    cluster
        .create_all([&gone, &dead].map(TestNode::joined))
        .await?;
    let provider = accounts.provider().start().await?;
    let _controller = (lab.controller(&provider).args(QUICK).args(ROUTES))
        .start()
        .await?;
    until("a route", || {
        has_route(&accounts.west.ec2, &tables[1], 1, &far)
    })
    .await?;

    cluster
        .create(TestNode::joining(&partners).pod_cidr(cidr(2)))
        .await?;
    accounts.west.ec2.purge(&gone.id);
    accounts.partner.ec2.terminate(&dead.id);
    for instance in [&gone, &dead] {
        cluster.set_ready(name(instance), false).await?;
    }
    eventually_within(PROMPTLY, "the other scopes' Nodes", async || {
        ensure!(cluster.node(name(&partners)).await?.has_joined(), "joining");
        ensure!(
            has_route(&accounts.partner.ec2, &tables[2], 2, &partners),
            "no route"
        );
        ensure!(
            !cluster.has_node(name(&dead)).await?,
            "the terminated one stays"
        );
        ensure!(
            !cluster.has_node(name(&gone)).await?,
            "the absent one stays"
        );
        Ok(())
    })
    .await?;
    assert!(cluster.has_node(name(&stranded)).await?);
    Ok(())
}

#[tokio::test]
async fn a_replica_that_lacks_a_scope_gets_none_of_its_nodes_deleted() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, accounts) = (&lab.cluster, Accounts::around(lab.ec2.clone())?);
    let [_, far, partners] = accounts.each().map(|account| account.launch());
    let gone = accounts.home.launch();
    // Without a zone, nothing in its providerID tells that it is of another region.
    let zoneless = TestNode::joining(&far).provider_id(format!("aws:///{}", far.id));
    let nodes = [
        zoneless,
        TestNode::joining(&partners),
        TestNode::joining(&gone),
    ];
    cluster.create_all(nodes).await?;
    let upgraded = accounts.provider().start().await?;
    let leader = lab.controller(&upgraded).start().await?;
    for instance in [&far, &partners, &gone] {
        cluster.wait_joined(name(instance)).await?;
        cluster.set_ready(name(instance), false).await?;
    }
    leader.terminate().await?;

    accounts.home.ec2.purge(&gone.id);
    let outdated = Launch::provider(&accounts.home.ec2).start().await?;
    let _successor = lab.controller(&outdated).args(QUICK).start().await?;
    cluster.wait_deleted(name(&gone)).await?;
    for (instance, scope) in [(&far, "west"), (&partners, "partner")] {
        let event = cluster.wait_for_event(name(instance), "NodeDeletionBlocked");
        assert!(says(&event.await?, &format!("in scope {scope:?}")));
        assert!(cluster.has_node(name(instance)).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_scope_whose_listing_is_slow_holds_up_no_deletion_in_another() -> Result<()> {
    let lab = Lab::start().await?;
    let (cluster, accounts) = (&lab.cluster, Accounts::around(lab.ec2.clone())?);
    let [dead, _, _] = accounts.each().map(|account| account.launch());
    let (west, gone) = (&accounts.west.ec2, accounts.west.launch());
    (cluster.create_all([&dead, &gone].map(TestNode::joined))).await?;
    let provider = accounts.asker().await?;
    provider.members().await?;
    let _controller = lab
        .controller(&provider.service)
        .args(QUICK)
        .start()
        .await?;

    let is_listing = |it: &Request| it.filter("instance-id").is_empty();
    west.inject(Fault::hang().on("DescribeInstances").when(is_listing));
    west.clear_requests();
    west.purge(&gone.id);
    cluster.set_ready(name(&gone), false).await?;
    until("a listing", || west.count(is_listing) > 0).await?;
    accounts.home.ec2.terminate(&dead.id);
    cluster.set_ready(name(&dead), false).await?;
    eventually_within(PROMPTLY, "the other scope's Node", async || {
        ensure!(!cluster.has_node(name(&dead)).await?, "it stays");
        Ok(())
    })
    .await?;
    assert!(cluster.has_node(name(&gone)).await?);
    Ok(())
}
