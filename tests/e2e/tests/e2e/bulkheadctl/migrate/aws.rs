//! From cloud-provider-aws.

use std::fs;

use anyhow::Result;
use bulkhead_lab::ec2::{CLUSTER, REGION, VPC};
use bulkhead_lab::{Lab, Launch, TestNode};
use serde_json::{Value, json};

use super::{
    CONTROL_PLANE, Desk, assert_fails_with_no_steps, assert_order, command_with, not_carried,
};
use crate::bulkheadctl::{assert_one_line_error, json};

/// One control-plane Node, with no route yet.
pub async fn start() -> Result<(Lab, String)> {
    let lab = Lab::start().await?;
    lab.ec2.add_route_table();
    let instance = lab.ec2.launch();
    let node = TestNode::joined(&instance)
        .label(CONTROL_PLANE, "")
        .label("topology.kubernetes.io/region", REGION)
        .pod_cidr("10.244.1.0/24");
    lab.cluster.create(node).await?;
    Ok((lab, instance.private_dns_name))
}

/// As on a workstation, which has credentials and another region, but no metadata service.
pub fn off_the_cluster(lab: &Lab, migrate: Launch) -> Launch {
    migrate
        .env("AWS_ENDPOINT_URL", lab.ec2.url())
        .env("AWS_REGION", "eu-west-2")
        .env("AWS_ACCESS_KEY_ID", "DESKKEY")
        .env("AWS_SECRET_ACCESS_KEY", "desk-secret")
}

pub fn named(lab: &Lab, migrate: Launch) -> Launch {
    off_the_cluster(lab, migrate)
        .arg(format!("--set=cloud.clusterId={CLUSTER}"))
        .arg(format!("--set=cloud.vpcId={VPC}"))
}

pub async fn passing(migrate: Launch) -> Result<Value> {
    let (code, report) = json(migrate).await?;
    assert_eq!(
        (code, &report["dryRun"]["result"]),
        (0, &json!("passed")),
        "{report:#}"
    );
    Ok(report)
}

