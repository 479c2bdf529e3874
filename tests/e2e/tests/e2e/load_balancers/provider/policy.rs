//! The IAM policy for load balancers, and the check of permissions.

use bulkhead_lab::ec2::CLUSTER;
use bulkhead_proto::v1::{CheckPermissionsRequest, Permission};

use super::*;

const READ: &str = include_str!("../../../../../../deploy/iam/read.json");
const SERVICE: &str = include_str!("../../../../../../deploy/iam/service.json");

/// The actions that only load balancers need, with this verdict.
async fn checked(rig: &Rig, wanted: impl Fn(Permission) -> bool) -> Result<BTreeSet<String>> {
    let request = CheckPermissionsRequest {
        load_balancers: true,
        ..CheckPermissionsRequest::default()
    };
    let mut checks = rig
        .provider
        .client
        .check_permissions_with(request)
        .await?
        .checks;
    checks.retain(|it| it.needed_for.starts_with("load balancers") && wanted(it.permission()));
    Ok(checks.into_iter().map(|it| it.action).collect())
}

#[tokio::test]
async fn the_shipped_policy_allows_all_that_is_done_and_nothing_else() -> Result<()> {
    let mut rig = Rig::start(MANAGED).await?;
    (rig.ec2).enforce_policies(&[READ, &SERVICE.replace("CLUSTER_ID", CLUSTER)])?;
    let [clb, network] = elaborate();
    let network = network.with("target-group-attributes", "proxy_protocol_v2.enabled=true");
    rig.all_ready(&[&clb, &network]).await?;
    let theirs = rig.open_group("theirs");
    let edit = |spec: &Spec| {
        (spec
            .ports(&[(443, 2), (8080, 3)])
            .with("ssl-cert", CERTIFICATES[1]))
        .with("security-groups", &theirs)
        .with("healthcheck-interval", "20")
        .with("additional-resource-tags", "team=api")
    };
    rig.caller.nodes[1].set_role(BackendRole::Excluded);
    rig.all_ready(&[&edit(&clb).with("subnets", SUBNETS[0]), &edit(&network)])
        .await?;
    let everywhere = edit(&clb).with("subnets", &SUBNETS.join(","));
    rig.ready(&everywhere).await?;
    assert_eq!(
        checked(&rig, |it| it == Permission::Denied).await?,
        [].into()
    );
    rig.assert_deleted_whole(&[&clb, &network]).await?;

    let used = rig.ec2.requests().into_iter().filter(|it| !it.is_dry_run());
    let mut used = BTreeSet::from_iter(used.map(|it| match it.action.split_once(':') {
        Some((_, name)) => format!("elasticloadbalancing:{name}"),
        None => format!("ec2:{}", it.action),
    }));
    // AWS itself asks for these, as part of a creation.
    let implied = [
        "ec2:CreateTags",
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeAddresses",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeVpcs",
        "iam:CreateServiceLinkedRole",
    ];
    let implied = BTreeSet::from(implied.map(str::to_owned));
    used.remove("ec2:DescribeInstances");
    let policy: serde_json::Value = serde_json::from_str(SERVICE)?;
    let statements = policy["Statement"].as_array().unwrap().iter();
    let granted = statements.flat_map(|it| it["Action"].as_array().unwrap());
    assert_eq!(
        &used | &implied,
        granted.map(|it| it.as_str().unwrap().to_owned()).collect()
    );
    let unchecked = Vec::from_iter(&used - &checked(&rig, |_| true).await?);
    assert_eq!(
        unchecked,
        ["ec2:DescribeAvailabilityZones", "ec2:DescribeRouteTables"]
    );
    Ok(())
}

#[tokio::test]
async fn elb_is_called_only_when_asked_and_the_check_writes_nothing() -> Result<()> {
    let rig = Rig::start("").await?;
    rig.provider.client.check_permissions().await?;
    assert_eq!(rig.ec2.count(|it| it.action.starts_with("elb")), 0);

    rig.ready(&nlb()).await?;
    rig.ec2.use_upstream_policy();
    rig.ec2.deny("RevokeSecurityGroupIngress");
    rig.ec2.clear_requests();
    assert_eq!(
        Vec::from_iter(checked(&rig, |it| it == Permission::Denied).await?),
        [
            "ec2:RevokeSecurityGroupIngress",
            "elasticloadbalancing:DescribeTags",
            "elasticloadbalancing:DescribeTargetGroupAttributes"
        ]
    );
    assert_eq!(
        checked(&rig, |it| it == Permission::Allowed).await?.len(),
        9
    );
    assert_eq!(rig.ec2.count(|it| it.is_write() && !it.is_dry_run()), 0);
    Ok(())
}

#[tokio::test]
async fn each_of_elbs_apis_can_have_an_endpoint_of_its_own() -> Result<()> {
    let [ec2, v1, v2] = [Ec2::start()?, Ec2::start()?, Ec2::start()?];
    let section = |(service, at): (&str, &Ec2)| {
        let (url, region) = (at.url(), at.region());
        format!(
            "[ServiceOverride \"{service}\"]\nService = {service}\nRegion = {region}\nURL = {url}\nSigningRegion = {region}\n"
        )
    };
    let config = [
        ("EC2", &ec2),
        ("Elastic Load Balancing", &v1),
        ("Elastic Load Balancing v2", &v2),
    ]
    .map(section);
    // Whatever an override missed would go to the first simulator, and not to AWS.
    let launch = Launch::provider(&ec2)
        .without("--cloud-endpoint")
        .env("AWS_ENDPOINT_URL", ec2.url());
    let caller = Caller::start(launch, &config.concat()).await?;
    caller
        .provider
        .client
        .list_load_balancers(Default::default())
        .await?;
    for (at, action) in [
        (&v1, "elb:DescribeLoadBalancers"),
        (&v2, "elbv2:DescribeLoadBalancers"),
    ] {
        let signature = at.requests_for(action)[0]
            .header("authorization")
            .map(str::to_owned);
        assert!(signature.unwrap().contains("/elasticloadbalancing/"));
    }
    Ok(())
}
