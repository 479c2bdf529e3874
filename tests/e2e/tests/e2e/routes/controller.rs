//! The `route` controller, from Nodes to tables and back to their conditions.

use std::time::Duration;

use bulkhead_lab::{
    Jaeger, Lab, PATIENCE, Proxy, ProxyMode,
    ec2::{Fault, State},
    eventually, eventually_within, stays,
};

use super::*;

#[tokio::test]
async fn every_table_is_kept_right_and_a_settled_cluster_costs_no_write() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    ec2.use_upstream_policy();
    let tables = [(); 3].map(|()| ec2.add_route_table());
    let untagged = ec2.add_route_table_with(|table| table.tags.clear());
    let first = ec2.launch_with(Instance::use_resource_name);
    seed(ec2, &tables[0], [Route::to_instance(cidr(0), &first)]);
    let slow = tables[2].clone();
    let in_slow_table = move |request: &bulkhead_lab::ec2::Request| {
        request.mentions(&slow) && request.mentions(&cidr(0))
    };
    ec2.inject(Fault::hang().on("CreateRoute").when(in_slow_table));
    let dual = ec2.launch();
    let delegated =
        ec2.launch_with(|one| one.interfaces[0].ipv6_prefixes = vec!["2001:db8::/80".into()]);
    let nodes = [
        node(&first, 0),
        node(&dual, 1).pod_cidr("fd00:1:0:1::/64"),
        TestNode::joined(&delegated).pod_cidr("2001:db8::/80"),
    ];
    cluster.create_all(nodes).await?;
    let provider = Launch::provider(ec2)
        .arg("--refresh-interval=1s")
        .start()
        .await?;
    let controller = with_routes(Launch::controller(cluster, &provider))
        .start()
        .await?;

    // The condition waits for the Node's last table, and for no other Node.
    wait_for_network(cluster, &dual, "False").await?;
    wait_for_network(cluster, &delegated, "False").await?;
    until("one create", || {
        target_of(ec2, &tables[1], &cidr(0)).is_some()
    })
    .await?;
    assert_eq!(network(&cluster.node(&first.private_dns_name).await?), None);
    ec2.clear_faults();
    let served = wait_for_network(cluster, &first, "False").await?;
    let reason = served
        .condition("NetworkUnavailable")
        .and_then(|one| one.reason.as_deref());
    assert_eq!(reason, Some("RouteCreated"));
    assert_eq!(ec2.count(|one| one.is_write() && one.mentions(&cidr(0))), 2);
    assert!(tables.iter().all(|table| ec2.routes(table).len() == 4));
    assert_eq!(ec2.routes(&untagged).len(), 1);
    assert!(forwards(ec2, &first) && forwards(ec2, &dual) && !forwards(ec2, &delegated));
    assert_eq!(ec2.calls("ModifyInstanceAttribute"), 2);

    // Settled, also while an instance is stopped and its routes are blackholes.
    ec2.set_state(&dual.id, State::Stopped);
    passes(ec2, 2).await?;
    let (cloud_writes, node_writes) = (ec2.writes(), cluster.writes()?.len());
    let lookups = || ec2.count(|one| !one.filter("instance-id").is_empty());
    let lookups_before = lookups();
    passes(ec2, 10).await?;
    assert_eq!(
        (ec2.writes(), cluster.writes()?.len()),
        (cloud_writes, node_writes)
    );
    assert!(
        lookups() < lookups_before + 5,
        "the inventory serves a settled pass"
    );
    assert!(ec2.routes(&tables[0])[&cidr(1)].blackhole);

    // Drift is repaired, and a deleted Node's routes go.
    ec2.update_route_table(&tables[1], |table| {
        table.routes.retain(|one| one.destination != cidr(0))
    });
    cluster.delete(&dual.private_dns_name).await?;
    let is_right = |table: &String| {
        ec2.routes(table).len() == 2 && target_of(ec2, table, &cidr(0)).as_ref() == Some(&first.id)
    };
    until("the tables are right", || tables.iter().all(is_right)).await?;
    let deletes = [("action", "delete")];
    controller
        .wait_for_metric("bulkhead_route_changes_total", &deletes, 6.0)
        .await
}

