//! What can keep an instance out of EC2's answers: a slow page, and a setting that hides it.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::ec2::{Ec2, Fault};

use crate::ask::{Asker, by_id, by_name, sorted};

#[tokio::test]
async fn a_managed_instance_is_found_by_id_by_name_and_in_the_listing() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [one, other] = [(); 2].map(|()| ec2.launch_with(|it| it.managed = true));
    let provider = Asker::start(Launch::provider(&ec2)).await?;

    let queries = [by_id(&one.id), by_name(&other.private_dns_name)];
    assert_eq!(provider.verdicts(queries).await, [&*one.id, &other.id]);
    assert_eq!(provider.members().await?, sorted([&one.id, &other.id]));

    // No other refusal makes it ask in the way that hides them.
    let refusal = Fault::error(400, "UnknownParameter", "The parameter X is not recognized");
    ec2.inject(refusal.when(|it| it.param("IncludeManagedResources").is_some()));
    provider.unknown(by_id(&one.id)).await?;
    Ok(())
}

#[tokio::test]
async fn a_region_without_managed_instances_is_asked_without_the_flag() -> Result<()> {
    let ec2 = Ec2::start_in("cn-north-1")?;
    ec2.configure(|settings| settings.managed_flag_supported = false);
    let id = &*ec2.launch().id;
    let provider = Asker::start(Launch::provider(&ec2)).await?;

    let queries = [by_id(id), by_id("i-0123456789abcdef0")];
    assert_eq!(provider.verdicts(queries).await, [id, "absent"]);
    ec2.clear_requests();
    assert_eq!(provider.members().await?, [id]);
    assert_eq!(ec2.count(|request| request.error_code().is_some()), 0);
    Ok(())
}

#[tokio::test]
async fn a_listing_ends_though_a_full_page_misses_its_deadline() -> Result<()> {
    let ec2 = Ec2::start()?;
    let ids = sorted(ec2.launch_many(850).into_iter().map(|it| it.id));
    ec2.configure(|settings| settings.latency_per_item = Duration::from_millis(12));
    let provider = Asker::start(Launch::provider(&ec2)).await?;

    assert_eq!(provider.members().await?, ids);

    let requests = ec2.requests_for("DescribeInstances");
    let sizes = Vec::from_iter(requests.iter().filter_map(|it| it.param("MaxResults")));
    assert_eq!(sizes[..2], ["1000", "250"]);
    Ok(())
}
