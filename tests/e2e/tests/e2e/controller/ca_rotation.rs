//! The chart's kubeconfig names the Pod's CA file, which the kubelet rewrites.

use std::fs;

use anyhow::Result;
use bulkhead_lab::{Authority, Lab, Launch};
use serde_json::Value;

#[tokio::test]
async fn a_new_ca_in_the_kubeconfigs_file_is_trusted_without_a_restart() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().start().await?;
    let identity = lab.cluster.controller();
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(identity.kubeconfig())?)?;
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = "ca.crt".into();
    let controller = Launch::controller(&lab.cluster, &provider)
        .file("kubeconfig", kubeconfig.to_string())
        .file("ca.crt", fs::read(Authority::new("retired")?.cert())?)
        .args(["--kubeconfig={dir}/kubeconfig", "--unreachable-grace=1ms"])
        .start()
        .await?;
    controller.wait_for_log("invalid peer certificate").await?;

    fs::copy(&identity.ca, controller.dir().join("ca.crt"))?;
    controller.wait_until_ready().await
}
