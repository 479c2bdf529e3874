//! Sources of credentials that are old, slow or down.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::ec2::{ASSUMED_ACCESS_KEY, Ec2, Fault, Imds, Tokens};
use futures::future::try_join_all;

use crate::ask::{Asker, by_id, refusal};
use crate::aws_settings::{ROLE, reads_signed_by, with_metadata, without_keys};

fn with_role(ec2: &Ec2) -> Launch {
    Launch::provider(ec2).cloud_config(format!("[Global]\nRoleARN = {ROLE}\n"))
}

async fn without_tokens(tokens: Tokens) -> Result<()> {
    let ec2 = Ec2::start()?;
    let own = ec2.launch();
    let imds = Imds::start(&own)?;
    imds.set_tokens(tokens);
    let launch = with_metadata(Launch::provider(&ec2), &imds.url());

    let for_credentials = async {
        let provider = Asker::start(without_keys(launch.clone())).await?;
        provider.unknown(by_id(&own.id)).await
    };
    let (no_region, no_cluster, no_keys) = tokio::try_join!(
        refusal(launch.clone().without_env("AWS_REGION")),
        refusal(launch.clone().without("--cluster-id")),
        for_credentials,
    )?;

    for printed in [no_region, no_cluster] {
        let last = printed.lines().last().unwrap_or_default();
        for text in ["IMDSv2", "AWS_REGION", "--cluster-id", "--vpc-id"] {
            assert!(last.contains(text), "{tokens:?}: {printed}");
        }
    }
    assert!(
        no_keys.to_string().contains("IMDSv2"),
        "{tokens:?}: {no_keys}"
    );
    assert!(imds.requests().iter().all(|it| it.starts_with("PUT")));
    // The advice works.
    Asker::start(launch).await?.found(by_id(&own.id)).await?;
    Ok(())
}

#[tokio::test]
async fn a_metadata_service_without_tokens_is_named_with_the_way_round_it() -> Result<()> {
    let cases = [Tokens::Refused(403), Tokens::Refused(404), Tokens::Lost];
    try_join_all(cases.map(without_tokens)).await?;
    Ok(())
}

#[tokio::test]
async fn a_role_is_renewed_minutes_ahead_and_outlasts_a_fault_of_sts() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.configure(|settings| settings.session_length = Duration::from_secs(280));
    let id = ec2.launch().id;
    let provider = Asker::start(with_role(&ec2)).await?;
    provider.found(by_id(&id)).await?;
    ec2.inject(Fault::internal_error().on("AssumeRole"));
    ec2.clear_requests();

    provider.found(by_id(&id)).await?;
    provider.found(by_id(&id)).await?;

    assert_eq!(ec2.calls("AssumeRole"), 1);
    assert_eq!(reads_signed_by(&ec2), [ASSUMED_ACCESS_KEY; 2]);
    Ok(())
}

#[tokio::test]
async fn the_variant_of_endpoint_reaches_sts_and_an_override_outranks_it() -> Result<()> {
    let ec2 = Ec2::start()?;
    let id = ec2.launch().id;
    let section = |service: &str| {
        format!(
            "[ServiceOverride \"{service}\"]\nService = {service}\nRegion = us-east-1\n\
             URL = {}\nSigningRegion = us-east-1\n",
            ec2.url()
        )
    };
    for (variable, variant) in [
        ("AWS_USE_FIPS_ENDPOINT", "FIPS"),
        ("AWS_USE_DUALSTACK_ENDPOINT", "Dualstack"),
    ] {
        let launch = without_keys(Launch::provider(&ec2).without("--cloud-endpoint"))
            .env(variable, "true")
            .env("AWS_ROLE_ARN", ROLE)
            .env("AWS_WEB_IDENTITY_TOKEN_FILE", "{dir}/token")
            .file("token", "projected");

        // The SDK refuses a variant beside AWS_ENDPOINT_URL, which shows that it was given one.
        let provider = Asker::start(launch.clone().cloud_config(section("EC2"))).await?;
        let error = provider.unknown(by_id(&id)).await?.to_string();
        assert!(
            error.contains(&format!("{variant} and custom endpoint")),
            "{error}"
        );

        let both = launch.cloud_config(section("EC2") + &section("STS"));
        Asker::start(both).await?.found(by_id(&id)).await?;
    }
    Ok(())
}
