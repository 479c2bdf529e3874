use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Instance, Route, State, Target};
use bulkhead_lab::{Lab, Launch, NodeExt, Service, TestNode, eventually};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::example;

const FLAGS: [&str; 4] = [
    "--cluster-cidr=10.244.0.0/16",
    "--missing-instance-grace=2s",
    "--node-monitor-period=500ms",
    "--route-reconciliation-period=500ms",
];
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The simulator numbers what it makes, so two of these are alike.
struct Scene {
    lab: Lab,
    tables: [String; 2],
    provider: Service,
}

impl Scene {
    async fn set() -> Result<Self> {
        let lab = Lab::start().await?;
        let ec2 = &lab.ec2;
        let plain = ec2.launch();
        let by_name = ec2.launch_with(|instance| {
            instance.set_public_ip([203, 0, 113, 7].into());
            instance
                .add_interface(0, 1)
                .private_ips
                .push([10, 0, 2, 9].into());
        });
        let pinned = ec2.launch_with(|i| i.interfaces[0].private_ips.push([10, 0, 3, 3].into()));
        let placed = ec2.launch_with(|instance| {
            instance.instance_type = "p5.48xlarge".into();
            instance.topology = ["nn-1", "nn-2", "nn-3"].map(String::from).into();
        });
        let [stopped, terminated, purged, untagged] = [(); 4].map(|()| ec2.launch());
        let routes = [
            Route::to_instance("10.244.2.0/24", &plain),
            Route::to_instance("10.244.3.0/24", &stopped),
            Route::to_instance("10.244.4.0/24", &terminated),
            // Wider than the live Nodes' routes, which must outlast its removal.
            Route::blackhole("10.244.0.0/20"),
            Route::new("10.244.99.0/24", Target::Gateway("nat-1".into())),
        ];
        let tables =
            [(); 2].map(|()| ec2.add_route_table_with(|t| t.routes.extend(routes.clone())));
        let silent =
            |name: &str, instance: &Instance| TestNode::joined(instance).renamed(name).ready(false);
        lab.cluster
            .create_all([
                TestNode::joining(&plain)
                    .taint("cni.example/not-ready")
                    .pod_cidr("10.244.1.0/24"),
                TestNode::joining_by_name(&by_name).pod_cidr("10.244.2.0/24"),
                TestNode::joining(&pinned)
                    .annotation("alpha.kubernetes.io/provided-node-ip", "10.0.3.3"),
                TestNode::joining(&placed).renamed("placed"),
                TestNode::joining(&stopped)
                    .renamed("stopped")
                    .ready(false)
                    .pod_cidr("10.244.3.0/24"),
                silent("terminated", &terminated).pod_cidr("10.244.4.0/24"),
                silent("purged", &purged),
                TestNode::joining(&untagged)
                    .renamed("untagged")
                    .ready(false),
                TestNode::named("unclaimed").ready(false),
                TestNode::foreign(0),
            ])
            .await?;
        ec2.set_state(&stopped.id, State::Stopped);
        ec2.terminate(&terminated.id);
        ec2.purge(&purged.id);
        ec2.update(&untagged.id, |instance| instance.tags.clear());
        Ok(Self {
            provider: lab.provider().start().await?,
            tables,
            lab,
        })
    }

    async fn outcome(&self) -> Result<Value> {
        let nodes = self.lab.cluster.nodes().list(&Default::default()).await?;
        let nodes = nodes.iter().map(|node| {
            let seen = json!({
                "providerID": node.provider_id(),
                "labels": node.labels(),
                "annotations": node.annotations(),
                "addresses": node.addresses(),
                "taints": node.taint_keys(),
                "networkUnavailable": node.condition_status("NetworkUnavailable"),
            });
            (node.name_any(), seen)
        });
        let routes = self.tables.each_ref().map(|table| {
            let routes = self.lab.ec2.routes(table).into_iter();
            BTreeMap::from_iter(routes.map(|(destination, route)| (destination, route.instance_id)))
        });
        Ok(json!({ "nodes": BTreeMap::from_iter(nodes), "routes": routes }))
    }
}

