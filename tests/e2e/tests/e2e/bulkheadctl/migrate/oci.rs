//! From Oracle's controller.

use std::fs;

use anyhow::Result;
use bulkhead_lab::oci::Oci;
use bulkhead_lab::{Cluster, Launch, TestNode};
use serde_json::json;

use super::{CONTROL_PLANE, Desk, command_with, not_carried};
use crate::bulkheadctl::{assert_one_line_error, json};

#[tokio::test]
async fn oracles_api_key_stays_in_a_secret() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    let node = TestNode::joining_oci(&oci.launch()).label(CONTROL_PLANE, "");
    cluster.create(node).await?;
    let desk = Desk::new(&cluster)?;
    let config = oci.cloud_config() + "rateLimiter: { rateLimitQPSRead: 20 }\n";
    let file = desk.file("oci.yaml");
    fs::write(&file, &config)?;
    desk.install("oracle").await?;
    let migrate = |namespace| -> Launch {
        desk.migrate(namespace)
            .arg(format!("--set=cloud.endpoint={}", oci.url()))
            .env("OCI_METADATA_BASE_URL", oci.metadata_url())
    };
    assert_one_line_error(&migrate("oracle").run().await?, 1, "which does not exist");
    desk.shell(&format!(
        "kubectl create -n oracle secret generic oci-cloud-controller-manager \
         --from-file=cloud-provider.yaml={file:?}"
    ))
    .await?;
    let values = |secret, lease| {
        json!({
            "cloud": { "provider": "oci", "configSecret": { "name": secret, "key": "cloud-provider.yaml" } },
            "controllers": { "cloud-node": true, "cloud-node-lifecycle": true, "route": false },
            "lease": { "name": lease, "namespace": "kube-system" },
        })
    };

    let (code, report) = json(migrate("oracle")).await?;
    assert_eq!(code, 0, "{report:#}");
    assert!(
        report["dryRun"]["report"]
            .to_string()
            .contains("fault-domain")
    );
    let expected = values("oci-cloud-controller-manager", "cloud-controller-manager");
    assert_eq!(desk.values("oracle")?, expected);
    assert!(not_carried(&report).contains(&"rateLimiter in the cloud-config"));

    desk.install("static-pods").await?;
    let asked = migrate("static-pods").run().await?;
    assert_one_line_error(&asked, 2, "/srv/kubernetes/oci.yaml on its Nodes");
    let copy = format!("--cloud-config={}", file.display());
    let (code, report) = json(migrate("static-pods").arg(copy)).await?;
    assert_eq!(code, 0, "{report:#}");
    assert_eq!(
        desk.values("static-pods")?,
        values("bulkhead-from-upstream", "oci-ccm")
    );
    assert!(!report.to_string().contains("PRIVATE KEY"));
    assert!(
        report["handOver"]
            .to_string()
            .contains("On each of cp-1, cp-2, move")
    );
    desk.shell(&command_with(&report, "handOver", "create secret"))
        .await?;
    let read = r"kubectl get -n static-pods secret bulkhead-from-upstream \
                 -o 'jsonpath={.data.cloud-provider\.yaml}' | base64 -d";
    assert_eq!(desk.shell(read).await?, config);

    // AWS's annotation means nothing here, and only upstream gives out pod CIDRs.
    desk.install("services").await?;
    desk.shell("kubectl set env -n oracle daemonset --all ENABLE_FLEX_CIDR_CONTROLLER=true")
        .await?;
    fs::remove_file(desk.file("oracle"))?;
    let (_, report) = json(migrate("oracle").arg("--skip-dry-run")).await?;
    assert_eq!(report["loadBalancers"]["count"], 3);
    assert_eq!(report["loadBalancers"]["takenOver"], false);
    assert!(report["keepUpstream"][1].to_string().contains("pod CIDRs"));

    let regional_subnet = "loadBalancer: { securityLists: { subnet: a, subnet: a } }";
    fs::write(
        &file,
        format!("useWorkloadIdentity: true\n{regional_subnet}\n"),
    )?;
    desk.shell(&format!(
        "kubectl set env -n oracle daemonset --all OCI_WORKLOAD_IDENTITY_CLIENT_SECRET=hidden \
           OCI_WORKLOAD_IDENTITY_SUBJECT_TOKEN_TYPE=jwt OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM=hidden
         kubectl create -n oracle secret generic oci-cloud-controller-manager --dry-run=client \
           --from-file=cloud-provider.yaml={file:?} -o yaml | kubectl replace -f -"
    ))
    .await?;
    fs::remove_file(desk.file("oracle"))?;
    let (_, report) = json(migrate("oracle").arg("--skip-dry-run")).await?;
    let secret = "OCI_WORKLOAD_IDENTITY_CLIENT_SECRET";
    let expected = json!({
        "env": [
            { "name": secret, "valueFrom": { "secretKeyRef": { "name": "bulkhead-from-upstream", "key": secret } } },
            { "name": "OCI_WORKLOAD_IDENTITY_SUBJECT_TOKEN_TYPE", "value": "jwt" },
            { "name": "OCI_WORKLOAD_IDENTITY_TOKEN_PATH", "value": "/etc/bulkhead/token/token" },
        ],
        "extraVolumes": [{ "name": "token", "projected": { "sources": [{ "serviceAccountToken": { "path": "token" } }] } }],
        "extraVolumeMounts": [{ "name": "token", "mountPath": "/etc/bulkhead/token", "readOnly": true }],
    });
    assert_eq!(desk.values("oracle")?["provider"], expected);
    assert!(
        report["handOver"][1]
            .to_string()
            .contains("oracle:bulkhead-provider trade")
    );
    Ok(())
}
