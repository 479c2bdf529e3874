//! The requests against an implementation of ELB that is not ours.

use bulkhead_lab::Moto;

use super::*;

#[tokio::test]
async fn moto_understands_our_load_balancers() -> Result<()> {
    let moto = Moto::start().await?;
    let vpc = (moto.call_for("vpcId", "CreateVpc", &[("CidrBlock", "10.0.0.0/16")])).await?;
    let subnet = [
        ("VpcId", &*vpc),
        ("CidrBlock", "10.0.1.0/24"),
        ("AvailabilityZone", "us-east-1a"),
    ];
    let subnet = moto.call_for("subnetId", "CreateSubnet", &subnet).await?;
    let group = [
        ("VpcId", &*vpc),
        ("GroupName", "nodes"),
        ("GroupDescription", "nodes"),
    ];
    let group = moto
        .call_for("groupId", "CreateSecurityGroup", &group)
        .await?;
    let mut caller = Caller::start(moto.provider(&vpc), "").await?;
    let launch = [
        ("ImageId", "ami-12345678"),
        ("MinCount", "1"),
        ("MaxCount", "1"),
        ("SubnetId", &subnet),
        ("SecurityGroupId.1", &group),
        ("TagSpecification.1.ResourceType", "instance"),
        ("TagSpecification.1.Tag.1.Key", CLUSTER_TAG),
        ("TagSpecification.1.Tag.1.Value", "owned"),
    ];
    for _ in 0..2 {
        let id = moto.call_for("instanceId", "RunInstances", &launch).await?;
        caller.nodes.push(node(&id));
    }
    let rules = async || {
        moto.call("DescribeSecurityGroups", &[("GroupId.1", &group)])
            .await
    };
    let common = |spec: Spec| {
        (spec.with("internal", "true").local().ranges(&[NEAR]))
            .with("cross-zone-load-balancing-enabled", "true")
            .with("additional-resource-tags", "team=web")
    };
    let clb = common(classic()).with("proxy-protocol", "*");
    let network = common(nlb()).with("target-group-attributes", "proxy_protocol_v2.enabled=true");
    let edit = |spec: &Spec| spec.ports(&[(8080, 2)]).with("healthcheck-path", "/ready");
    // moto keeps no policy for a node port that has no listener yet.
    let plain = edit(&clb).with("proxy-protocol", "");

    for all in [[&clb, &network], [&plain, &edit(&network)]] {
        let results = caller.all_ready(&all).await?;
        assert!(
            results
                .iter()
                .all(|it| it.addresses[0].hostname.contains(".elb."))
        );
        let (rules, port) = (rules().await?, all[1].0.ports[0].node_port);
        assert!(
            rules.contains(&format!("<fromPort>{port}<")) && rules.contains("nlb/client="),
            "{rules}"
        );
        // A new process has only moto's word for them.
        caller.restart().await?;
        let again = caller.call(&all, |_| ()).await?;
        assert!(
            again
                .iter()
                .all(|it| it.changes.is_empty() && it.state() == State::Ready),
            "{again:#?}"
        );
        caller.nodes[1].set_role(BackendRole::Excluded);
    }
    let listed = caller
        .provider
        .client
        .list_load_balancers(Default::default())
        .await?;
    assert_eq!(
        Vec::from_iter(listed.load_balancers.iter().map(|it| it.cluster_tagged)),
        [true; 2]
    );
    caller.delete(&clb).await?;
    caller.delete(&network).await?;
    assert!(!rules().await?.contains("kubernetes.io/rule"));
    assert!(
        !moto
            .call("DescribeSecurityGroups", &[])
            .await?
            .contains("k8s-elb-")
    );
    Ok(())
}
