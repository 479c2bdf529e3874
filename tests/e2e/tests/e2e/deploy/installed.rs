//! The chart installed on a real API server, with both binaries run as its Pods would be.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Result, ensure};
use bulkhead_ec2_sim::{ASSUMED_ACCESS_KEY, CLUSTER, Ec2, REGION, State, VPC};
use bulkhead_lab::{
    Authority, Cluster, ClusterOptions, Launch, NodeExt, Port, TestNode, TestService, eventually,
    scratch_dir, until,
};
use k8s_openapi::api::core::v1::{Pod as Workload, Service};
use kube::{Api, api::DeleteParams};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    NAMESPACE, deploy_path, fetch,
    iam::{self, OPT_IN},
    install, on_release,
    pod::{Host, Pod, secret, write_all},
};

const LABEL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/team";

/// As under kubeadm, what Pods trust is valid for the Service's name and not for 127.0.0.1.
async fn cluster_trusted_by_name(ca: &Authority) -> Result<Cluster> {
    let serving = ca.issue(rcgen::CertificateParams::new([
        "kubernetes.default.svc".into()
    ])?)?;
    let (cert, key) = (serving.cert.display(), serving.key.display());
    Cluster::start_with(ClusterOptions {
        args: vec![format!("--tls-sni-cert-key={cert},{key}")],
        ..ClusterOptions::default()
    })
    .await
}

fn lab_values(cluster: &Cluster, ports: &[Port; 3]) -> Value {
    let [controller, provider, tls] = ports.each_ref().map(|port| port.address().port());
    json!({
        "apiServer": { "port": cluster.address().port() },
        "controller": { "adminPort": controller, "extraArgs": ["--node-monitor-period=500ms"] },
        "provider": {
            "adminPort": provider,
            "readShare": 0.5,
            "budget": "write-share = 0.9",
            "extraArgs": ["--refresh-interval=1s"],
        },
        "tls": { "port": tls },
    })
}

/// Credentials come from a projected token, as under kOps.
fn on_ec2(ec2: &Ec2, mut values: Value) -> Value {
    values["cloud"] = json!({
        "region": REGION,
        "endpoint": ec2.url(),
        "config": format!("[Global]\nKubernetesClusterID={CLUSTER}\n"),
        "vpcId": VPC,
        "aws": { "roleArn": "arn:aws:iam::123456789012:role/bulkhead" },
    });
    values["provider"]["env"] = json!([{ "name": "AWS_ENDPOINT_URL", "value": ec2.url() }]);
    values
}

fn ports() -> Result<[Port; 3]> {
    Ok([Port::reserve()?, Port::reserve()?, Port::reserve()?])
}