#[tokio::test]
async fn a_node_that_cannot_have_its_route_is_told_why_and_harms_no_other() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    ec2.configure(|settings| settings.route_quota = 4);
    let table = ec2.add_route_table();
    let [holder, rival, outside, ignored, joining, late, calico] = [(); 7].map(|()| ec2.launch());
    let joining = ec2.update(&joining.id, |one| one.hidden = true);
    seed(
        ec2,
        &table,
        [
            Route::to_instance(cidr(1), &ignored),
            Route::to_instance(cidr(2), &joining),
        ],
    );
    let others = [
        node(&ignored, 1).label("bulkhead.internal/ignore", "true"),
        TestNode::joining_by_name(&joining).pod_cidr(cidr(2)),
    ];
    cluster
        .create_all(others.into_iter().chain([node(&holder, 0)]))
        .await?;
    let provider = Launch::provider(ec2).start().await?;
    let controller = with_routes(Launch::controller(cluster, &provider));
    let controller = controller.arg("--configure-cloud-routes").start().await?;
    wait_for_network(cluster, &holder, "False").await?;

    let troubled = [
        node(&rival, 0),
        TestNode::joined(&outside).pod_cidr("192.168.0.0/24"),
        node(&late, 3),
        node(&calico, 4).condition("NetworkUnavailable", "False", "CalicoIsUp"),
    ];
    cluster.create_all(troubled).await?;
    for (instance, cause, status) in [
        (&holder, "claimed more than once", "False"),
        (&rival, "claimed more than once", "True"),
        (&outside, "--cluster-cidr", "True"),
        (&late, "Routes per route table", "True"),
        (&calico, "Routes per route table", "False"),
    ] {
        let name = &instance.private_dns_name;
        let event = cluster.wait_for_event(name, "FailedToCreateRoute").await?;
        assert!(
            event
                .message
                .as_ref()
                .is_some_and(|text| text.contains(cause)),
            "{event:?}"
        );
        passes(ec2, 1).await?;
        wait_for_network(cluster, instance, status).await?;
    }
    let full = [("problem", "table_full")];
    controller
        .wait_for_metric("bulkhead_route_problems", &full, 2.0)
        .await?;
    assert_eq!(ec2.count(|one| one.is_write() && one.mentions(&cidr(0))), 1);
    assert_eq!(ec2.count(|one| one.mentions("192.168.0.0")), 0);
    assert_eq!(ec2.calls("DeleteRoute") + ec2.calls("ReplaceRoute"), 0);
    assert!(cluster.writes_to(&ignored.private_dns_name)?.is_empty());

    // The contest ends, and room is made.
    for gone in [&holder, &calico, &ignored] {
        cluster.delete(&gone.private_dns_name).await?;
    }
    wait_for_network(cluster, &rival, "False").await?;
    wait_for_network(cluster, &late, "False").await?;
    assert_eq!(target_of(ec2, &table, &cidr(0)), Some(rival.id));
    Ok(())
}

#[tokio::test]
async fn no_route_goes_before_the_nodes_are_listed_or_while_the_provider_is_in_trouble()
-> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let table = ec2.add_route_table();
    let instances = ec2.launch_many(3);
    let numbered = || instances.iter().enumerate();
    seed(
        ec2,
        &table,
        numbered().map(|(at, one)| Route::to_instance(cidr(at), one)),
    );
    cluster
        .create_all(numbered().map(|(at, one)| node(one, at)))
        .await?;
    let provider = Launch::provider(ec2).start().await?;
    let proxy = Proxy::to(cluster.address()).await?;
    proxy.set(ProxyMode::Hang).await?;
    let kubeconfig = cluster.controller().kubeconfig_via(proxy.address())?;
    let controller = with_routes(Launch::controller(cluster, &provider));
    let controller = controller.arg(format!("--kubeconfig={}", kubeconfig.display()));
    let controller = controller.start().await?;
    let connected = [("peer", "provider")];
    controller
        .wait_for_metric("bulkhead_connection_up", &connected, 1.0)
        .await?;
    stays(Duration::from_secs(1), "no pass runs", async || {
        anyhow::ensure!(ec2.calls("DescribeRouteTables") == 0);
        Ok(())
    })
    .await?;
    proxy.set(ProxyMode::Pass).await?;
    for instance in &instances {
        wait_for_network(cluster, instance, "False").await?;
    }

    provider.kill();
    controller
        .wait_for_metric("bulkhead_route_sync_failing", &[], 1.0)
        .await?;
    ec2.deny("DescribeInstances");
    provider.restart().await?;
    let unknown = [("problem", "unknown")];
    controller
        .wait_for_metric("bulkhead_route_problems", &unknown, 3.0)
        .await?;
    ec2.allow("DescribeInstances");
    controller
        .wait_for_metric("bulkhead_route_problems", &unknown, 0.0)
        .await?;

    assert_eq!(ec2.count(|one| one.is_write() && one.mentions(&table)), 0);
    for instance in &instances {
        assert_eq!(
            network(&cluster.node(&instance.private_dns_name).await?),
            Some("False")
        );
    }
    Ok(())
}