#[tokio::test]
async fn upstreams_chart_keeps_routes_and_tags_and_nothing_is_changed() -> Result<()> {
    let (lab, _) = start().await?;
    let desk = Desk::new(&lab.cluster)?;
    let anywhere = || desk.migrate_anywhere("values");
    assert_one_line_error(&anywhere().run().await?, 3, "has no DaemonSet");
    desk.install("aws-chart").await?;

    let reader = lab.cluster.controller();
    let migrate = named(&lab, anywhere()).env("KUBECONFIG", "/none");
    let report =
        passing(migrate.arg(format!("--kubeconfig={}", reader.kubeconfig().display()))).await?;
    let expected = json!({
        "cloud": {
            "provider": "aws",
            "region": REGION,
            "aws": { "roleArn": "arn:aws:iam::123456789012:role/ccm", "tokenAudience": "sts.amazonaws.com" },
        },
        "clusterCidr": "10.244.0.0/16",
        "controllers": { "cloud-node": true, "cloud-node-lifecycle": true, "route": true, "service": true, "tagging": true },
        "controller": { "extraArgs": ["--configure-cloud-routes=true"] },
        "lease": { "name": "cloud-controller-manager", "namespace": "kube-system" },
        "tags": { "team": "payments", "backup": "no", "centre": "012" },
    });
    assert_eq!(desk.values("values")?, expected);
    assert_eq!(not_carried(&report), ["--v", "--concurrent-node-syncs"]);
    let changes = report["dryRun"]["report"]["changes"].to_string();
    // The marker is the MD5 of backup=no,centre=012,team=payments, so Helm took each for text.
    for part in ["10.244.1.0/24", "e2c0d2b839ecb558df294aede4a72783"] {
        assert!(changes.contains(part), "{part}: {changes}");
    }
    let account = "system:serviceaccount:aws-chart:bulkhead-provider";
    assert!(report["handOver"][0].to_string().contains(account));
    assert_order(
        &report,
        "handOver",
        &["install", "helm --kubeconfig", "patch", "wait"],
    );
    assert_order(&report, "rollback", &["patch", "uninstall"]);

    let requests = lab.cluster.requests()?;
    let ours = Vec::from_iter(
        requests
            .iter()
            .filter(|it| it.user.ends_with("lab-controller")),
    );
    assert!(!ours.is_empty() && !ours.iter().any(|it| it.is_write()));
    for request in lab.ec2.requests() {
        assert!(!request.is_write() || request.is_dry_run(), "{request:?}");
    }

    let failing = async |migrate: Launch, cause| -> Result<()> {
        assert_fails_with_no_steps(&migrate.run().await?, cause);
        Ok(())
    };
    failing(
        off_the_cluster(&lab, anywhere()),
        "--set cloud.clusterId=ID",
    )
    .await?;
    failing(
        named(&lab, anywhere()).arg("--set=cloud.clusterId=prd"),
        "prd",
    )
    .await?;
    failing(named(&lab, anywhere()).arg("--set=replica=3"), "replica").await?;
    failing(named(&lab, anywhere()).env("PATH", "/none"), "needs helm").await?;
    failing(
        named(&lab, anywhere()).arg("--keep-upstream"),
        "other contents",
    )
    .await?;
    assert_eq!(desk.values("values")?, expected);
    let (code, untried) = json(anywhere().arg("--skip-dry-run")).await?;
    assert_eq!((code, &untried["dryRun"]["result"]), (5, &json!("skipped")));

    let dead = lab.ec2.launch();
    lab.ec2.terminate(&dead.id);
    lab.cluster
        .create(TestNode::joined(&dead).ready(false))
        .await?;
    let output = named(&lab, anywhere()).run().await?;
    assert_eq!(output.code, Some(5), "{output:?}");
    assert!(output.stdout.contains(&dead.private_dns_name), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn kops_and_cluster_api_keep_their_config_and_may_keep_upstream() -> Result<()> {
    let (lab, node) = start().await?;
    let desk = Desk::new(&lab.cluster)?;
    desk.install("kops").await?;
    desk.install("cluster-api").await?;
    let ambiguous = desk.migrate_anywhere("values").run().await?;
    assert_one_line_error(&ambiguous, 2, "in cluster-api, daemonset/");

    let asked = desk.migrate("kops").run().await?;
    assert_one_line_error(&asked, 2, "/etc/kubernetes/cloud.config on its Nodes");
    let config = "[global]\nNodeIPFamilies = ipv4\n";
    let windows = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let report = passing(named(&lab, desk.migrate("kops").cloud_config(config))).await?;
    for saved in [windows.into_bytes(), utf16] {
        // Other values would be refused, since the file is there.
        let again = desk
            .migrate("kops")
            .cloud_config(saved)
            .arg("--skip-dry-run");
        assert_eq!(json(again).await?.0, 5);
    }
    let expected = json!({
        "apiServer": { "host": "127.0.0.1", "port": 443 },
        "cloud": {
            "provider": "aws",
            "region": REGION,
            "config": config,
            "aws": { "roleArn": "arn:aws:iam::123456789012:role/ccm.lab.k8s.local", "tokenAudience": "amazonaws.com" },
        },
        "controllers": { "cloud-node": true, "cloud-node-lifecycle": true, "route": false, "service": true },
        "clusterName": "lab.k8s.local",
        "kind": "DaemonSet",
        "lease": { "name": "bulkhead" },
        "seLinuxOptions": { "type": "spc_t" },
    });
    assert_eq!(desk.values("kops")?, expected);
    assert!(not_carried(&report).contains(&"--cluster-cidr"));
    let narrowing = "controllers to [-service] with `kops edit cluster`";
    assert!(report["handOver"].to_string().contains(narrowing));

    let machine = json!({ "metadata": { "annotations": { "cluster.x-k8s.io/machine": "cp" } } });
    lab.cluster.patch(&node, machine).await?;
    desk.install("services").await?;
    let report = passing(named(&lab, desk.migrate("cluster-api")).arg("--keep-upstream")).await?;
    let expected = json!({
        "cloud": {
            "provider": "aws",
            "region": REGION,
            "config": "[Global]\nNodeIPFamilies=ipv4\nNodeIPFamilies=ipv6\n",
        },
        "controllers": { "cloud-node": true, "cloud-node-lifecycle": true, "route": false },
        "extraTolerations": [{ "key": "CriticalAddonsOnly", "operator": "Exists" }],
        "kind": "DaemonSet",
        "lease": { "name": "bulkhead" },
    });
    assert_eq!(desk.values("cluster-api")?, expected);
    let served = json!({ "count": 2, "services": ["services/classic", "services/network"], "takenOver": false });
    assert_eq!(report["loadBalancers"], served);
    let order = [
        "dryRun=true",
        "--controllers=service",
        "rollout status",
        "helm upgrade",
    ];
    assert_order(&report, "handOver", &order);
    assert_order(&report, "rollback", &["helm uninstall", "wait", "patch"]);
    Ok(())
}

#[tokio::test]
async fn secrets_are_used_and_never_shown_and_the_printed_commands_work() -> Result<()> {
    let (lab, _) = start().await?;
    let desk = Desk::new(&lab.cluster)?;
    desk.install("deployment").await?;
    // Only --context leads to this cluster.
    let kubeconfig = desk.file("kubeconfig");
    fs::copy(lab.cluster.admin().kubeconfig(), &kubeconfig)?;
    desk.shell(&format!(
        "export KUBECONFIG={kubeconfig:?}
         kubectl config rename-context \"$(kubectl config current-context)\" 'our lab'
         kubectl config unset current-context"
    ))
    .await?;
    let migrate = || {
        off_the_cluster(&lab, desk.migrate("deployment"))
            .arg(format!("--kubeconfig={}", kubeconfig.display()))
            .arg("--context=our lab")
    };
    let report = passing(migrate()).await?;
    let from = |secret, key| json!({ "secretKeyRef": { "name": secret, "key": key } });
    let expected = json!({
        "apiServer": { "host": "" },
        "cloud": { "provider": "aws", "region": REGION, "configSecret": { "name": "aws", "key": "conf" } },
        "clusterCidr": "10.244.0.0/16",
        "controlPlaneOnly": false,
        "controllers": { "cloud-node": true, "cloud-node-lifecycle": false, "route": true, "service": true },
        "controller": { "extraArgs": [
            "--route-reconciliation-period=1m",
            "--configure-cloud-routes=true",
            "--controllers=tagging",
            "--tags=owners=a,b",
        ] },
        "extraTolerations": [{ "operator": "Exists", "effect": "NoSchedule" }],
        "lease": { "name": "cloud-controller-manager", "namespace": "kube-system" },
        "nodeSelector": { "pool": "system" },
        "provider": {
            "env": [
                { "name": "AWS_ACCESS_KEY_ID", "valueFrom": from("aws", "id") },
                { "name": "AWS_CONFIG_FILE", "value": "/etc/bulkhead/upstream-aws/profile" },
                { "name": "AWS_SECRET_ACCESS_KEY", "valueFrom": from("bulkhead-from-upstream", "AWS_SECRET_ACCESS_KEY") },
            ],
            "extraVolumes": [{ "name": "upstream-aws", "secret": { "secretName": "aws", "defaultMode": 420 } }],
            "extraVolumeMounts": [{ "name": "upstream-aws", "mountPath": "/etc/bulkhead/upstream-aws", "readOnly": true }],
        },
    });
    assert_eq!(desk.values("deployment")?, expected);
    assert!(not_carried(&report).contains(&"The variable AWS_REGION"));
    let marker_of_the_tag = "13b04a65a79942eef77ef7ab4a74681b";
    assert!(report["dryRun"].to_string().contains(marker_of_the_tag));
    let requests = lab.ec2.requests();
    let keys = Vec::from_iter(requests.iter().map(|it| it.access_key()));
    assert!(
        !keys.is_empty() && keys.iter().all(|key| *key == Some("HIDDENKEYID")),
        "{keys:?}"
    );
    let shown = format!("{report} {:?}", migrate().run().await?);
    assert!(!shown.to_lowercase().contains("hidden"), "{shown}");
    assert_order(
        &report,
        "handOver",
        &["dryRun=true", "--replicas 0", "wait", "upgrade"],
    );
    assert_order(&report, "rollback", &["uninstall", "wait", "--replicas 2"]);

    desk.shell(&command_with(&report, "handOver", "create secret"))
        .await?;
    let read = "kubectl get -n deployment secret bulkhead-from-upstream \
                -o jsonpath={.data.AWS_SECRET_ACCESS_KEY} | base64 -d";
    assert_eq!(desk.shell(read).await?, "hidden 'secret' key");

    fs::remove_file(desk.file("deployment"))?;
    let (_, beside) = json(migrate().args(["--keep-upstream", "--skip-dry-run"])).await?;
    let read = "kubectl get -n deployment deployment ccm -o jsonpath={.spec.template}";
    let before = desk.shell(read).await?;
    desk.shell(&command_with(&beside, "handOver", "patch"))
        .await?;
    let narrowed = desk.shell(read).await?;
    assert_eq!(narrowed.matches("--controllers").count(), 1, "{narrowed}");
    assert!(narrowed.contains("--controllers=service") && !narrowed.contains("lifecycle"));
    assert_one_line_error(&migrate().run().await?, 1, "runs no controller but service");
    desk.shell(&command_with(&beside, "rollback", "patch"))
        .await?;
    assert_eq!(desk.shell(read).await?, before);
    Ok(())
}
