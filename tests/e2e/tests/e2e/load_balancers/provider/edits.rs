//! No edit drops traffic that both specs allow, and one that fails leaves the port open.

use super::*;

const UNKNOWN: &str = "arn:aws:acm:us-east-1:123456789012:certificate/unknown";

/// Goes through the specs and back to the first, looking at port 80 after every write.
async fn walk(rig: &Rig, specs: &[Spec]) -> Result<()> {
    rig.ready(&specs[0]).await?;
    for (step, spec) in specs.iter().chain(&specs[..1]).enumerate().skip(1) {
        rig.ec2.clear_requests();
        assert_eq!(
            rig.drops(spec, 80, rig.ready(spec)).await?,
            [""; 0],
            "step {step}"
        );
        assert_ne!(rig.ec2.writes(), 0, "step {step}");
        for port in &spec.0.ports {
            assert_eq!(
                rig.reach(spec, port.port as u16),
                [port.node_port as u16; 2],
                "step {step}"
            );
        }
        rig.assert_adopted(&[spec]).await?;
    }
    rig.assert_deleted_whole(&[&specs[0]]).await
}

#[tokio::test]
async fn no_edit_of_an_nlb_drops_traffic() -> Result<()> {
    for config in ["", MANAGED] {
        let base = nlb().ports(&[(80, 1), (443, 2)]);
        let secure = base.with("ssl-cert", CERTIFICATES[0]);
        let specs = [
            base.clone(),
            base.ranges(&[NEAR]),
            base.ranges(&["203.0.113.0/25", "192.0.2.0/24"]).local(),
            base.ports(&[(80, 2), (443, 1)]),
            base.ports(&[(80, 3), (8443, 1)]).ranges(&[NEAR]).local(),
            secure.clone(),
            secure
                .with("ssl-cert", CERTIFICATES[1])
                .with("backend-protocol", "ssl"),
            base.with("healthcheck-protocol", "https")
                .with("healthcheck-interval", "5"),
        ];
        walk(&Rig::start(config).await?, &specs).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_edit_that_a_classic_one_can_take_in_place_drops_traffic() -> Result<()> {
    let rig = Rig::start("").await?;
    let base = classic().with("ssl-cert", CERTIFICATES[0]);
    let (one, other) = (rig.open_group("one"), rig.open_group("other"));
    let specs = [
        base.clone(),
        base.ranges(&[NEAR]).ports(&[(80, 1), (443, 2)]),
        base.ranges(&["203.0.113.0/25"]).local(),
        base.with("ssl-cert", CERTIFICATES[1])
            .with("proxy-protocol", "*"),
        base.with("proxy-protocol", "*").ports(&[(80, 1), (443, 2)]),
        base.with("proxy-protocol", "*"),
        base.with("extra-security-groups", &one),
        base.with("security-groups", &one),
        base.with("security-groups", &other),
    ];
    walk(&rig, &specs).await
}

#[tokio::test]
async fn an_unknown_certificate_never_closes_a_port() -> Result<()> {
    let rig = Rig::start("").await?;
    let secure = |spec: Spec| spec.with("ssl-cert", CERTIFICATES[0]);
    let all = [classic(), nlb(), secure(classic()), secure(nlb())];
    rig.all_ready(&all.each_ref()).await?;
    for _ in ["with the call that changes it in place", "and without"] {
        for spec in &all {
            for wrong in [
                spec.with("ssl-cert", UNKNOWN),
                spec.with("ssl-cert", UNKNOWN).ports(&[(80, 2)]),
            ] {
                let edit = async {
                    assert_eq!(fields(&rig.failed(&wrong).await?.errors), ["ssl-cert"]);
                    Ok(())
                };
                assert_eq!(rig.drops(spec, 80, edit).await?, [""; 0]);
                assert_eq!(rig.reach(spec, 80), [spec.node_port(1); 2]);
            }
        }
        rig.ec2.use_upstream_policy();
    }
    assert_eq!(
        rig.classic(&all[2]).health_check.port,
        Some(all[2].node_port(1))
    );
    rig.assert_deleted_whole(&all.each_ref()).await
}

#[tokio::test]
async fn an_access_log_that_aws_refuses_is_put_down_to_its_bucket() -> Result<()> {
    let rig = Rig::start("").await?;
    for spec in [classic(), nlb()] {
        let result = rig.failed(&spec.with("access-log-enabled", "true")).await?;
        assert_eq!(fields(&result.errors), ["access-log-s3-bucket-name"]);
        assert_eq!(rig.reach(&spec, 80).len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_classic_listener_is_replaced_in_one_step_and_restored_if_that_fails() -> Result<()> {
    let rig = Rig::start("").await?;
    rig.ec2.use_upstream_policy();
    let [old, _] = elaborate();
    rig.ready(&old).await?;
    let before = rig.classic(&old).listeners;
    let new = old.with("ssl-cert", CERTIFICATES[1]);
    let refusal = Fault::error(409, "InvalidConfigurationRequest", "no")
        .on("elb:CreateLoadBalancerListeners");
    rig.ec2.inject(
        refusal
            .when(|it| it.param("Listeners.member.1.LoadBalancerPort") == Some("443"))
            .times(1),
    );
    rig.failed(&new).await?;
    assert_eq!(rig.classic(&old).listeners, before);

    assert_eq!(
        rig.drops(&old, 443, rig.ready(&new)).await?,
        ["elb:DeleteLoadBalancerListeners"]
    );
    let after = rig.classic(&old).listeners;
    assert!(after.keys().eq([&80, &443]));
    assert_eq!(after[&443].certificate.as_deref(), Some(CERTIFICATES[1]));
    assert_eq!(after[&443].policies, before[&443].policies);
    Ok(())
}

#[tokio::test]
async fn health_changes_in_place_and_a_new_target_group_is_whole_before_the_switch() -> Result<()> {
    let rig = Rig::start("").await?;
    let spec = nlb().with("target-group-attributes", "proxy_protocol_v2.enabled=true");
    rig.ready(&spec).await?;
    let first = rig.target_group(&spec, 80);
    let spec = spec
        .with("healthcheck-protocol", "HTTP")
        .with("healthcheck-interval", "20");
    rig.ready(&spec).await?;
    let changed = rig.target_group(&spec, 80);
    assert_eq!(
        (
            &changed.arn,
            &*changed.health_check.protocol,
            changed.health_check.interval
        ),
        (&first.arn, "HTTP", 20)
    );

    rig.ec2
        .configure(|it| it.release_time = Duration::from_millis(500));
    rig.ec2.clear_requests();
    rig.ready(&spec.ports(&[(80, 2)])).await?;
    assert_eq!(
        cloud_writes(&rig.ec2)[..5],
        [
            "AuthorizeSecurityGroupIngress",
            "elbv2:CreateTargetGroup",
            "elbv2:ModifyTargetGroupAttributes",
            "elbv2:RegisterTargets",
            "elbv2:ModifyListener"
        ]
    );
    assert!(rig.ec2.get::<TargetGroup>(&first.name).is_none());
    Ok(())
}

#[tokio::test]
async fn a_classic_one_moves_only_when_told_and_a_zone_at_a_time() -> Result<()> {
    let rig = Rig::start("").await?;
    let spec = classic();
    rig.ready(&spec).await?;
    let better = |zone| {
        rig.ec2.add_subnet(zone, |it: &mut Subnet| {
            it.tags
                .extend([("kubernetes.io/role/elb".into(), "1".into())])
        })
    };
    let (a, b) = (better("us-east-1a"), better("us-east-1b"));
    rig.assert_adopted(&[&spec]).await?;

    let (name, counts) = (spec.name(), Arc::new(Mutex::new(Vec::new())));
    let seen = counts.clone();
    rig.ec2.on_write(move |_, view| {
        seen.lock()
            .unwrap()
            .extend(view.get::<Classic>(&name).map(|it| it.subnets.len()))
    });
    rig.ready(&spec.with("subnets", &format!("{a},{b}")))
        .await?;
    assert_eq!(*counts.lock().unwrap(), [2, 3, 2, 3, 2]);
    assert_eq!(rig.classic(&spec).subnets, [a, b].into());
    Ok(())
}

#[tokio::test]
async fn a_setting_that_is_not_in_effect_gets_a_warning_and_no_write() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let (clb, network) = (classic(), nlb());
    rig.all_ready(&[&clb, &network]).await?;
    let moved = |spec: &Spec| spec.with("internal", "true").with("subnets", SUBNETS[0]);
    let network = (moved(&network).with("proxy-protocol", "*"))
        .with("additional-resource-tags", "team=web")
        .with("eip-allocations", "eipalloc-1")
        .with("healthcheck-timeout", "4")
        .with("healthcheck-unhealthy-threshold", "9")
        .with("scheme", "internal");
    let results = rig.assert_adopted(&[&moved(&clb), &network]).await?;
    assert_eq!(fields(&results[0].warnings), ["internal"]);
    assert_eq!(
        fields(&results[1].warnings),
        [
            "additional-resource-tags",
            "eip-allocations",
            "healthcheck-timeout",
            "healthcheck-unhealthy-threshold",
            "internal",
            "proxy-protocol",
            "scheme",
            "subnets"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_change_of_type_is_refused_while_backends_follow_and_nothing_is_stranded() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let (one, two, three) = (classic(), nlb(), nlb());
    rig.all_ready(&[&one, &two, &three]).await?;
    rig.join(|_| ());
    let changed = [
        &one.with("type", "nlb"),
        &two.with("type", ""),
        &three.with("type", "external"),
    ];
    for spec in changed {
        let result = rig.failed(spec).await?;
        assert_eq!(
            (fields(&result.errors), result.addresses.len()),
            (vec!["type"], 1)
        );
        assert_eq!(rig.reach(spec, 80).len(), 3);
    }
    let theirs = rig
        .settle(&[&nlb().with("type", "external")], false)
        .await?;
    assert_eq!(theirs[0].state(), State::NotServed);
    rig.assert_deleted_whole(&changed).await
}
