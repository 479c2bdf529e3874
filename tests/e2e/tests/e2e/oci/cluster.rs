//! The controller, unchanged, on OCI.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::oci::{COMPARTMENT, Instance, Oci, TENANCY};
use bulkhead_lab::{Cluster, Launch, NodeExt, TestNode, stays, until};
use kube::ResourceExt;

const LISTING: &str = "ListInstances";
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// They take turns at no providerID, a bare OCID and `oci://`.
fn node((turn, instance): (usize, &Instance)) -> TestNode {
    match turn % 3 {
        0 => TestNode::joining_oci_by_name(instance),
        1 => TestNode::joining_oci(instance),
        _ => TestNode::joining_oci(instance).provider_id(format!("oci://{}", instance.id)),
    }
}

/// Starts both services, and returns the requests of three refreshes once the workers have joined.
async fn three_refreshes(
    cluster: &Cluster,
    oci: &Oci,
    workers: &[Instance],
) -> Result<Vec<String>> {
    let provider = Launch::oci_provider(oci)
        .arg("--refresh-interval=500ms")
        .start()
        .await?;
    let controller = Launch::controller(cluster, &provider).start().await?;
    controller.wait_until_ready().await?;
    for worker in workers {
        cluster.wait_joined(worker.host_label()).await?;
    }
    let settled = oci.calls(LISTING) + 2;
    until("three further refreshes", || {
        oci.calls(LISTING) > settled + 3
    })
    .await?;
    let requests = oci.requests();
    let starts = (0..requests.len()).filter(|&at| requests[at].operation == LISTING);
    let starts: Vec<_> = starts.skip(settled).collect();
    Ok(requests[starts[0]..starts[3]]
        .iter()
        .map(|it| it.target.clone())
        .collect())
}

#[tokio::test]
async fn ten_workers_join_beside_1322_foreign_nodes_which_cost_nothing() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    oci.with(|tenancy| tenancy.latency = Duration::from_millis(40));
    let workers = oci.launch_many(10);
    let nodes = || workers.iter().enumerate().map(node);
    cluster.create_all(nodes()).await?;
    let alone = three_refreshes(&cluster, &oci, &workers).await?;
    for worker in &workers {
        cluster.delete(worker.host_label()).await?;
    }

    cluster
        .create_all((0..1322).map(TestNode::foreign).chain(nodes()))
        .await?;
    let before = oci.requests().len();
    {
        let provider = Launch::oci_provider(&oci).start().await?;
        let _controller = Launch::controller(&cluster, &provider).start().await?;
        for worker in &workers {
            cluster.wait_joined(worker.host_label()).await?;
        }
    }
    let to_join = oci.requests().len() - before;
    println!(
        "joined in {to_join} requests; a refresh takes {}",
        alone.len() / 3
    );
    assert!(to_join <= 40, "{to_join}");

    assert_eq!(three_refreshes(&cluster, &oci, &workers).await?, alone);
    assert_eq!((alone.len(), oci.answered(429)), (6, 0));
    assert!(
        oci.requests()
            .iter()
            .all(|it| !format!("{it:?}").contains("kwok-"))
    );

    let joined = cluster.node("node1").await?;
    assert_eq!(
        joined.provider_id(),
        Some(format!("oci://{}", workers[0].id).as_str())
    );
    assert!(joined.addresses().contains(&("InternalIP", "10.0.16.1")));
    assert_eq!(
        joined.annotations()["oci.oraclecloud.com/compartment-id"],
        COMPARTMENT
    );
    for (label, value) in [
        ("topology.kubernetes.io/zone", "PHX-AD-2"),
        ("topology.kubernetes.io/region", "phx"),
        ("node.kubernetes.io/instance-type", "VM.Standard.E4.Flex"),
        ("oci.oraclecloud.com/fault-domain", "FAULT-DOMAIN-1"),
    ] {
        assert_eq!(joined.label(label), Some(value));
    }
    Ok(())
}

