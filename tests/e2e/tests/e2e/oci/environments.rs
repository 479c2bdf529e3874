//! Regions, realms, proxies, private CAs and workload identity.

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::oci::{
    COMPARTMENT, Gateway, OAUTH_CLIENT, Oci, REGION, SERVICE_ACCOUNT_TOKEN, VCN,
};
use serde_json::json;

use crate::ask::{Asker, by_id};

const NEW_REALM: &str = "ocid1.compartment.oc99..cluster";

/// Puts the provider's own instance and one other in a realm that the provider does not know.
fn move_to_a_new_realm(oci: &Oci) -> String {
    let own = json!({
        "compartmentId": NEW_REALM, "region": "xx-new-1", "canonicalRegionName": "xx-new-1",
        "regionInfo": {"realmKey": "oc99", "realmDomainComponent": "realm.test", "regionKey": "XNW"},
    });
    oci.with(|tenancy| tenancy.own_instance = own);
    let instance = oci.launch_with(|it| {
        (it.id, it.compartment) = ("ocid1.instance.oc99.xnw.a".into(), NEW_REALM.into());
    });
    instance.id
}

/// A provider with no endpoint, which has only the gateway to go through.
fn behind(gateway: &Gateway, oci: &Oci, config: &str) -> Launch {
    let proxy = format!("http://user:pass%40word@{}", gateway.address);
    Launch::oci_provider(oci)
        .without("--cloud-endpoint")
        .cloud_config(config)
        .file("ca.pem", gateway.authority.clone())
        .env("HTTP_PROXY", &proxy)
        .env("HTTPS_PROXY", &proxy)
}

fn targets(gateway: &Gateway) -> Vec<String> {
    let heads = gateway.heads();
    let mut targets = Vec::from_iter(heads.iter().filter_map(|it| it.split(' ').nth(1)));
    targets.sort();
    targets.dedup();
    targets.into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn an_instance_principal_takes_its_region_from_the_metadata_service() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    for (region, warnings) in [("eu-frankfurt-1", 1), ("<region>", 1), ("PHX", 0)] {
        let config = oci.cloud_config().replace(REGION, region);
        let config = config + "  useInstancePrincipals: true\nregionKey: fra\n";
        let provider = Asker::start(Launch::oci_provider(&oci).cloud_config(config)).await?;

        assert_eq!(provider.client.get_identity().await?.region, REGION);
        let queries = [by_id(&id), by_id("ocid1.instance.oc1.fra.a")];
        assert_eq!(provider.verdicts(queries).await, [&id, "InvalidArgument"]);
        let said = provider.service.log_lines("auth.region is ignored");
        assert_eq!(said.len(), warnings, "{region}");
    }
    Ok(())
}

#[tokio::test]
async fn an_api_key_takes_what_its_file_lacks_from_the_metadata_service() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let config = (oci.cloud_config().replace(REGION, "")).replace(COMPARTMENT, "");
    let provider = Asker::start(Launch::oci_provider(&oci).cloud_config(config)).await?;

    assert_eq!(provider.client.get_identity().await?.region, REGION);
    assert_eq!(provider.members().await?, [id]);
    assert_eq!(oci.calls("CreateSecurityToken"), 0);
    Ok(())
}

#[tokio::test]
async fn a_new_realm_is_reached_through_a_proxy_with_a_private_ca() -> Result<()> {
    let oci = Oci::start()?;
    let id = move_to_a_new_realm(&oci);
    for ca_variable in ["OCI_DEFAULT_CERTS_PATH", "SSL_CERT_FILE"] {
        let gateway = Gateway::to(&oci).await?;
        let launch = behind(&gateway, &oci, "useInstancePrincipals: true");
        let provider = Asker::start(launch.env(ca_variable, "{dir}/ca.pem")).await?;

        assert_eq!(provider.found(by_id(&id)).await?.id, id);

        // The metadata service is not among them.
        let hosts = [
            "auth.xx-new-1.realm.test:443",
            "iaas.xx-new-1.realm.test:443",
        ];
        assert_eq!(targets(&gateway), hosts);
        assert!((gateway.heads().iter()).all(|it| it.contains("Basic dXNlcjpwYXNzQHdvcmQ=")));
    }
    Ok(())
}