#[tokio::test]
async fn every_controller_works_with_the_charts_arguments_and_rights() -> Result<()> {
    let (ca, ec2, ports) = (Authority::new("cluster")?, Ec2::start()?, ports()?);
    let cluster = cluster_trusted_by_name(&ca).await?;
    let mut values = on_ec2(&ec2, lab_values(&cluster, &ports));
    values["controllers"] = json!({ "node-ipam": true, "node-labels": true, "node-termination": true, "service": true, "tagging": true });
    values["clusterCidr"] = "2001:db8::/48".into();
    values["tags"] = json!({ "owner": "platform team", "tier": "1" });
    install(&cluster, &values).await?;
    iam::enforce(&ec2, &iam::shipped()?)?;
    let table = ec2.add_route_table();
    let delegated = ec2.launch_with(|it| {
        it.interfaces[0]
            .ipv6_prefixes
            .push("2001:db8:1:1::/80".into());
        it.tag(LABEL_TAG, "blue");
        it.tag(OPT_IN, "true");
    });
    let routed = ec2.launch();
    let two_interfaces = ec2.launch_with(|it| {
        it.add_interface(0, 1);
    });
    let ca_file = ca.cert();
    let host = Host::new(&cluster, &ca_file)?;
    let provider = host.start("provider").await?;
    let controller = host.start("controller").await?;

    let nodes = [
        TestNode::joining(&delegated),
        TestNode::joining(&routed).pod_cidr("2001:db8:0:2::/64"),
        TestNode::joining(&two_interfaces).pod_cidr("2001:db8:0:3::/64"),
        TestNode::named("stray").uninitialized(),
    ];
    cluster.create_all(nodes).await?;
    let name = &delegated.private_dns_name;
    eventually(
        "cloud-node, node-ipam, node-labels, route and tagging",
        async || {
            let node = cluster.wait_joined(name).await?;
            ensure!(node.pod_cidrs() == ["2001:db8:1:1::/80"], "no pod CIDR");
            ensure!(node.label("team") == Some("blue"), "no label");
            ensure!(node.metadata.finalizers.is_some(), "no finalizer");
            let node = cluster.node(&routed.private_dns_name).await?;
            ensure!(
                node.condition_status("NetworkUnavailable") == Some("False"),
                "no network"
            );
            ensure!(
                ec2.routes(&table).contains_key("2001:db8:0:2::/64"),
                "no route"
            );
            let primary = &ec2.instance(&two_interfaces.id).unwrap().interfaces[0];
            ensure!(!primary.source_dest_check, "no forwarding");
            let tags = ec2.instance(&routed.id).unwrap().tags;
            ensure!(
                tags.get("owner").is_some_and(|it| it == "platform team"),
                "no tag"
            );
            ensure!(!cluster.events("stray").await?.is_empty(), "no Event");
            Ok(())
        },
    )
    .await?;
    let report = host.run_test().await?.success()?;
    for action in ["CreateRoute", "TerminateInstances"] {
        assert!(report.contains(&format!("{action}: allowed")), "{report}");
    }

    serve_a_service(&cluster, &host).await?;

    ec2.terminate(&routed.id);
    cluster.set_ready(&routed.private_dns_name, false).await?;
    cluster.wait_deleted(&routed.private_dns_name).await?;
    let unrouted = || !ec2.routes(&table).contains_key("2001:db8:0:2::/64");
    until("the route to go", unrouted).await?;
    drain(&cluster, name).await?;
    let ending = || ec2.instance(&delegated.id).unwrap().state != State::Running;
    until("the termination", ending).await?;
    ec2.terminate(&delegated.id);
    cluster.wait_deleted(name).await?;

    let account = format!("system:serviceaccount:{NAMESPACE}:bulkhead-controller");
    let mut requests = cluster.requests()?;
    requests.retain(|request| request.user == account);
    assert!(requests.iter().any(|it| it.resource == "pods/eviction"));
    requests.retain(|request| request.code == 403);
    assert!(requests.is_empty(), "{requests:?}");
    let mut calls = ec2.requests();
    calls.retain(|call| {
        matches!(
            call.error_code(),
            Some("UnauthorizedOperation" | "AccessDenied")
        )
    });
    assert!(calls.is_empty(), "{calls:?}");
    let read = &ec2.requests_for("DescribeInstances")[0];
    assert!(read.headers["authorization"].contains(ASSUMED_ACCESS_KEY));
    named_metrics_are_exported([&provider, &controller]).await?;
    uninstalling_frees_the_lease(&cluster, &controller).await
}

/// In a namespace where the controller has no Role, and with `bulkheadctl` as in its container.
async fn serve_a_service(cluster: &Cluster, host: &Host<'_>) -> Result<()> {
    let services = Api::namespaced(cluster.client(), "kube-public");
    let web = Service::from(TestService::nlb("web").edit(|it| it.metadata.namespace = None));
    services.create(&Default::default(), &web).await?;
    let explain = ["explain", "service/web", "--namespace=kube-public"];
    eventually("its address and its Event", async || {
        let said = host.exec("controller", &explain).await?.success()?;
        let is_done = said.contains("is as it asks") && said.contains("EnsuredLoadBalancer");
        ensure!(is_done, "{said}");
        Ok(())
    })
    .await?;
    let listed = host.exec("controller", &["load-balancers"]).await?;
    assert!(listed.success()?.contains("kube-public/web  in-use"));
    let doctor = host.exec("controller", &["doctor", "--skip=nodes"]).await?;
    assert!(doctor.success()?.contains("services: none of 1 is stuck"));
    services.delete("web", &Default::default()).await?;
    eventually("the Service to go", async || {
        ensure!(services.get_opt("web").await?.is_none());
        Ok(())
    })
    .await
}

/// Helm is done before the kubelet stops the leader.
async fn uninstalling_frees_the_lease(cluster: &Cluster, leader: &Pod) -> Result<()> {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let is_held = async || {
        let lease = fetch(cluster, &format!("{leases}/cloud-controller-manager")).await?;
        let holder = lease["spec"]["holderIdentity"].as_str();
        anyhow::Ok(holder.is_some_and(|it| !it.is_empty()))
    };
    let said = on_release(cluster, &["uninstall"]).await?;
    let kept = BTreeSet::from_iter(said.lines().filter(|line| line.starts_with('[')));
    let expected = [
        "[Role] bulkhead-controller-lease",
        "[RoleBinding] bulkhead-controller-lease",
        "[ServiceAccount] bulkhead-controller",
    ];
    assert_eq!(kept, expected.into());
    assert!(is_held().await?);
    leader.service.terminate().await?;
    assert!(!is_held().await?);

    // A new release adopts what was kept, and a dry run takes its rights away.
    install(cluster, &json!({ "dryRun": true })).await?;
    let roles = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles");
    let role = fetch(cluster, &format!("{roles}/bulkhead-controller-lease")).await?;
    assert!(role["rules"].is_null(), "{role}");
    Ok(())
}

