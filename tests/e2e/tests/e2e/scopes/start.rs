//! Start-up: the flag, credentials, and what a start needs of each cloud.

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::ec2::{ASSUMED_ACCESS_KEY, Fault, Imds, VPC};

use super::{Accounts, ROLE};
use crate::ask::{Asker, by_id, refusal};

#[tokio::test]
async fn a_malformed_or_repeated_scope_stops_the_start_and_is_named() -> Result<()> {
    let accounts = Accounts::start()?;
    let same_account = format!("name=bad,region=us-east-1,role-arn={ROLE}2");
    for (flag, cause) in [
        ("name=bad", "region is missing"),
        ("name=bad,region=us-west-1a", "is a zone"),
        ("name=bad,region=oregon", "is not a region"),
        ("name=bad,region=eu-west-1,vpc-id=subnet-1", "not a VPC"),
        ("name=bad,region=eu-west-1,role-arn=admin", "not an ARN"),
        ("name=bad,region=eu-west-1,endpoint=host", "not a URL"),
        ("name=bad,region=US-EAST-1", "repeats scope default"),
        ("name=bad,region=us-west-2", "repeats scope west"),
        (&same_account, "repeats scope partner"),
        ("name=west,region=eu-west-1", "the name west is repeated"),
    ] {
        let printed = refusal(accounts.provider().also(format!("--scope={flag}"))).await?;
        let name = flag.split(',').next().unwrap_or_default();
        assert!(
            printed.contains(name) && printed.contains(cause),
            "{printed}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_start_asks_no_cloud_and_each_scope_signs_for_itself() -> Result<()> {
    let accounts = Accounts::start()?;
    let [own, far, partners] = accounts.each().map(|account| account.launch());
    let metadata = Imds::start(&own)?;
    accounts.home.ec2.inject(Fault::hang());
    let launch: Launch = (accounts.provider().without("--vpc-id"))
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url())
        .without_env("AWS_EC2_METADATA_DISABLED");
    let provider = Asker::start(launch).await?;
    assert_eq!(provider.client.get_identity().await?.network_id, VPC);
    assert_eq!(accounts.each().map(|it| it.ec2.total_calls()), [0; 3]);

    for (account, instance, key) in [
        (&accounts.west, far, "LABKEY"),
        (&accounts.partner, partners, ASSUMED_ACCESS_KEY),
    ] {
        provider.found(by_id(instance.provider_id())).await?;
        let request = account.ec2.requests_for("DescribeInstances").remove(0);
        assert_eq!(request.access_key(), Some(key));
        let signature = request.header("authorization").unwrap_or_default();
        assert!(signature.contains(&instance.region), "{signature}");
    }
    let assumed = accounts.partner.ec2.requests_for("AssumeRole");
    assert_eq!(assumed[0].param("RoleArn"), Some(ROLE));
    Ok(())
}
