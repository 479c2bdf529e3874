//! Found, absent and unknown, as the provider alone gives them to any client.

use std::time::Duration;

use anyhow::Result;
use bulkhead_client::Lookup;
use bulkhead_lab::{ec2::Fault, until};
use bulkhead_proto::{
    MAX_BATCH,
    v1::{GetInstanceRequest, TerminateInstancesRequest},
};
use tonic::Code;

use super::Accounts;
use crate::ask::{Asker, by_id, by_name};

const GONE_HERE: &str = "aws:///us-east-1a/i-0dead";
const GONE_IN_WEST: &str = "aws:///us-west-2a/i-0dead";
const GONE_ANYWHERE: &str = "i-0dead";
const BLIND: &str = "FailedPrecondition";

#[tokio::test]
async fn absence_needs_every_scope_that_could_hold_it_to_see_the_cluster() -> Result<()> {
    let accounts = Accounts::start()?;
    let (_, far) = (accounts.home.launch(), accounts.west.launch());
    let provider = accounts.asker().await?;
    let verdicts = || provider.verdicts([GONE_HERE, GONE_IN_WEST, GONE_ANYWHERE].map(by_id));
    assert_eq!(verdicts().await, [BLIND, "absent", BLIND]);
    let why = provider.unknown(by_id(GONE_HERE)).await?.to_string();
    assert!(why.contains("in scope partner"), "{why}");
    let termination = TerminateInstancesRequest {
        provider_ids: vec![GONE_HERE.into(), GONE_IN_WEST.into()],
        ..TerminateInstancesRequest::default()
    };
    let results = provider.client.terminate_instances(termination).await?;
    let codes = (results.results.into_iter()).map(|it| it.error.map(|it| Code::from(it.code)));
    let expected = [Code::FailedPrecondition, Code::NotFound].map(Some);
    assert_eq!(Vec::from_iter(codes), expected);

    let partners = accounts.partner.launch();
    assert_eq!(verdicts().await, ["absent"; 3]);

    // The listing that showed it is still recent, and vouches for nothing.
    accounts.west.ec2.set_hidden(&far.id, true);
    let request = GetInstanceRequest {
        provider_id: "aws:///us-west-2a/i-0beef".into(),
        ..GetInstanceRequest::default()
    };
    let answer = format!("{:?}", provider.client.get_instance(request).await);
    assert!(answer.contains("in scope west"), "{answer}");
    assert_eq!(verdicts().await, ["absent", BLIND, BLIND]);

    // The scope that had it has lost it, and another cannot be asked.
    accounts.partner.launch();
    provider.found(by_id(partners.provider_id())).await?;
    accounts.partner.ec2.purge(&partners.id);
    accounts.home.ec2.deny("DescribeInstances");
    let why = provider.unknown(by_id(partners.provider_id())).await?;
    assert!(why.to_string().contains("in scope default"), "{why}");
    Ok(())
}

#[tokio::test]
async fn a_found_instance_waits_for_no_other_scope_and_then_costs_them_nothing() -> Result<()> {
    let accounts = Accounts::start()?;
    let [_, far, partners] = accounts.each().map(|account| account.launch());
    accounts.home.ec2.inject(Fault::hang());
    let mut provider = accounts.asker().await?;
    // Shorter than any read waits for a cloud that hangs.
    provider.client = provider.client.with_timeout(Duration::from_secs(9));
    for (query, instance, scope) in [
        (by_id(partners.provider_id()), &partners, "partner"),
        (by_id(&far.id), &far, "west"),
        (by_name(&far.private_dns_name), &far, "west"),
        (by_name(&partners.private_dns_name), &partners, "partner"),
    ] {
        let found = provider.found(query).await?;
        assert_eq!((&*found.id, &*found.scope), (&*instance.id, scope));
        assert_eq!(found.region, instance.region);
    }

    accounts.west.ec2.clear_requests();
    provider.found(by_id(&partners.id)).await?;
    assert_eq!(accounts.west.ec2.count(|it| it.mentions(&partners.id)), 0);
    Ok(())
}

#[tokio::test]
async fn one_scopes_throttling_slows_only_its_own_budget() -> Result<()> {
    let accounts = Accounts::start()?;
    let [ours, far, _] = accounts.each().map(|account| account.launch());
    accounts.west.ec2.inject(Fault::throttle().times(1));
    let provider = accounts.asker().await?;
    provider.found(by_id(far.provider_id())).await?;
    provider.found(by_id(ours.provider_id())).await?;
    let budgets = provider.client.get_status().await?.budgets;
    let throttled = budgets.iter().filter(|it| it.throttled);
    assert_eq!(Vec::from_iter(throttled.map(|it| &*it.scope)), ["west"]);
    let is_told = |line: &String| line.contains("scope=\"west\"");
    let log = || provider.service.log_lines("throttled by the cloud");
    until("the log to name the scope", || log().iter().any(is_told)).await
}

#[tokio::test]
async fn a_name_in_two_scopes_is_an_error_that_names_both() -> Result<()> {
    let accounts = Accounts::start()?;
    let address = "10.0.1.5".parse()?;
    let [ours, far, partners] =
        (accounts.each()).map(|account| account.launch_with(|it| it.set_private_ip(address)));
    let provider = accounts.asker().await?;
    // Its domain tells the region.
    let found = provider.found(by_name(&far.private_dns_name)).await?;
    assert_eq!(found.id, far.id);

    let expected = format!(
        "{} in scope default and {} in scope partner",
        ours.id, partners.id
    );
    for is_down in [false, true] {
        if is_down {
            accounts.partner.ec2.deny("DescribeInstances");
        }
        let error = provider.unknown(by_name(&ours.private_dns_name)).await?;
        assert_eq!(error.code(), Code::FailedPrecondition);
        assert!(error.to_string().contains(&expected), "{error}");
    }
    let error = provider.unknown(by_name("ip-10-0-1-5")).await?;
    assert!(error.to_string().contains("in scope west"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_live_instance_with_another_regions_domain_is_not_absent() -> Result<()> {
    let accounts = Accounts::start()?;
    let (address, name) = ("10.9.9.9".parse()?, "ip-10-9-9-9.ec2.internal");
    let _members = accounts.each().map(|account| account.launch());
    let provider = accounts.asker().await?;
    assert_eq!(provider.verdicts([by_name(name)]).await, ["absent"]);

    let far = accounts.west.launch_with(|it| it.set_private_ip(address));
    provider.members().await?;
    let why = provider.unknown(by_name(name)).await?.to_string();
    assert!(why.contains(&format!("{} in scope west", far.id)), "{why}");
    Ok(())
}

#[tokio::test]
async fn scopes_that_are_not_asked_add_nothing_to_the_memory_of_a_batch() -> Result<()> {
    let accounts = Accounts::start()?;
    let far = accounts.west.launch();
    let provider = Asker::start(accounts.provider().arg("--memory-for-clients=32")).await?;
    let lookups = provider
        .all(vec![by_id(far.provider_id()); MAX_BATCH])
        .await;
    let is_found = |lookup: &Lookup| matches!(lookup, Lookup::Found(_));
    assert!(lookups.iter().all(is_found), "{:?}", lookups[0]);
    Ok(())
}
