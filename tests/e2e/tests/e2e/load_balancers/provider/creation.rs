//! What a new load balancer is made of, and that making it again changes nothing.

use bulkhead_lab::ec2::ELASTIC_IPS;
use bulkhead_proto::v1::ListLoadBalancersRequest;

use super::*;

#[tokio::test]
async fn both_kinds_are_made_as_annotated_and_a_restart_writes_nothing() -> Result<()> {
    let rig = Rig::start("").await?;
    rig.ec2.use_upstream_policy();
    let [clb, network] = elaborate();
    let clb = (clb.with("connection-idle-timeout", "120"))
        .with("connection-draining-enabled", "true")
        .with("connection-draining-timeout", "45")
        .with("access-log-enabled", "true")
        .with("access-log-s3-bucket-name", "logs");
    let udp = nlb().edit(|it| it.ports[0].protocol = "UDP".into());
    let all = [
        &clb,
        &network,
        &udp,
        &classic(),
        &nlb().with("internal", "true"),
    ];
    let results = rig.all_ready(&all).await?;
    assert!(
        results.iter().all(|it| it.warnings.is_empty()),
        "{results:#?}"
    );

    let made = rig.classic(&clb);
    assert_eq!(results[0].addresses[0].hostname, made.dns_name);
    assert_eq!(made.subnets, SUBNETS.map(str::to_owned).into());
    assert_eq!(
        made.tags["kubernetes.io/service-name"],
        format!("default/{}", clb.0.name)
    );
    assert_eq!(
        (&*made.tags[CLUSTER_TAG], &*made.tags["team"]),
        ("owned", "web")
    );
    assert_eq!(
        (
            &*made.listeners[&80].protocol,
            &*made.listeners[&443].protocol
        ),
        ("TCP", "SSL")
    );
    assert_eq!(
        made.listeners[&443].policies,
        ["k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01"]
    );
    assert_eq!(
        made.backend_policies[&clb.node_port(1)],
        ["k8s-proxyprotocol-enabled"]
    );
    assert_eq!(made.health_check.port, Some(clb.node_port(0)));
    assert_eq!(made.attributes["ConnectionSettings.IdleTimeout"], "120");
    assert_eq!(made.attributes["AccessLog.S3BucketName"], "logs");

    let made = rig.nlb(&network);
    assert_eq!(results[1].addresses[0].hostname, made.dns_name);
    assert_eq!(
        made.listeners[&443].certificate.as_deref(),
        Some(CERTIFICATES[0])
    );
    assert_eq!(made.attributes["load_balancing.cross_zone.enabled"], "true");
    for spec in [&clb, &network] {
        assert_eq!(rig.reach(spec, 443), [spec.node_port(2); 2]);
        assert!(
            rig.ec2
                .reach(&spec.name(), "198.51.100.1", "TCP", 443)
                .is_empty()
        );
        assert_eq!(rig.ec2.probed(&spec.name()).len(), 4);
    }
    assert_eq!(rig.ec2.reach(&udp.name(), CLIENT, "UDP", 80).len(), 2);
    assert_eq!(rig.ec2.probed(&udp.name()).len(), 2);
    assert!(rig.nlb(all[4]).internal);

    rig.assert_adopted(&all).await?;
    for listing in [
        "elb:DescribeLoadBalancers",
        "elbv2:DescribeLoadBalancers",
        "elbv2:DescribeTargetGroups",
        "DescribeSecurityGroups",
    ] {
        assert_eq!(rig.ec2.calls(listing), 1, "{listing}");
    }
    rig.assert_deleted_whole(&all).await
}

#[tokio::test]
async fn a_dry_run_names_the_writes_that_follow_and_makes_none() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let [clb, network] = elaborate();
    let network = network.with("target-group-attributes", "proxy_protocol_v2.enabled=true");
    let moved = |spec: &Spec| spec.ports(&[(443, 3)]).ranges(&["192.0.2.0/24"]);
    let actions = |changes: &[bulkhead_proto::v1::LoadBalancerChange]| {
        Vec::from_iter(changes.iter().map(|it| it.action.clone()))
    };
    for spec in [&clb, &network, &moved(&clb), &moved(&network)] {
        rig.ec2.clear_requests();
        let planned = rig.call(&[spec], |it| it.dry_run = true).await?.remove(0);
        assert_eq!((cloud_writes(&rig.ec2), planned.errors), (vec![], vec![]));
        let done = rig.call(&[spec], |_| ()).await?.remove(0);
        assert_eq!(done.state(), State::Ready, "{done:#?}");
        assert_eq!(actions(&planned.changes), actions(&done.changes));
    }
    for spec in [&clb, &network] {
        rig.ec2.clear_requests();
        let planned = rig.delete_once(spec, true).await?;
        assert_eq!((cloud_writes(&rig.ec2), planned.gone), (vec![], false));
        let done = rig.delete_once(spec, false).await?;
        assert_eq!(actions(&planned.changes), actions(&done.changes));
    }
    Ok(())
}

