//! Placement and rollouts, decided by the real scheduler and controller manager.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_lab::{Cluster, Process, TestNode, Tool, eventually};
use k8s_openapi::api::{core::v1::Pod, rbac::v1::RoleBinding};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch},
};
use serde_json::{Value, json};

use super::{NAMESPACE, as_admin, find, helm, render, texts};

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

fn pods(cluster: &Cluster) -> Api<Pod> {
    Api::namespaced(cluster.client(), NAMESPACE)
}

/// Does the kubelets' part once. Returns `node component-svc:tag` for each Pod that was running
/// already, and `waiting` for each other.
async fn run_pods(cluster: &Cluster) -> Result<Vec<String>> {
    let ready = json!({ "status": {
        "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }],
    } });
    let (pods, mut seen) = (pods(cluster), Vec::new());
    for pod in pods.list(&Default::default()).await? {
        let (name, json) = (pod.name_any(), json!(pod));
        let image = json["spec"]["containers"][0]["image"].as_str().unwrap();
        match json["spec"]["nodeName"].as_str() {
            None => {}
            Some(_) if pod.metadata.deletion_timestamp.is_some() => {
                let _ = pods
                    .delete(&name, &DeleteParams::default().grace_period(0))
                    .await;
            }
            Some(node) if json["status"]["phase"] == "Running" => {
                seen.push(format!("{node} {}", image.rsplit('/').next().unwrap()));
                continue;
            }
            Some(_) => {
                let _ = pods
                    .patch_status(&name, &Default::default(), &Patch::Merge(&ready))
                    .await;
            }
        }
        seen.push("waiting".into());
    }
    seen.sort();
    Ok(seen)
}

/// Runs Pods until each of `nodes` has both services at `tag`, and there is no other Pod, not even
/// a Pending one.
async fn settle(cluster: &Cluster, tag: &str, nodes: &[&str]) -> Result<()> {
    let pair = |node| COMPONENTS.map(|component| format!("{node} {component}-svc:{tag}"));
    let wanted = Vec::from_iter(nodes.iter().flat_map(pair));
    eventually(&format!("{tag} to run on {nodes:?}"), async || {
        let seen = run_pods(cluster).await?;
        ensure!(seen == wanted, "{seen:?}");
        Ok(())
    })
    .await
}

/// `helm upgrade --install --wait` to `tag`, which must end on `nodes`. Returns the fewest Pods of
/// a service that were ever running at once.
async fn roll_out(
    cluster: &Cluster,
    tag: &str,
    mut values: Value,
    nodes: &[&str],
) -> Result<usize> {
    values["image"] = json!({ "tag": tag });
    let words = ["upgrade", "--install", "--wait", &as_admin(cluster)];
    let mut fewest = usize::MAX;
    let kubelets = eventually("Helm to finish", async || {
        let seen = run_pods(cluster).await?;
        for component in COMPONENTS {
            fewest = fewest.min(seen.iter().filter(|it| it.contains(component)).count());
        }
        bail!("{seen:?}")
    });
    tokio::select! {
        output = helm(&words, &values) => output?.success().map(drop)?,
        timed_out = kubelets => timed_out?,
    }
    settle(cluster, tag, nodes).await?;
    Ok(fewest)
}

/// The provider's Pods, and its `--replicas`, as they would be installed.
async fn replicas(words: &[&str], values: Value) -> Result<(Option<u64>, u64)> {
    let kind = values["kind"].as_str().unwrap_or("Deployment").to_owned();
    let objects = render(words, values).await?;
    let spec = &find(&objects, &kind, "bulkhead-provider")["spec"];
    let mut args = texts(&spec["template"]["spec"]["containers"][0]["args"]);
    let flag = args.find_map(|arg| arg.strip_prefix("--replicas="));
    Ok((spec["replicas"].as_u64(), flag.unwrap().parse()?))
}

