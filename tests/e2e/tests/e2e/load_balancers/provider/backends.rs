//! Backends follow the Nodes, whatever else is wrong.

use bulkhead_lab::ec2::State as Power;

use super::*;

#[tokio::test]
async fn a_node_costs_one_call_for_each_pool_and_no_read() -> Result<()> {
    let mut rig = Rig::start(SHARED).await?;
    let ([clb, network], plain) = (elaborate(), nlb());
    let all = [&clb, &network, &plain];
    rig.all_ready(&all).await?;
    let calls = |rig: &Rig| {
        let mut calls = rig.ec2.calls_by_action();
        rig.ec2.clear_requests();
        calls.remove("DescribeInstances");
        Vec::from_iter(
            calls
                .iter()
                .map(|(action, count)| format!("{count} {action}")),
        )
    };
    calls(&rig);
    let id = rig.join(|_| ());
    rig.all_ready(&all).await?;
    assert_eq!(
        calls(&rig),
        [
            "1 elb:RegisterInstancesWithLoadBalancer",
            "3 elbv2:RegisterTargets"
        ]
    );
    assert!(all.iter().all(|spec| rig.reach(spec, 80).len() == 3));

    rig.caller.nodes[2].set_role(BackendRole::Excluded);
    let results = rig.all_ready(&all).await?;
    assert!(results.iter().all(|it| it.excluded_are_out));
    assert_eq!(
        calls(&rig),
        [
            "1 elb:DeregisterInstancesFromLoadBalancer",
            "3 elbv2:DeregisterTargets"
        ]
    );
    assert!(
        all.iter()
            .all(|spec| !rig.ec2.backends(&spec.name()).contains(&id))
    );

    // A target that is draining is none, also to a provider that did not remove it.
    rig.restart().await?;
    rig.caller.nodes[2].set_role(BackendRole::Serving);
    rig.all_ready(&all).await?;
    assert!(
        all.iter()
            .all(|spec| rig.ec2.backends(&spec.name()).contains(&id))
    );
    Ok(())
}

#[tokio::test]
async fn a_fargate_or_untagged_node_costs_a_sync_no_call() -> Result<()> {
    let (mut rig, spec) = (Rig::start("").await?, nlb());
    rig.join(|it| it.tags.clear());
    let fargate = node("0123456789abcdef/fargate-ip-10-0-1-9.ec2.internal");
    rig.caller.nodes.push(fargate);
    rig.ready(&spec).await?;
    rig.ec2.clear_requests();
    for _ in 0..3 {
        rig.ready(&spec).await?;
    }
    assert_eq!(
        (rig.ec2.count(|_| true), rig.reach(&spec, 80).len()),
        (0, 2)
    );
    Ok(())
}

#[tokio::test]
async fn a_change_of_labels_changes_the_backends() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let spec = nlb().with("target-node-labels", "pool=edge, gpu");
    let labels = |pool: &str| [("pool".into(), pool.into()), ("gpu".into(), "any".into())].into();
    // In the last step no backend is selected any longer, so the old one stays for a while.
    let steps: [([&str; 2], &[usize]); 4] = [
        (["edge", "batch"], &[0]),
        (["edge", "edge"], &[0, 1]),
        (["batch", "edge"], &[1]),
        (["edge", "batch"], &[0, 1]),
    ];
    for (pools, backends) in steps {
        for (node, pool) in rig.caller.nodes.iter_mut().zip(pools) {
            node.labels = labels(pool);
        }
        rig.call(&[&spec], |_| ()).await?;
        let backends = backends.iter().map(|&it| rig.nodes[it].name.clone());
        assert_eq!(rig.ec2.backends(&spec.name()), backends.collect());
    }
    Ok(())
}

#[tokio::test]
async fn neither_backends_nor_rules_go_for_lack_of_knowledge() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let all = elaborate();
    rig.all_ready(&all.each_ref()).await?;
    for instance in rig.ec2.instances() {
        rig.ec2.update(&instance.id, |it| it.tags.clear());
    }
    rig.restart().await?;
    rig.ec2.clear_requests();
    rig.call(&all.each_ref(), |_| ()).await?;
    rig.caller
        .nodes
        .iter_mut()
        .for_each(|node| node.provider_id.clear());
    rig.call(&all.each_ref(), |_| ()).await?;
    assert_eq!(cloud_writes(&rig.ec2), [""; 0]);

    // An edit meanwhile reaches the groups that have its rules.
    for spec in &all {
        let wider = spec.ranges(&["203.0.0.0/16"]);
        assert_eq!(
            rig.drops(spec, 443, rig.call(&[&wider], |_| ())).await?,
            [""; 0]
        );
        assert_eq!(
            rig.ec2.reach(&spec.name(), "203.0.1.1", "TCP", 443).len(),
            2
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_annotation_or_instance_holds_up_no_other() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let [clb, network] = elaborate();
    rig.all_ready(&[&clb, &network]).await?;
    let tagged = |name| {
        rig.ec2.add_security_group(name, |it| {
            it.tags.extend([(CLUSTER_TAG.into(), "owned".into())])
        })
    };
    let (pool, one, other) = (tagged("pool"), tagged("one"), tagged("other"));
    let stopped = rig.join(|_| ());
    rig.ec2.set_state(&stopped, Power::Stopped);
    let unclear = rig.join(|it| it.security_groups = vec![one, other]);
    rig.join(|it| it.security_groups = vec![pool]);

    let broken = |spec: &Spec| {
        spec.with("healthcheck-interval", "soon")
            .ranges(&["192.0.2.0/24"])
    };
    let all = [&broken(&clb), &broken(&network), &classic(), &nlb()];
    let results = rig.settle(&all, false).await?;
    for (index, (spec, result)) in all.iter().zip(&results).enumerate() {
        assert_eq!(rig.reach(spec, 80).len(), 3, "{result:#?}");
        assert_eq!(
            fields(&result.errors),
            &["healthcheck-interval"][..usize::from(index < 2)]
        );
        assert_eq!(result.addresses.len(), 1);
        let names = |id: &str| result.warnings.iter().any(|it| it.message.contains(id));
        assert!(names(&unclear) && names(&stopped), "{result:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stuck_deletion_holds_up_no_other_and_says_why() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let (named, protected, other) = (classic(), nlb(), nlb());
    rig.all_ready(&[&named, &protected, &other]).await?;
    let own = rig.classic(&named).security_groups.remove(0);
    let database = rig.ec2.add_security_group("database", |it| {
        it.ingress.extend([(Rule::tcp(5432, &own), String::new())])
    });
    let protect = |on: &str| {
        let pair = ("deletion_protection.enabled".to_owned(), on.to_owned());
        rig.ec2
            .edit::<Nlb>(&protected.name(), |it| it.attributes.extend([pair]));
    };
    protect("true");
    for (spec, cause) in [(&named, &*database), (&protected, "OperationNotPermitted")] {
        let errors = rig.delete_once(spec, false).await?.errors;
        assert!(
            errors[0].kind() == Kind::InUse && errors[0].message.contains(cause),
            "{errors:?}"
        );
    }
    assert_eq!(rig.reach(&protected, 80).len(), 2);
    protect("false");
    rig.join(|_| ());
    rig.ready(&other).await?;
    assert_eq!(rig.reach(&other, 80).len(), 3);

    rig.ec2.remove::<SecurityGroup>(&database);
    rig.assert_deleted_whole(&[&named, &protected, &other])
        .await
}