#[tokio::test]
async fn addresses_go_to_the_subnets_that_they_are_listed_for_or_lie_in() -> Result<()> {
    let rig = Rig::start("").await?;
    let backwards = nlb().with("subnets", &format!("{}, {}", SUBNETS[1], SUBNETS[0]));
    let public = backwards.with("eip-allocations", &ELASTIC_IPS[..2].join(", "));
    let private = (nlb().with("internal", "true"))
        .with("subnets", &format!("{},{}", SUBNETS[1], SUBNETS[0]))
        .with("private-ipv4-addresses", "10.0.1.200,10.0.2.200");
    rig.all_ready(&[&public, &private]).await?;
    let second = |spec| rig.nlb(spec).subnets[SUBNETS[1]].clone();
    assert_eq!(
        second(&public).allocation_id.as_deref(),
        Some(ELASTIC_IPS[0])
    );
    assert_eq!(second(&private).private_ip.as_deref(), Some("10.0.2.200"));
    let results = rig.assert_adopted(&[&public, &private]).await?;
    assert!(
        results.iter().all(|it| it.warnings.is_empty()),
        "{results:#?}"
    );

    let too_few = nlb().with("eip-allocations", ELASTIC_IPS[2]);
    assert_eq!(
        fields(&rig.failed(&too_few).await?.errors),
        ["eip-allocations"]
    );
    Ok(())
}

#[tokio::test]
async fn an_nlb_with_its_own_group_has_upstreams_rules_on_the_nodes_and_tls_is_tcp() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let [_, spec] = elaborate();
    rig.ready(&spec).await?;
    let own = rig.nlb(&spec).security_groups.remove(0);
    assert_eq!(
        rig.rules(&own),
        [Rule::tcp(80, NEAR), Rule::tcp(443, NEAR), Rule::mtu(NEAR)].into()
    );
    // After a rollback, a rule that names the group would keep upstream from deleting it.
    let on_nodes = rig.rules(NODE_GROUP);
    assert!(on_nodes.iter().all(|it| it.source != own), "{on_nodes:?}");
    assert!(on_nodes.contains(&Rule::tcp(spec.node_port(1), NEAR)));
    assert_eq!(rig.reach(&spec, 443).len(), 2);
    rig.assert_adopted(&[&spec]).await?;

    // The user's group does not enforce the ranges, so the Nodes' group must.
    let theirs = spec.with("security-groups", &rig.open_group("theirs"));
    assert_eq!(rig.drops(&spec, 443, rig.ready(&theirs)).await?, [""; 0]);
    assert!(
        rig.ec2
            .reach(&spec.name(), "198.51.100.1", "TCP", 443)
            .is_empty()
    );
    assert!(rig.ec2.get::<SecurityGroup>(&own).is_none());
    rig.assert_deleted_whole(&[&spec]).await
}

#[tokio::test]
async fn reads_that_lag_cost_no_second_write_and_hide_nothing_from_a_deletion() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    rig.ready(&classic()).await?;
    let before = rig.ec2.leftovers();
    rig.ec2
        .configure(|it| it.write_lag = Duration::from_millis(700));
    let [clb, network] = elaborate();
    rig.ec2.clear_requests();
    for _ in 0..3 {
        let fresh = |it: &mut SyncLoadBalancersRequest| it.max_age = Some(Default::default());
        let results = rig.call(&[&clb, &network], fresh).await?;
        assert!(
            results.iter().all(|it| it.errors.is_empty()),
            "{results:#?}"
        );
    }
    rig.all_ready(&[&clb, &network]).await?;
    for (action, count) in [("CreateSecurityGroup", 2), ("elbv2:CreateTargetGroup", 2)] {
        assert_eq!(rig.ec2.calls(action), count, "{action}");
    }
    assert_eq!(
        (rig.reach(&clb, 443).len(), rig.reach(&network, 443).len()),
        (2, 2)
    );

    let brief = nlb();
    rig.call(&[&brief], |_| ()).await?;
    tokio::try_join!(rig.delete(&brief), rig.delete(&clb), rig.delete(&network))?;
    assert_eq!(rig.ec2.leftovers(), before);
    Ok(())
}

#[tokio::test]
async fn the_listing_shows_orphans_and_nothing_that_is_anothers() -> Result<()> {
    let rig = Rig::start("").await?;
    let (live, orphan, anothers) = (classic(), nlb(), classic());
    rig.all_ready(&[&live, &orphan, &anothers]).await?;
    rig.ec2
        .edit::<Classic>(&anothers.name(), |it| it.tags.clear());
    let mut api_server = rig.classic(&live);
    api_server.name = "api".into();
    rig.ec2.put(api_server);
    let list = async || {
        let request = ListLoadBalancersRequest {
            uids: vec![live.0.uid.clone()],
        };
        let listed = rig
            .provider
            .client
            .list_load_balancers(request)
            .await?
            .load_balancers;
        anyhow::Ok(Vec::from_iter(
            listed
                .into_iter()
                .map(|it| (it.name, !it.uid.is_empty(), it.cluster_tagged)),
        ))
    };
    assert_eq!(
        list().await?,
        [(live.name(), true, true), (orphan.name(), false, true)]
    );
    rig.ec2.use_upstream_policy();
    assert_eq!(
        list().await?,
        [
            (live.name(), true, false),
            (orphan.name(), false, false),
            (anothers.name(), false, false)
        ]
    );

    let namesake = classic().edit(|it| it.uid = "pi".into());
    assert_eq!(
        fields(&rig.delete_once(&namesake, false).await?.errors),
        ["uid"]
    );
    assert!(rig.ec2.get::<Classic>("api").is_some());
    Ok(())
}