#[tokio::test]
async fn variables_name_the_realm_the_token_service_and_the_hosts_to_call_directly() -> Result<()> {
    let oci = Oci::start()?;
    let id = move_to_a_new_realm(&oci);
    oci.with(|tenancy| tenancy.own_instance["regionInfo"] = json!({"regionKey": "XNW"}));
    let (gateway, stranger) = (Gateway::to(&oci).await?, Gateway::to(&oci).await?);
    let launch = behind(&gateway, &oci, "useInstancePrincipals: true")
        .file("other.pem", stranger.authority.clone())
        .env("OCI_DEFAULT_REALM", "given.test")
        .env("OCI_SDK_AUTH_CLIENT_REGION_URL", oci.url())
        .env("NO_PROXY", "127.0.0.1");
    let trusting = |file| Asker::start(launch.clone().env("OCI_DEFAULT_CERTS_PATH", file));

    trusting("{dir}/ca.pem").await?.found(by_id(&id)).await?;
    assert_eq!(targets(&gateway), ["iaas.xx-new-1.given.test:443"]);

    let error = trusting("{dir}/other.pem")
        .await?
        .unknown(by_id(&id))
        .await?;
    assert!(error.to_string().contains("certificate"), "{error}");
    Ok(())
}

#[tokio::test]
async fn workload_identity_trades_the_pods_token_by_a_secret_or_as_the_instance() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let config = format!(
        "useWorkloadIdentity: true\nauth: {{region: {REGION}}}\ncompartment: {COMPARTMENT}\nvcn: {VCN}"
    );
    let launch = Launch::oci_provider(&oci)
        .cloud_config(config)
        .file("token", format!("{SERVICE_ACCOUNT_TOKEN}\n"))
        .env("RUST_LOG", "trace")
        .env("OCI_WORKLOAD_IDENTITY_DOMAIN_URL", oci.url())
        .env("OCI_WORKLOAD_IDENTITY_RESOURCE_TYPE", "pod")
        .env("OCI_WORKLOAD_IDENTITY_TOKEN_PATH", "{dir}/token");
    let by_secret = (launch.clone())
        .env("OCI_WORKLOAD_IDENTITY_CLIENT_ID", OAUTH_CLIENT.0)
        .env("OCI_WORKLOAD_IDENTITY_CLIENT_SECRET", OAUTH_CLIENT.1);
    let calls = || ["ExchangeToken", "CreateSecurityToken"].map(|it| oci.calls(it));

    let provider = Asker::start(by_secret.clone()).await?;
    provider.found(by_id(&id)).await?;
    oci.with(|tenancy| tenancy.revoke_tokens());
    provider.found(by_id(&id)).await?;
    assert_eq!((calls(), oci.calls("Metadata")), ([2, 0], 0));
    let log = provider.service.log();
    assert!(!log.contains(OAUTH_CLIENT.1) && !log.contains(SERVICE_ACCOUNT_TOKEN));

    let signed = "OCI_WORKLOAD_IDENTITY_USE_INSTANCE_PRINCIPAL_FOR_TOKEN_EXCHANGE";
    let provider = Asker::start(launch.env(signed, "true")).await?;
    provider.found(by_id(&id)).await?;
    assert_eq!(calls(), [3, 1]);

    let unmounted = by_secret.env("OCI_WORKLOAD_IDENTITY_TOKEN_PATH", "{dir}/none");
    let error = Asker::start(unmounted).await?.unknown(by_id(&id)).await?;
    assert!(error.to_string().contains("Mount one"), "{error}");
    Ok(())
}
