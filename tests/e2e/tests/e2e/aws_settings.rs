//! How the provider starts on AWS: its settings, the metadata service and credentials.

use anyhow::{Result, ensure};
use bulkhead_ec2_sim::{ASSUMED_ACCESS_KEY, CLUSTER, Ec2, Fault, INSTANCE_ACCESS_KEY, Imds, VPC};
use bulkhead_lab::{Launch, Port, eventually};

use crate::ask::{Asker, by_id, by_name, refusal};

pub const ROLE: &str = "arn:aws:iam::210987654321:role/provider";

pub fn with_metadata(launch: Launch, url: &str) -> Launch {
    launch
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", url)
        .without_env("AWS_EC2_METADATA_DISABLED")
}

pub fn without_keys(launch: Launch) -> Launch {
    launch
        .without_env("AWS_ACCESS_KEY_ID")
        .without_env("AWS_SECRET_ACCESS_KEY")
}

pub fn reads_signed_by(ec2: &Ec2) -> Vec<String> {
    let requests = ec2.requests_for("DescribeInstances");
    let keys = requests.iter().filter_map(|request| request.access_key());
    keys.map(str::to_owned).collect()
}

#[tokio::test]
async fn a_bad_setting_ends_the_start_with_its_name_and_the_fix() -> Result<()> {
    let ec2 = Ec2::start()?;
    let imds = Imds::start(&ec2.launch())?;
    // The metadata service stays turned off, so this must go unused.
    let launch = || Launch::provider(&ec2).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", imds.url());
    let config = |lines| launch().cloud_config(format!("[Global]\n{lines}\n"));
    let nobody = Port::reserve()?;
    let unanswered = with_metadata(launch(), &format!("http://{nobody}"));
    for (launch, named, fix) in [
        (launch().arg("--vpc=1"), "--vpc", "--vpc-id"),
        (launch().arg("--vpc-id=1"), "--vpc-id", "like vpc-"),
        (
            launch().arg("--cloud-endpoint=ec2"),
            "--cloud-endpoint",
            "like https://",
        ),
        (
            launch().arg("--cloud-config=lost"),
            "--cloud-config lost",
            "readable",
        ),
        (
            config("NodeIPFamilies = ipv5"),
            "line 2: NodeIPFamilies",
            "ipv4 or ipv6",
        ),
        (config("\nZone: a"), "line 3", "Key = value"),
        (
            launch().without_env("AWS_REGION"),
            "no region",
            "AWS_REGION",
        ),
        (
            launch().without("--cluster-id"),
            "no cluster ID",
            "--cluster-id",
        ),
        (
            unanswered.without_env("AWS_REGION"),
            "did not answer",
            "AWS_REGION",
        ),
    ] {
        let printed = refusal(launch).await?;
        assert!(
            printed.contains(named) && printed.contains(fix),
            "{printed}"
        );
    }
    assert_eq!((ec2.total_calls(), imds.requests().len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn check_config_prints_the_settings_and_calls_nothing() -> Result<()> {
    let ec2 = Ec2::start()?;
    let imds = Imds::start(&ec2.launch())?;
    let launch = with_metadata(Launch::provider(&ec2), &imds.url())
        .without("--vpc-id")
        .without_env("AWS_REGION")
        .file("aws", "[default]\nregion = eu-west-3\n")
        .env("AWS_CONFIG_FILE", "{dir}/aws")
        .cloud_config(format!("[Global]\nRoleARN = {ROLE}\nRouteTable = rtb-1\n"));

    let output = launch.arg("--check-config").run().await?;

    let printed = output.stderr.clone() + &output.success()?;
    for text in [
        "eu-west-3",
        ROLE,
        "line 3",
        "nearest known one is RouteTableID",
    ] {
        assert!(printed.contains(text), "{printed}");
    }
    assert!(!printed.contains("lab-secret"), "{printed}");
    assert_eq!((ec2.total_calls(), imds.requests().len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn the_metadata_service_is_asked_only_for_what_is_not_given() -> Result<()> {
    let ec2 = Ec2::start_in("eu-north-1")?;
    let own = ec2.launch();
    let imds = Imds::start(&own)?;
    let launch = with_metadata(Launch::provider(&ec2), &imds.url());

    let given = Asker::start(launch.clone()).await?;
    given.client.get_identity().await?;
    assert_eq!(ec2.total_calls(), 0);
    given.found(by_id(own.provider_id())).await?;
    assert!(imds.requests().is_empty());

    let bare = without_keys(launch.without("--cluster-id").without("--vpc-id"));
    let bare = bare.without_env("AWS_REGION");
    ec2.clear_requests();
    let discovered = Asker::start(bare.clone()).await?;
    let identity = discovered.client.get_identity().await?;
    let found = [identity.region, identity.cluster_id, identity.network_id];
    assert_eq!(found, ["eu-north-1", CLUSTER, VPC]);
    assert_eq!(reads_signed_by(&ec2), [INSTANCE_ACCESS_KEY]);

    ec2.update(&own.id, |it| it.tag("KubernetesCluster", "other"));
    assert!(refusal(bare.clone()).await?.contains("several clusters"));
    ec2.update(&own.id, |it| it.tags.clear());
    assert!(refusal(bare).await?.contains("--cluster-id"));
    Ok(())
}

#[tokio::test]
async fn with_no_vpc_a_name_matches_only_the_clusters_instances() -> Result<()> {
    let ec2 = Ec2::start()?;
    let member = ec2.launch();
    let stranger = ec2.launch_with(|it| it.tags.clear());
    ec2.launch_with(|twin| {
        twin.set_private_ip(member.private_ip().unwrap());
        twin.vpc_id = "vpc-2".into();
        twin.tags.clear();
    });
    let provider = Asker::start(Launch::provider(&ec2).without("--vpc-id")).await?;

    let names = [member.private_dns_name, stranger.private_dns_name];
    let verdicts = provider.verdicts(names.map(by_name)).await;

    assert_eq!(verdicts, [&member.id, "FailedPrecondition"]);
    provider.found(by_name(stranger.id)).await?;
    provider.service.wait_for_log("--vpc-id").await?;
    Ok(())
}

#[tokio::test]
async fn a_role_is_assumed_once_and_names_its_source() -> Result<()> {
    let ec2 = Ec2::start()?;
    let id = ec2.launch().id;
    let source = "arn:aws:eks:us-east-1:210987654321:cluster/lab";
    let config = format!("[Global]\nRoleARN = {ROLE}\nSourceARN = {source}\n");
    let provider = Asker::start(Launch::provider(&ec2).cloud_config(config)).await?;
    ec2.deny("AssumeRole");

    let refused = provider.unknown(by_id(&id)).await?.to_string();
    assert!(
        refused.contains(ROLE) && refused.contains("AccessDenied"),
        "{refused}"
    );

    ec2.allow("AssumeRole");
    ec2.clear_requests();
    for _ in 0..2 {
        eventually("the role", async || provider.found(by_id(&id)).await).await?;
    }
    assert_eq!(reads_signed_by(&ec2), [ASSUMED_ACCESS_KEY; 2]);
    let assumed = ec2.requests_for("AssumeRole");
    assert_eq!(assumed.len(), 1);
    assert_eq!(assumed[0].access_key(), Some("LABKEY"));
    assert_eq!(assumed[0].header("x-amz-source-arn"), Some(source));
    assert_eq!(
        assumed[0].header("x-amz-source-account"),
        Some("210987654321")
    );
    Ok(())
}

#[tokio::test]
async fn a_projected_token_is_traded_at_the_endpoint_in_effect() -> Result<()> {
    let (ec2, from_environment) = (Ec2::start()?, Ec2::start()?);
    let launch = without_keys(Launch::provider(&ec2))
        .env("AWS_ENDPOINT_URL", from_environment.url())
        .env("AWS_ROLE_ARN", ROLE)
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", "{dir}/token")
        .file("token", "projected");
    for (launch, cloud) in [
        (launch.clone(), &ec2),
        (launch.without("--cloud-endpoint"), &from_environment),
    ] {
        let provider = Asker::start(launch).await?;
        provider.found(by_id(cloud.launch().id)).await?;
        let traded = cloud.requests_for("AssumeRoleWithWebIdentity");
        assert_eq!(traded.len(), 1);
        assert_eq!(traded[0].param("WebIdentityToken"), Some("projected"));
        assert_eq!(reads_signed_by(cloud), [ASSUMED_ACCESS_KEY]);
    }
    Ok(())
}

#[tokio::test]
async fn service_overrides_redirect_and_sign_as_told() -> Result<()> {
    let (usual, ec2, sts) = (Ec2::start()?, Ec2::start()?, Ec2::start()?);
    let own = ec2.launch();
    let (usual_imds, imds) = (Imds::start(&own)?, Imds::start(&own)?);
    let section = |service: &str, url: String| {
        format!(
            "[ServiceOverride \"{service}\"]\nService = {service}\nRegion = us-east-1\n\
             URL = {url}\nSigningRegion = corp-1\nSigningName = compute\n"
        )
    };
    let sections = [
        ("ec2", ec2.url()),
        ("STS", sts.url()),
        ("ec2imds", imds.url()),
    ];
    let config = sections.map(|(name, url)| section(name, url)).concat();
    let launch = without_keys(with_metadata(Launch::provider(&usual), &usual_imds.url()))
        .without("--cloud-endpoint")
        .without("--vpc-id")
        .cloud_config(format!("{config}[Global]\nRoleARN = {ROLE}\n"));

    Asker::start(launch).await?.found(by_id(&own.id)).await?;

    assert_eq!((usual.total_calls(), usual_imds.requests().len()), (0, 0));
    assert_eq!(sts.requests()[0].access_key(), Some(INSTANCE_ACCESS_KEY));
    let request = &ec2.requests()[0];
    let signature = request.header("authorization").unwrap();
    assert!(signature.contains("/corp-1/compute/"), "{signature}");
    Ok(())
}

#[tokio::test]
async fn every_attempt_is_the_budgets_whatever_the_sdk_is_told() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = Asker::start(Launch::provider(&ec2).env("AWS_MAX_ATTEMPTS", "9")).await?;
    ec2.inject(Fault::internal_error().times(2));

    provider.found(by_id(ec2.launch().id)).await?;

    let counted = provider.service.metrics().await?;
    assert_eq!(counted.get("bulkhead_cloud_requests_total", &[]), Some(3.0));
    assert_eq!(ec2.total_calls(), 3);
    Ok(())
}

#[tokio::test]
async fn no_secret_reaches_a_log_or_an_error() -> Result<()> {
    let ec2 = Ec2::start()?;
    let own = ec2.launch();
    let imds = Imds::start(&own)?;
    let verbose = Launch::provider(&ec2)
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", imds.url())
        .env("RUST_LOG", "trace");
    let echo = "The signature is wrong.\nx-amz-security-token:assumed-token";
    ec2.inject(Fault::error(403, "SignatureDoesNotMatch", echo).on("DescribeInstances"));
    let helper = "[default]\ncredential_process = echo process-secret >&2 && false\n";
    let assuming = verbose
        .clone()
        .cloud_config(format!("[Global]\nRoleARN = {ROLE}"));
    let with_helper = (without_keys(verbose.clone()).file("aws", helper))
        .env("AWS_CONFIG_FILE", "{dir}/aws")
        .env("PATH", "/usr/bin:/bin");
    for (launch, cause) in [
        (assuming, "The signature is wrong"),
        (with_helper, "external process exited"),
        (without_keys(verbose), "NoCredentials"),
    ] {
        let provider = Asker::start(launch).await?;
        let error = provider.unknown(by_id(&own.id)).await?;
        assert_eq!(error.code(), tonic::Code::FailedPrecondition);
        ensure!(provider.members().await.is_err());
        provider.service.wait_for_log(cause).await?;
        let shown = format!("{error} {}", provider.service.log());
        for secret in [
            "lab-secret",
            "assumed-secret",
            "assumed-token",
            "process-secret",
        ] {
            assert!(!shown.contains(secret), "{shown}");
        }
    }
    assert!(imds.requests().is_empty());
    Ok(())
}
