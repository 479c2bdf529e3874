//! AWS behind a proxy and a private certificate authority.

mod gateways;

use std::fs;

use anyhow::Result;
use bulkhead_lab::ec2::{ASSUMED_ACCESS_KEY, CONTAINER_ACCESS_KEY, Ec2, INSTANCE_ACCESS_KEY, Imds};
use bulkhead_lab::{Authority, Launch};

use self::gateways::{BASIC, Gateway, USER_AND_PASSWORD};
use crate::ask::{Asker, by_id, refusal};
use crate::aws_settings::{ROLE, reads_signed_by, with_metadata, without_keys};

fn with_bundle(launch: Launch, contents: impl Into<Vec<u8>>) -> Launch {
    (launch.file("ca.pem", contents)).env("AWS_CA_BUNDLE", "{dir}/ca.pem")
}

fn with_token(launch: Launch) -> Launch {
    without_keys(launch)
        .env("AWS_ROLE_ARN", ROLE)
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", "{dir}/token")
        .file("token", "projected")
}

fn through(launch: Launch, proxy: &Gateway, user_and_password: &str) -> Launch {
    let url = format!("http://{user_and_password}@{}", proxy.address);
    launch.env("HTTP_PROXY", &url).env("HTTPS_PROXY", &url)
}

#[tokio::test]
async fn the_ca_bundle_is_trusted_for_ec2_and_sts_however_it_was_saved() -> Result<()> {
    let (ec2, authority, other) = (
        Ec2::start()?,
        Authority::new("corp")?,
        Authority::new("other")?,
    );
    let id = ec2.launch().id;
    let front = Gateway::tls(&authority, ec2.address()).await?;
    let launch = Launch::provider_at(&format!("https://{}", front.address));
    let (pem, others) = (
        fs::read_to_string(authority.cert())?,
        fs::read_to_string(other.cert())?,
    );

    let from_windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(from_windows.encode_utf16().flat_map(u16::to_le_bytes));
    for launch in [
        with_bundle(
            launch.clone(),
            format!("# Ours is last.\n{others}\n{}", pem.trim()),
        ),
        with_bundle(launch.clone(), utf16).cloud_config(format!("[Global]\nRoleARN = {ROLE}")),
        with_bundle(with_token(launch.clone()), from_windows).without("--cloud-endpoint"),
        // The system's authorities still count.
        with_bundle(launch.clone(), &*others).env("SSL_CERT_FILE", authority.cert()),
    ] {
        Asker::start(launch).await?.found(by_id(&id)).await?;
    }
    let assumed = ["AssumeRole", "AssumeRoleWithWebIdentity"].map(|action| ec2.calls(action));
    assert_eq!(assumed, [1, 1]);

    let distrustful = Asker::start(with_bundle(launch, others)).await?;
    let error = distrustful.client.list_routes().await.unwrap_err();
    assert!(error.to_string().contains("UnknownIssuer"), "{error}");
    Ok(())
}

#[tokio::test]
async fn an_unusable_ca_bundle_ends_the_start_with_its_cause() -> Result<()> {
    let (ec2, authority) = (Ec2::start()?, Authority::new("corp")?);
    let pem = fs::read_to_string(authority.cert())?;
    let launch = || Launch::provider(&ec2).arg("--check-config");
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (launch, cause) in [
        (launch().env("AWS_CA_BUNDLE", "lost.pem"), "No such file"),
        (with_bundle(launch(), ""), "BEGIN CERTIFICATE"),
        (
            with_bundle(launch(), fs::read(authority.server()?.key)?),
            "BEGIN CERTIFICATE",
        ),
        (with_bundle(launch(), &pem[..200]), "number 1 is damaged"),
        (
            with_bundle(launch(), pem.clone() + junk),
            "number 2 is damaged",
        ),
    ] {
        let printed = refusal(launch).await?;
        assert!(
            printed.contains("AWS_CA_BUNDLE") && printed.contains(cause),
            "{printed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn ec2_and_sts_go_through_the_proxy_whose_password_is_never_shown() -> Result<()> {
    let (ec2, authority) = (Ec2::start()?, Authority::new("corp")?);
    let id = ec2.launch().id;
    let front = Gateway::tls(&authority, ec2.address()).await?;
    let proxy = Gateway::proxy(front.address).await?;
    let launch = with_token(Launch::provider_at(&format!("https://{}", front.address)))
        .without("--cloud-endpoint")
        .env("AWS_CA_BUNDLE", authority.cert())
        .env("RUST_LOG", "trace");
    let proxied = through(launch.clone(), &proxy, USER_AND_PASSWORD);

    let excepted = Asker::start(proxied.clone().env("NO_PROXY", "a.example, 127.0.0.0/8")).await?;
    excepted.found(by_id(&id)).await?;
    assert!(proxy.asked().is_empty());

    let provider = Asker::start(proxied.clone()).await?;
    provider.found(by_id(&id)).await?;
    let tunnel = format!("CONNECT {}", front.address);
    assert_eq!(proxy.asked(), [&*tunnel, &tunnel]);

    let refused = Asker::start(through(launch, &proxy, "corp:shut-sesame")).await?;
    let error = refused.unknown(by_id(&id)).await?.to_string();
    assert!(error.contains("proxy authorization required"), "{error}");

    let checked = proxied.arg("--check-config").run().await?;
    let logs = [provider.service.log(), refused.service.log()];
    for shown in logs
        .into_iter()
        .chain([error, checked.stdout, checked.stderr])
    {
        assert!(
            !shown.contains("sesame") && !shown.contains(BASIC),
            "{shown}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_metadata_service_and_the_container_endpoint_pass_the_proxy_by() -> Result<()> {
    let ec2 = Ec2::start()?;
    let own = ec2.launch();
    let (imds, proxy) = (Imds::start(&own)?, Gateway::proxy(ec2.address()).await?);
    let launch = without_keys(Launch::provider(&ec2)).env("RUST_LOG", "trace");
    let launch = through(launch, &proxy, USER_AND_PASSWORD);
    let on_instance = with_metadata(launch.clone(), &imds.url())
        .without_env("AWS_REGION")
        .without("--cluster-id");
    let in_container = launch.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", imds.container_url());
    let by_profile = |launch: &Launch, source: &str| {
        let profile = format!("[default]\nrole_arn = {ROLE}\ncredential_source = {source}\n");
        (launch.clone().file("aws", profile)).env("AWS_CONFIG_FILE", "{dir}/aws")
    };
    for (launch, key) in [
        (
            by_profile(&on_instance, "Ec2InstanceMetadata"),
            ASSUMED_ACCESS_KEY,
        ),
        (
            by_profile(&in_container, "EcsContainer"),
            ASSUMED_ACCESS_KEY,
        ),
        (on_instance, INSTANCE_ACCESS_KEY),
        (in_container, CONTAINER_ACCESS_KEY),
    ] {
        ec2.clear_requests();
        let provider = Asker::start(launch).await?;
        provider.found(by_id(&own.id)).await?;
        assert_eq!(reads_signed_by(&ec2)[0], key);
        for request in ec2.requests() {
            assert!(
                request.header("proxy-authorization").is_some(),
                "{request:?}"
            );
        }
        let log = provider.service.log();
        assert!(!log.contains("sesame") && !log.contains(BASIC), "{log}");
    }
    let (asked, to_the_cloud) = (proxy.asked(), format!("POST {}/", ec2.url()));
    assert!(asked.iter().all(|it| *it == to_the_cloud), "{asked:?}");
    Ok(())
}
