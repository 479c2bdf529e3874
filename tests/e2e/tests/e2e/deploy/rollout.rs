//! Placement and rollouts, decided by the real scheduler and Deployment controller.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bulkhead_lab::{Cluster, Process, TestNode, Tool, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use serde_json::json;

use super::{NAMESPACE, deployment, install};

const COMPONENTS: [&str; 2] = ["controller", "provider"];
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn start(cluster: &Cluster, tool: Tool, args: &[&str]) -> Result<Process> {
    let mut command = tool.command()?;
    command
        .arg("--kubeconfig")
        .arg(cluster.admin().kubeconfig());
    command
        .args(["--secure-port=0", "--leader-elect=false"])
        .args(args);
    Process::spawn(command)
}

/// Uninitialised and without a network, as during bootstrap.
fn node(name: &str) -> TestNode {
    let node = TestNode::named(name)
        .uninitialized()
        .taint("node.kubernetes.io/not-ready");
    let room = json!({ "cpu": "2", "memory": "4Gi", "pods": "110" });
    node.label("kubernetes.io/os", "linux")
        .label("kubernetes.io/hostname", name)
        .edit(|node| {
            node.status.get_or_insert_default().allocatable = serde_json::from_value(room).unwrap();
        })
}

/// RKE2 gives the label a value and kubeadm none.
fn control_plane(name: &str, label: &str) -> TestNode {
    node(name).label(CONTROL_PLANE, label).taint(CONTROL_PLANE)
}

/// Does the kubelets' part until each of `nodes` runs both services at `tag`, and nothing else
/// runs. Returns the fewest Pods of a service that were ever running at once.
async fn settle(cluster: &Cluster, tag: &str, nodes: &[&str]) -> Result<usize> {
    let pods = Api::<Pod>::namespaced(cluster.client(), NAMESPACE);
    let place = |component, node| format!("{node} {component}-svc:{tag}");
    let wanted = COMPONENTS
        .iter()
        .flat_map(|it| nodes.iter().map(|node| place(*it, node)));
    let wanted = BTreeSet::from_iter(wanted);
    let ready = json!({ "status": {
        "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }],
    } });
    let mut fewest = usize::MAX;
    eventually(&format!("{tag} to run on {nodes:?}"), async || {
        let mut running = BTreeSet::new();
        for pod in pods.list(&Default::default()).await? {
            let (name, json) = (pod.name_any(), json!(pod));
            let Some(node) = json["spec"]["nodeName"].as_str() else {
                continue;
            };
            if pod.metadata.deletion_timestamp.is_some() {
                let _ = pods
                    .delete(&name, &DeleteParams::default().grace_period(0))
                    .await;
            } else if json["status"]["phase"] == "Running" {
                let image = json["spec"]["containers"][0]["image"].as_str().unwrap();
                running.insert(format!("{node} {}", image.rsplit('/').next().unwrap()));
            } else {
                let _ = pods
                    .patch_status(&name, &Default::default(), &Patch::Merge(&ready))
                    .await;
            }
        }
        for component in COMPONENTS {
            fewest = fewest.min(running.iter().filter(|it| it.contains(component)).count());
        }
        ensure!(running == wanted, "running: {running:?}");
        for component in COMPONENTS {
            let status = deployment(cluster, component).await?["status"].take();
            ensure!(status["availableReplicas"] == nodes.len(), "{status}");
        }
        Ok(())
    })
    .await?;
    Ok(fewest)
}

#[tokio::test]
async fn the_defaults_roll_out_on_one_control_plane_node_and_on_three() -> Result<()> {
    let cluster = Cluster::start().await?;
    let controllers = [
        "--controllers=deployment,replicaset",
        "--controller-start-interval=0",
    ];
    let _manager = start(&cluster, Tool::KubeControllerManager, &controllers)?;
    let _scheduler = start(&cluster, Tool::KubeScheduler, &[])?;
    let release = |tag| json!({ "image": { "tag": tag } });
    cluster
        .create_all([control_plane("a", ""), node("worker")])
        .await?;

    for tag in ["first", "second"] {
        install(&cluster, &release(tag)).await?;
        settle(&cluster, tag, &["a"]).await?;
    }

    cluster
        .create_all([control_plane("b", "true"), control_plane("c", "")])
        .await?;
    settle(&cluster, "second", &["a", "b", "c"]).await?;
    install(&cluster, &release("third")).await?;
    assert_eq!(settle(&cluster, "third", &["a", "b", "c"]).await?, 2);
    Ok(())
}