#[tokio::test]
async fn four_hundred_nodes_fill_three_tables_unthrottled_and_a_newcomer_goes_first() -> Result<()>
{
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let tables = [(); 3].map(|()| ec2.add_route_table());
    let instances = ec2.launch_many(400);
    let newcomer = ec2.launch();
    cluster
        .create_all(instances.iter().enumerate().map(|(at, one)| node(one, at)))
        .await?;
    let history = cluster.record_nodes().await?;
    // The backlog moves at EC2's own pace until the newcomer is served, and then much faster.
    let provider = Launch::provider(ec2).start().await?;
    let controller = with_routes(Launch::controller(cluster, &provider));
    let slow_controller = controller.arg("--controllers=route").start().await?;
    until("the burst is spent", || ec2.calls("CreateRoute") > 27).await?;
    cluster.create(node(&newcomer, 400)).await?;
    wait_for_network(cluster, &newcomer, "False").await?;
    assert!(
        ec2.calls("CreateRoute") < 300,
        "{:?}",
        ec2.calls_by_action()
    );

    drop((slow_controller, provider));
    let provider = faster(ec2, Launch::provider(ec2), 40.0).start().await?;
    let controller = with_routes(Launch::controller(cluster, &provider));
    let _controller = controller.arg("--controllers=route").start().await?;
    eventually_within(PATIENCE * 3, "every Node is served", async || {
        let served = history.count(|node| network(node) == Some("False"));
        anyhow::ensure!(served == 401, "{served} are");
        Ok(())
    })
    .await?;
    assert!(tables.iter().all(|table| ec2.routes(table).len() == 402));
    assert_eq!(ec2.throttled(), 0);
    Ok(())
}

#[tokio::test]
async fn a_route_change_and_a_deletion_are_each_one_trace() -> Result<()> {
    let (Lab { cluster, ec2 }, jaeger) = &tokio::try_join!(Lab::start(), Jaeger::start())?;
    ec2.add_route_table();
    let instance = ec2.launch();
    let name = &*instance.private_dns_name;
    let provider = Launch::provider(ec2).traced(jaeger).start().await?;
    let controller = Launch::controller(cluster, &provider).traced(jaeger);
    let _controller = controller
        .arg(format!("--cluster-cidr={SCOPE}"))
        .start()
        .await?;
    cluster.create(node(&instance, 0)).await?;
    wait_for_network(cluster, &instance, "False").await?;
    ec2.terminate(&instance.id);
    cluster.set_ready(name, false).await?;

    let (ours, theirs) = ("controller-svc", "provider-svc");
    for (tags, spans) in [
        (
            [("node", name), ("action", "create")],
            [
                (ours, "route"),
                (theirs, "SyncRoutes"),
                (theirs, "CreateRoute"),
                (ours, "node_status_patch"),
            ],
        ),
        (
            [("node", name), ("evidence", "terminated")],
            [
                (ours, "cloud-node-lifecycle"),
                (theirs, "BatchGetInstances"),
                (theirs, "inventory.read"),
                (ours, "node_delete"),
            ],
        ),
    ] {
        let whole = |trace: &bulkhead_lab::Trace| {
            spans.iter().all(|(service, span)| trace.has(service, span))
        };
        jaeger.wait_for_trace(ours, &tags, whole).await?;
    }
    eventually("the dead Node's route goes", async || {
        anyhow::ensure!(ec2.calls("DeleteRoute") == 1);
        Ok(())
    })
    .await
}