#[tokio::test]
async fn no_node_is_deleted_while_the_policy_is_withdrawn() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    let workers = oci.launch_many(4);
    let provider = Launch::oci_provider(&oci)
        .arg("--refresh-interval=1s")
        .start()
        .await?;
    let quick = ["--missing-instance-grace=1s", "--node-monitor-period=500ms"];
    let _controller = Launch::controller(&cluster, &provider)
        .args(quick)
        .start()
        .await?;
    let longer_name = TestNode::named("node10").uninitialized();
    cluster
        .create_all(workers.iter().enumerate().map(node).chain([longer_name]))
        .await?;
    for worker in &workers {
        cluster.wait_joined(worker.host_label()).await?;
    }
    cluster.wait_for_event("node10", "InstanceNotFound").await?;
    assert_eq!(cluster.node("node10").await?.provider_id(), None);

    oci.hide(TENANCY);
    let names = ["node1", "node2", "node3", "node4", "node10"];
    for name in names {
        cluster.set_ready(name, false).await?;
    }
    until("each instance has had a 404", || {
        let requests = oci.requests();
        (workers.iter()).all(|it| {
            requests
                .iter()
                .any(|r| r.status == 404 && r.target.contains(&it.id))
        })
    })
    .await?;
    stays(Duration::from_secs(4), "every Node exists", async || {
        ensure!(cluster.nodes().list(&Default::default()).await?.items.len() == names.len());
        Ok(())
    })
    .await?;

    oci.with(|tenancy| {
        tenancy.instances.remove(&workers[0].id);
        tenancy.instances.get_mut(&workers[1].id).unwrap().state = "TERMINATED".into();
        tenancy.instances.get_mut(&workers[2].id).unwrap().state = "STOPPING".into();
        tenancy.hidden.clear();
    });
    cluster.wait_deleted("node1").await?;
    cluster.wait_deleted("node2").await?;
    cluster
        .wait_for("node3", "the shutdown taint", |node| {
            node.has_taint(SHUTDOWN_TAINT)
        })
        .await?;
    assert!(cluster.has_node("node4").await? && cluster.has_node("node10").await?);
    Ok(())
}

#[tokio::test]
async fn each_controller_does_its_duty_or_says_that_oci_cannot() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    let instance = oci.launch_with(|it| {
        it.vnics[0].ipv6_addresses = vec!["fd00::1".into()];
        it.tags.insert(
            "bulkhead_internal/terminate-on-delete".into(),
            "true".into(),
        );
        it.tags.insert(
            "k8s_io/cluster-autoscaler/node-template/label/corp_example/team".into(),
            "a".into(),
        );
    });
    let provider = Launch::oci_provider(&oci).start().await?;
    let controller = Launch::controller(&cluster, &provider).args([
        "--controllers=*,node-labels,node-termination,tagging",
        "--cluster-cidr=10.244.0.0/16",
        "--tags=owner=platform",
    ]);
    let _controller = controller.start().await?;
    let node = TestNode::joining_oci(&instance).pod_cidr("10.244.1.0/24");
    cluster
        .create(node.label("oci.oraclecloud.com/ip-family-ipv6", "true"))
        .await?;

    let node = cluster.wait_for("node1", "every duty", |node| {
        node.condition_status("NetworkUnavailable") == Some("False")
            && node.label("bulkhead.internal/tags").is_some()
            && !node.finalizers().is_empty()
    });
    let node = node.await?;
    assert_eq!(node.label("corp.example/team"), Some("a"));
    assert_eq!(
        node.addresses(),
        [("InternalIP", "10.0.16.1"), ("InternalIP", "fd00::1")]
    );
    assert_eq!(
        oci.routes()["10.244.1.0/24"],
        instance.vnics[0].private_ip_id()
    );
    assert_eq!(
        oci.update(&instance.id, |it| it.tags["owner"].clone()),
        "platform"
    );

    cluster.delete("node1").await?;
    cluster.wait_deleted("node1").await?;
    assert_eq!(
        oci.update(&instance.id, |it| it.state.clone()),
        "TERMINATED"
    );
    until("its route to go", || oci.routes().len() == 1).await?;

    let ipam = Launch::controller(&cluster, &provider).arg("--controllers=cloud-node,node-ipam");
    let said = ipam
        .start()
        .await?
        .wait_for_log("this cloud cannot serve")
        .await?;
    assert!(
        said.contains("node-ipam") && said.contains("DELEGATED_PREFIXES"),
        "{said}"
    );
    Ok(())
}
