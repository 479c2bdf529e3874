//! What the tools say of Nodes that no controller is looking after.

use anyhow::Result;
use bulkhead_lab::{Lab, NodeExt, TestNode, eventually};
use k8s_openapi::api::{
    core::v1::Node,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::Api;
use serde_json::{Value, from_value, json};

use crate::bulkheadctl::{ctl, json};
use crate::routes::{cidr, node, wait_for_network};
use crate::scene::{name, routed_instance};

const ROUTES: &str = "--cluster-cidr=10.128.0.0/9";

fn nodes_check(report: &Value) -> &Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|it| it["check"] == "nodes").unwrap()
}

#[tokio::test]
async fn a_closed_node_is_blocked_until_something_opens_it() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let provider = lab.provider().arg("--refresh-interval=1s").start().await?;
    let controller = lab.controller(&provider).args([
        ROUTES,
        "--configure-cloud-routes=true",
        "--route-reconciliation-period=300ms",
    ]);
    let controller = controller.start().await?;
    let [closed, delegated] = [(); 2].map(|()| ec2.launch());
    let prefix = "2001:db8::/80";
    let nodes = [
        node(&closed, 0),
        TestNode::joined(&delegated).pod_cidr(prefix),
    ];
    cluster.create_all(nodes).await?;
    for instance in [&closed, &delegated] {
        wait_for_network(cluster, instance, "True").await?;
    }
    // There is no table, and this Node turns out to need none.
    ec2.update(&delegated.id, |it| {
        it.interfaces[0].ipv6_prefixes = vec![prefix.into()];
    });
    let is_open = |node: &Node| node.condition("NetworkUnavailable").is_none();
    cluster.wait_for(name(&delegated), "open", is_open).await?;
    drop(controller);

    // Routes come to be in place, for it and for a Node that upstream closed.
    let table = ec2.add_route_table();
    let upstreams = routed_instance(ec2, &table, 1);
    let marked = node(&upstreams, 1).condition("NetworkUnavailable", "True", "NoRouteCreated");
    cluster.create(marked).await?;
    let route = bulkhead_lab::ec2::Route::to_instance(cidr(0), &closed);
    ec2.update_route_table(&table, |it| it.routes.push(route));
    ec2.update(&closed.id, |it| it.interfaces[0].source_dest_check = false);
    let ask = async |words: &str, flag: &str| {
        let command = ctl(&provider, words).env("KUBECONFIG", cluster.admin().kubeconfig());
        json(command.env("BULKHEAD_CONTROLLER_FLAGS", json!([flag]).to_string())).await
    };
    for (instance, flag, words) in [
        (&closed, ROUTES, "no controller has opened it"),
        (&upstreams, ROUTES, "no controller has opened it"),
        (&closed, "--controllers=*,-route", "not in --controllers"),
    ] {
        // The provider may hold the tables for a moment.
        eventually("explain to say why it is closed", async || {
            let (code, report) = ask(&format!("explain {}", name(instance)), flag).await?;
            let why = report["controllers"][2]["blockedBy"].to_string();
            anyhow::ensure!(code == 5 && why.contains(words), "{report:#}");
            Ok(())
        })
        .await?;
        let (_, report) = ask("doctor", flag).await?;
        let detail = nodes_check(&report)["detail"].to_string();
        assert!(
            detail.contains("WaitingForRoute") && detail.contains(name(instance)),
            "{report:#}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_tools_see_what_a_running_controller_would() -> Result<()> {
    let lab = &Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let provider = lab.provider().start().await?;
    let [labelled, unrouted, shared] = [(); 3].map(|()| ec2.launch());
    let nodes = [
        TestNode::joined(&labelled).label("topology.kubernetes.io/region", "somewhere"),
        node(&unrouted, 0),
        TestNode::joined(&shared),
        TestNode::joined(&shared).renamed("impostor"),
    ];
    cluster.create_all(nodes).await?;
    let labels = json!({
        "beta.kubernetes.io/instance-type": "batch",
        "node.kubernetes.io/instance-type": "batch",
    });
    let patch = json!({"metadata": {"labels": labels}});
    cluster.patch(name(&labelled), patch).await?;

    // A single look warns of all that later passes would.
    let once = lab.controller(&provider).args(["--dry-run", "--once"]);
    let report: Value = serde_json::from_str(&once.run().await?.stdout)?;
    let warnings = report["warnings"].to_string();
    for reason in ["RoutesNotConfigured", "InstanceClaimedTwice"] {
        assert!(warnings.contains(reason), "{report:#}");
    }

    // The rights that the chart gives a dry run.
    let account = cluster.service_account("kube-system", "dry-run").await?;
    let role = json!({
        "metadata": {"name": "nodes"},
        "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}],
    });
    let binding = json!({
        "metadata": {"name": "nodes"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "nodes"},
        "subjects": [{"kind": "ServiceAccount", "name": "dry-run", "namespace": "kube-system"}],
    });
    (Api::<ClusterRole>::all(cluster.client()).create(&Default::default(), &from_value(role)?))
        .await?;
    Api::<ClusterRoleBinding>::all(cluster.client())
        .create(&Default::default(), &from_value(binding)?)
        .await?;
    let ask = async |words: &str| {
        json(ctl(&provider, words).env("KUBECONFIG", account.kubeconfig())).await
    };
    let explain = format!("explain {}", name(&labelled));
    let (_, report) = eventually("the rights to take effect", async || ask(&explain).await).await?;
    let would = report["controllers"][0]["would"].to_string();
    assert!(
        would.contains("zone-id") && !would.contains("instance-type"),
        "{report:#}"
    );
    let (_, report) = ask("doctor").await?;
    let detail = nodes_check(&report)["detail"].to_string();
    assert!(detail.contains("InstanceClaimedTwice"), "{report:#}");
    Ok(())
}