/// Deletes the Node under a Pod that has a volume, and ends the Pod once it is evicted.
async fn drain(cluster: &Cluster, node: &str) -> Result<()> {
    let pods = Api::<Workload>::namespaced(cluster.client(), "kube-public");
    let pod = serde_json::from_value(json!({
        "metadata": { "name": "app" },
        "spec": {
            "nodeName": node,
            "containers": [{ "name": "app", "image": "app" }],
            "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }],
        },
    }))?;
    pods.create(&Default::default(), &pod).await?;
    cluster.delete(node).await?;
    eventually("the eviction", async || {
        ensure!(
            pods.get("app").await?.metadata.deletion_timestamp.is_some(),
            "not yet"
        );
        Ok(())
    })
    .await?;
    pods.delete("app", &DeleteParams::default().grace_period(0))
        .await?;
    Ok(())
}

async fn named_metrics_are_exported(pods: [&Pod; 2]) -> Result<()> {
    let mut exported = BTreeSet::new();
    for pod in pods {
        exported.extend(pod.metrics().await?.families());
    }
    let name = Regex::new("bulkhead_[a-z0-9_]+")?;
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = fs::read_to_string(deploy_path("chart/files").join(file))?;
        let named = name
            .find_iter(&text)
            .map(|it| it.as_str().trim_end_matches("_bucket"));
        let (found, missing): (Vec<_>, Vec<_>) = named.partition(|it| exported.contains(*it));
        assert!(
            missing.is_empty() && !found.is_empty(),
            "{file}: {missing:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn issued_certificates_admit_the_controller_and_a_reader_across_upgrades() -> Result<()> {
    let (ca, ec2, ports) = (Authority::new("cluster")?, Ec2::start()?, ports()?);
    let cluster = cluster_trusted_by_name(&ca).await?;
    let mut values = on_ec2(&ec2, lab_values(&cluster, &ports));
    values["socket"] = json!({ "enabled": false });
    values["tls"]["enabled"] = true.into();
    values["tls"]["clients"] = json!([{ "name": "autoscaler", "namespace": "default" }]);
    install(&cluster, &values).await?;
    let ca_file = ca.cert();
    let (one, another) = (
        Host::new(&cluster, &ca_file)?,
        Host::new(&cluster, &ca_file)?,
    );
    let _provider = one.start("provider").await?;
    let _controller = another.start("controller").await?;
    let instance = ec2.launch_with(|it| it.tag(OPT_IN, "true"));
    cluster.create(TestNode::joining(&instance)).await?;
    cluster.wait_joined(&instance.private_dns_name).await?;
    another.run_test().await?.success()?;

    // The provider keeps the first install's files, so this passes only if the CA is kept.
    install(&cluster, &values).await?;
    let scratch = scratch_dir()?;
    let files = secret(&cluster, "default", "bulkhead-client-autoscaler").await?;
    write_all(scratch.path().to_str().unwrap(), files)?;
    let reader = || as_client(scratch.path(), &ports[2]);
    reader()
        .args(["get", &instance.id])
        .run()
        .await?
        .success()?;
    let write = reader()
        .args(["terminate", "--yes", &instance.id])
        .run()
        .await?;
    assert!(write.stderr.contains("PermissionDenied"), "{write:?}");
    Ok(())
}

fn as_client(secret: &Path, port: &Port) -> Launch {
    Launch::bare("bulkheadctl")
        .env("BULKHEAD_PROVIDER_ENDPOINT", format!("https://{port}"))
        .env(
            "BULKHEAD_PROVIDER_TLS_SERVER_NAME",
            "bulkhead-provider.kube-system.svc",
        )
        .env("BULKHEAD_PROVIDER_TLS_CERT", secret.join("tls.crt"))
        .env("BULKHEAD_PROVIDER_TLS_KEY", secret.join("tls.key"))
        .env("BULKHEAD_PROVIDER_TLS_CA", secret.join("ca.crt"))
}