#[tokio::test]
async fn kubernetes_own_controllers_make_the_same_nodes_and_routes_as_ours() -> Result<()> {
    let go = example("controllers").await?;
    let (ours, theirs) = tokio::try_join!(Scene::set(), Scene::set())?;
    let _ours = ours
        .lab
        .controller(&ours.provider)
        .args(FLAGS)
        .start()
        .await?;
    let kubeconfig = theirs.lab.cluster.controller().kubeconfig().display();
    let _theirs = go
        .arg(format!("--kubeconfig={kubeconfig}"))
        .arg(format!(
            "--provider-endpoint={}",
            theirs.provider.endpoint()
        ))
        .args(FLAGS)
        .spawn()?;

    eventually("both to settle, alike", async || {
        let (ours, theirs) = (ours.outcome().await?, theirs.outcome().await?);
        ensure!(ours == theirs, "ours: {ours:#}\ntheirs: {theirs:#}");
        let nodes = &ours["nodes"];
        let destinations = ours["routes"][1]
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys());
        let wanted = [
            "10.0.0.0/16",
            "10.244.1.0/24",
            "10.244.2.0/24",
            "10.244.3.0/24",
            "10.244.99.0/24",
        ];
        let settled = destinations.eq(wanted)
            && nodes.as_object().is_some_and(|nodes| nodes.len() == 8)
            && nodes["terminated"].is_null()
            && nodes["purged"].is_null()
            && nodes["stopped"]["taints"] == json!([SHUTDOWN_TAINT])
            && nodes["untagged"]["taints"] == json!([])
            && nodes["placed"]["labels"]["topology.k8s.aws/network-node-layer-3"] == "nn-3"
            && nodes["ip-10-0-16-5.ec2.internal"]["networkUnavailable"] == "False"
            && nodes["ip-10-0-16-6.ec2.internal"]["addresses"][0]
                == json!(["InternalIP", "10.0.3.3"]);
        ensure!(settled, "both are at {ours:#}");
        Ok(())
    })
    .await?;
    let removed_a_live_route = |request: &bulkhead_lab::ec2::Request| {
        request.action == "DeleteRoute"
            && ["10.244.1.0/24", "10.244.3.0/24"]
                .iter()
                .any(|c| request.mentions(c))
    };
    assert_eq!(theirs.lab.ec2.count(removed_a_live_route), 0);
    Ok(())
}

#[tokio::test]
async fn both_clients_beside_the_controller_cost_the_cloud_nothing() -> Result<()> {
    const NODES: usize = 20;
    let lookup = example("lookup").await?;
    let lab = Lab::start().await?;
    let instances = lab.ec2.launch_many(NODES);
    lab.cluster
        .create_all(instances.iter().map(TestNode::joining))
        .await?;
    let history = lab.cluster.record_nodes().await?;
    // No refresh falls within the test, so any later request would be a client's doing.
    let provider = lab.provider().arg("--refresh-interval=1h").start().await?;
    let _controller = lab.controller(&provider).start().await?;
    history
        .wait_for_count(NODES, "joined", NodeExt::has_joined)
        .await?;
    let endpoint = format!("--provider-endpoint={}", provider.endpoint());
    let bulkheadctl = Launch::bare("bulkheadctl").arg(&endpoint);
    bulkheadctl.clone().arg("list").run().await?.success()?;
    let alone = eventually("the cloud to be left alone", async || {
        let before = lab.ec2.total_calls();
        tokio::time::sleep(Duration::from_secs(1)).await;
        ensure!(lab.ec2.total_calls() == before);
        Ok(before)
    })
    .await?;

    let outputs = tokio::try_join!(
        lookup
            .arg(&endpoint)
            .args(instances.iter().map(Instance::provider_id))
            .run(),
        bulkheadctl.clone().arg("list").run(),
        bulkheadctl
            .args(["get", &instances[0].private_dns_name])
            .run(),
    )?;
    for output in [outputs.0, outputs.1, outputs.2] {
        assert!(output.success()?.contains(&instances[0].id));
    }
    assert_eq!(
        lab.ec2.total_calls(),
        alone,
        "{:?}",
        lab.ec2.calls_by_action()
    );
    Ok(())
}
