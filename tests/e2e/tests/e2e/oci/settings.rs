//! Start-up and credentials.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::oci::{COMPARTMENT, Oci, REGION, SUBNET, VCN};
use bulkhead_lab::{Launch, eventually};
use bulkhead_proto::v1::Capability;

use crate::ask::{Asker, by_id, refusal};

const NEW_TOKEN: &str = "CreateSecurityToken";

#[tokio::test]
async fn a_bad_file_stops_the_start_with_the_cause_and_no_secret() -> Result<()> {
    let oci = Oci::start()?;
    let (good, key) = (
        oci.cloud_config() + "  passphrase: hunter2\n",
        oci.user_key(),
    );
    let key_lines: Vec<_> = key.lines().filter(|line| line.len() == 64).collect();
    let launch = |config: String| Launch::oci_provider(&oci).cloud_config(config);
    let check = launch(good.clone()).arg("--check-config").run().await?;
    let mut printed = check.stderr.clone() + &check.success()?;
    assert!(printed.contains(COMPARTMENT), "{printed}");

    for (launch, cause) in [
        (
            launch(good.replace(key_lines[0], "AAAA")),
            "auth.key: not an RSA key",
        ),
        (
            launch(good.replacen("tenancy: ", "# ", 1)),
            "auth.tenancy is missing",
        ),
        (launch(good.replace("key: |", "key: [")), "malformed YAML"),
        (launch(good.replace("\n    ", "\n  ")), "line 10"),
        (
            Launch::oci_provider(&oci).without("--cloud-config"),
            "needs --cloud-config",
        ),
    ] {
        let said = refusal(launch).await?;
        assert!(said.contains(cause), "{said}");
        printed += &said;
    }
    assert!(
        !printed.contains("hunter2") && !key_lines.iter().any(|line| printed.contains(&line[..20]))
    );
    assert!(oci.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_api_key_needs_no_metadata_and_reads_need_no_cluster_id() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let config = (oci.cloud_config().replace("vcn: ", "# ")).replace("routeTables: ", "# ");
    let launch = Launch::oci_provider(&oci)
        .without("--cluster-id")
        .cloud_config(format!("{config}loadBalancer:\n  subnet1: {SUBNET}\n"));
    let provider = Asker::start(launch).await?;

    assert_eq!(provider.members().await?, [id]);
    let identity = provider.client.get_identity().await?;
    assert_eq!(identity.network_id, VCN);
    assert!(identity.capabilities.is_empty());
    assert_eq!(oci.calls("Metadata"), 0);

    let full = Asker::start(Launch::oci_provider(&oci)).await?;
    let capabilities: Vec<_> = full.client.get_identity().await?.capabilities().collect();
    assert_eq!(
        capabilities,
        [
            Capability::Ipv4Routes,
            Capability::Terminate,
            Capability::Tags
        ]
    );
    Ok(())
}

#[tokio::test]
async fn an_instance_principal_finds_its_place_and_renews_its_token() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let launch = Launch::oci_provider(&oci)
        .cloud_config("useInstancePrincipals: true")
        .env("RUST_LOG", "trace");
    let provider = Asker::start(launch.clone()).await?;
    assert_eq!(provider.client.get_identity().await?.region, REGION);

    assert_eq!(provider.members().await?, [id.as_str()]);
    provider.found(by_id(&id)).await?;
    assert_eq!(oci.calls(NEW_TOKEN), 1);

    // A token that OCI stops accepting is replaced, this time by one that is soon due.
    oci.with(|tenancy| {
        tenancy.revoke_tokens();
        tenancy.token_lifetime = Duration::from_secs(6);
    });
    provider.found(by_id(&id)).await?;
    eventually("a third token", async || {
        provider.found(by_id(&id)).await?;
        ensure!(oci.calls(NEW_TOKEN) >= 3);
        Ok(())
    })
    .await?;

    let log = provider.service.log();
    for request in oci.requests() {
        let token = request
            .signature_field("keyId")
            .and_then(|id| id.strip_prefix("ST$"));
        assert!(token.is_none_or(|token| !log.contains(token)));
    }
    oci.with(|tenancy| tenancy.failing.insert("Metadata".into()));
    let printed = refusal(launch).await?;
    assert!(
        printed.contains("the metadata service decides the region"),
        "{printed}"
    );
    Ok(())
}