#[tokio::test]
async fn the_defaults_follow_the_control_plane_and_leave_no_pod_pending() -> Result<()> {
    let cluster = Cluster::start().await?;
    let controllers = [
        "--controllers=deployment,replicaset,daemonset,disruption,garbagecollector",
        "--controller-start-interval=0",
    ];
    let _manager = start(&cluster, Tool::KubeControllerManager, &controllers)?;
    let _scheduler = start(&cluster, Tool::KubeScheduler, &[])?;
    cluster
        .create_all([control_plane("a", ""), node("worker")])
        .await?;
    for tag in ["first", "second"] {
        roll_out(&cluster, tag, json!({}), &["a"]).await?;
    }

    cluster
        .create_all([control_plane("b", "true"), control_plane("c", "")])
        .await?;
    a_lone_provider_returns_to_its_controller(&cluster).await?;
    let three = ["a", "b", "c"];
    roll_out(&cluster, "second", json!({}), &three).await?;
    assert_eq!(roll_out(&cluster, "third", json!({}), &three).await?, 2);

    cluster
        .patch("a", json!({ "spec": { "unschedulable": true } }))
        .await?;
    roll_out(&cluster, "third", json!({}), &["b", "c"]).await?;

    roll_out(&cluster, "fourth", json!({ "kind": "DaemonSet" }), &three).await?;
    cluster.create(control_plane("d", "")).await?;
    settle(&cluster, "fourth", &["a", "b", "c", "d"]).await?;
    only_usable_nodes_count(&cluster).await
}

/// No kubelet ends the old Pod here, and two other Nodes are free.
async fn a_lone_provider_returns_to_its_controller(cluster: &Cluster) -> Result<()> {
    let providers = ListParams::default().labels("app.kubernetes.io/component=provider");
    let old = pods(cluster).list(&providers).await?.items[0].name_any();
    pods(cluster).delete(&old, &Default::default()).await?;
    let node = eventually("the next provider", async || {
        let mut all = pods(cluster).list(&providers).await?.into_iter();
        let next = all.find(|pod| pod.name_any() != old);
        next.and_then(|pod| pod.spec?.node_name)
            .context("no Node yet")
    });
    assert_eq!(node.await?, "a");
    Ok(())
}

/// Adds to a worker, a cordoned control-plane Node and three usable ones.
async fn only_usable_nodes_count(cluster: &Cluster) -> Result<()> {
    let others = [
        control_plane("dead", "").condition("Ready", "Unknown", "NodeStatusUnknown"),
        control_plane("tainted", "").taint("dedicated"),
        control_plane("windows", "").label("kubernetes.io/os", "windows"),
        control_plane("e", "true"),
        control_plane("f", ""),
    ];
    cluster.create_all(others).await?;
    let admin = as_admin(cluster);
    let seeing = ["--dry-run=server", &admin];
    let toleration = json!({ "key": "dedicated", "value": "true" });
    for (values, count) in [
        (json!({}), 5),
        (json!({ "extraTolerations": [toleration] }), 6),
        (json!({ "nodeSelector": { CONTROL_PLANE: "true" } }), 2),
        (json!({ "nodeSelector": { "none": "such" } }), 1),
        (json!({ "controlPlaneOnly": false }), 1),
        // As after --reuse-values from a chart that had no `kind`.
        (json!({ "kind": null, "replicas": 3 }), 3),
    ] {
        assert_eq!(
            replicas(&seeing, values.clone()).await?,
            (Some(count), count),
            "{values}"
        );
    }
    // Eight Nodes have a DaemonSet's Pod or may get one, and one more may join.
    let daemons = json!({ "kind": "DaemonSet", "replicas": 3 });
    assert_eq!(replicas(&seeing, daemons.clone()).await?, (None, 9));
    assert_eq!(replicas(&[], daemons).await?, (None, 8));
    assert_eq!(replicas(&[], json!({})).await?, (Some(1), 1));

    let binding = serde_json::from_value(json!({
        "metadata": { "name": "tenant" },
        "roleRef": { "apiGroup": "", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "User", "name": "tenant" }],
    }))?;
    let bindings = Api::<RoleBinding>::namespaced(cluster.client(), NAMESPACE);
    bindings.create(&Default::default(), &binding).await?;
    let tenant = ["--dry-run=server", &admin, "--kube-as-user=tenant"];
    let provider_only = json!({ "controller": { "enabled": false } });
    let attempt = async || replicas(&tenant, provider_only.clone()).await;
    let counted = eventually("rights in one namespace to be enough", attempt).await?;
    assert_eq!(counted, (Some(1), 1));
    Ok(())
}
