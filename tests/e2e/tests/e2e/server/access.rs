use std::{
    fs,
    os::unix::{
        fs::PermissionsExt,
        net::{UnixDatagram, UnixListener, UnixStream},
    },
    path::Path,
};

use anyhow::Result;
use bulkhead_client::{Client, ProviderArgs};
use bulkhead_lab::{
    Authority, Credentials, Launch, Service, ec2::Ec2, eventually, hoard::provider_with_tls,
};
use bulkhead_proto::v1::{
    Access, EnableForwardingRequest, SyncRoutesRequest, TagInstancesRequest,
    TerminateInstancesRequest,
};
use tonic::{
    Code,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

use super::by_id;

async fn start_with_tls(ec2: &Ec2, ca: &Authority) -> Result<Service> {
    provider_with_tls(ec2, ca)?.start().await
}

fn tls_client(provider: &Service, ca: &Path, credentials: Credentials) -> Result<Client> {
    let args = ProviderArgs {
        provider_endpoint: vec![format!("https://{}", provider.tcp_address())],
        provider_tls_cert: Some(credentials.cert),
        provider_tls_key: Some(credentials.key),
        provider_tls_ca: Some(ca.to_owned()),
        ..ProviderArgs::default()
    };
    Ok(Client::new(&args, "test")?)
}

fn tag(provider_id: String) -> TagInstancesRequest {
    TagInstancesRequest {
        provider_ids: vec![provider_id],
        set_tags: [("team".to_owned(), "a".to_owned())].into(),
        ..TagInstancesRequest::default()
    }
}

async fn assert_every_write_is_refused(client: &Client, provider_id: String, reason: &str) {
    let provider_ids = vec![provider_id.clone()];
    let terminate = TerminateInstancesRequest {
        provider_ids: provider_ids.clone(),
        ..TerminateInstancesRequest::default()
    };
    let forward = EnableForwardingRequest {
        provider_ids,
        dry_run: false,
        authority: None,
    };
    let sync = SyncRoutesRequest {
        scope: vec!["100.64.0.0/10".to_owned()],
        ..SyncRoutesRequest::default()
    };
    for error in [
        client.tag_instances(tag(provider_id)).await.err(),
        client.terminate_instances(terminate).await.err(),
        client.enable_forwarding(forward).await.err(),
        client.sync_routes(sync).await.err(),
        client.check_permissions().await.err(),
    ] {
        let error = error.expect("a write was let through");
        assert_eq!(error.code(), Code::PermissionDenied, "{error}");
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_certificate_s_identity_decides_what_it_may_do() -> Result<()> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("ours")?);
    let instance = ec2.launch();
    let provider = start_with_tls(&ec2, &ca).await?;
    let client = |name| tls_client(&provider, &ca.cert(), ca.client(name)?);

    let reader = client("dashboard")?;
    assert_eq!(reader.get_identity().await?.access(), Access::Reader);
    assert_eq!(
        reader.list_instances(Default::default()).await?.instances[0].id,
        instance.id
    );
    assert_every_write_is_refused(&reader, instance.provider_id(), "may only read").await;

    let stranger = client("intruder")?;
    let error = stranger.get_identity().await.unwrap_err();
    assert!(
        error.to_string().contains("\"intruder\" has no access"),
        "{error}"
    );
    assert_eq!(ec2.writes(), 0);

    let writer = client("controller")?;
    assert!(
        writer
            .tag_instances(tag(instance.provider_id()))
            .await?
            .results[0]
            .changed
    );
    let audit = provider.wait_for_log("audit").await?;
    assert!(
        audit.contains("controller") && audit.contains(&instance.id),
        "{audit}"
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_foreign_or_expired_certificate_is_refused_with_the_reason() -> Result<()> {
    let (ec2, ca, other) = (
        Ec2::start()?,
        Authority::new("ours")?,
        Authority::new("other")?,
    );
    let instance = ec2.launch();
    let provider = start_with_tls(&ec2, &ca).await?;
    for (credentials, reason) in [
        (other.client("controller")?, "unknown CA"),
        (ca.expired_client("controller")?, "expired"),
    ] {
        let client = tls_client(&provider, &ca.cert(), credentials)?;
        let error = client.get_identity().await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        provider.wait_for_log(reason).await?;
    }

    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(ca.cert())?));
    let endpoint = Endpoint::from_shared(format!("https://{}", provider.tcp_address()))?;
    let mut anonymous = super::InstanceServiceClient::new(endpoint.tls_config(tls)?.connect_lazy());
    assert!(
        anonymous
            .get_instance(by_id(instance.provider_id()))
            .await
            .is_err()
    );
    provider.wait_for_log("sent no certificate").await?;
    assert_eq!(ec2.total_calls(), 0);
    Ok(())
}

#[tokio::test]
async fn a_new_authority_takes_over_without_a_restart() -> Result<()> {
    let (ec2, old, new) = (
        Ec2::start()?,
        Authority::new("old")?,
        Authority::new("new")?,
    );
    let provider = start_with_tls(&ec2, &old).await?;
    let identify = async |trusted: &Authority, signer: &Authority| {
        let client = tls_client(&provider, &trusted.cert(), signer.client("controller")?)?;
        anyhow::Ok(client.get_identity().await.is_ok())
    };
    assert!(identify(&old, &old).await? && !identify(&new, &new).await?);

    let server = new.server()?;
    fs::copy(server.cert, provider.dir().join("tls.crt"))?;
    assert!(
        identify(&old, &old).await?,
        "half a renewal must not lock anyone out"
    );
    fs::copy(server.key, provider.dir().join("tls.key"))?;
    fs::copy(new.cert(), provider.dir().join("ca.crt"))?;
    assert!(identify(&new, &new).await? && !identify(&new, &old).await?);
    Ok(())
}

#[tokio::test]
async fn plain_tcp_is_read_only_and_on_loopback_only() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instance = ec2.launch();
    let provider = Launch::provider(&ec2).tcp().start().await?;
    let args = ProviderArgs {
        provider_endpoint: vec![format!("http://{}", provider.tcp_address())],
        ..ProviderArgs::default()
    };
    let client = Client::new(&args, "test")?;
    assert_eq!(
        client
            .list_instances(Default::default())
            .await?
            .instances
            .len(),
        1
    );
    assert_every_write_is_refused(&client, instance.provider_id(), "read-only").await;
    assert_eq!(ec2.writes(), 0);

    for address in ["0.0.0.0:0", "[::]:0"] {
        let launch = Launch::provider(&ec2).arg(format!("--listen={address}"));
        let output = launch.arg("--check-config").run().await?;
        assert_eq!(output.code, Some(2));
        assert!(output.stderr.contains("loopback only"), "{}", output.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn the_socket_has_one_owner_at_a_time() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instance = ec2.launch();
    let first = Launch::provider(&ec2).start().await?;
    assert_eq!(
        fs::metadata(first.socket())?.permissions().mode() & 0o777,
        0o660
    );
    let rival = || Launch::provider(&ec2).arg(format!("--listen={}", first.endpoint()));
    let output = rival().run().await?;
    assert_eq!(output.code, Some(1));
    assert!(
        output.stderr.contains("another provider"),
        "{}",
        output.stderr
    );
    let read = async || {
        anyhow::Ok(
            super::instances(first.endpoint())
                .await?
                .get_instance(by_id(&instance.id))
                .await?,
        )
    };
    read().await?;

    first.kill();
    let second = rival().start().await?;
    read().await?;
    assert!(second.terminate().await?.success());

    fs::write(first.socket(), "precious")?;
    assert!(rival().run().await?.stderr.contains("no socket"));
    assert_eq!(fs::read_to_string(first.socket())?, "precious");
    Ok(())
}

#[tokio::test]
async fn a_removed_socket_comes_back_and_another_s_is_left_alone() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instance = ec2.launch();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run/provider.sock");
    let endpoint = format!("unix:{}", path.display());
    let launch = Launch::provider(&ec2).arg(format!("--listen={endpoint}"));
    let answers = async || {
        let mut client = super::instances(endpoint.clone()).await?;
        anyhow::Ok(client.get_instance(by_id(&instance.id)).await?)
    };
    let provider = launch.clone().start().await?;
    fs::remove_file(&path)?;
    eventually("the socket to be back", answers).await?;
    fs::remove_dir_all(folder.path().join("run"))?;
    eventually("its folder to be back", answers).await?;
    assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o660);
    assert!(path.with_added_extension("lock").exists());

    let spare = folder.path().join("spare");
    let _another = UnixListener::bind(&spare)?;
    fs::rename(&spare, &path)?;
    assert_eq!(provider.wait_for_exit().await?.code(), Some(1));
    assert!(provider.log().contains("another program listens on it"));
    UnixStream::connect(&path)?;

    // A live socket that cannot be connected to is not a dead one.
    let _datagrams = UnixDatagram::bind(&spare)?;
    fs::rename(&spare, &path)?;
    assert!(launch.run().await?.stderr.contains("may be using it"));
    UnixDatagram::unbound()?.connect(&path)?;
    Ok(())
}
