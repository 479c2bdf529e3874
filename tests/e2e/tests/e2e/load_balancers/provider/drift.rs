//! What is ours to manage is repaired.

use super::*;

async fn check(rig: &Rig, specs: &[&Spec]) -> Result<Vec<Synced>> {
    rig.settle(specs, true).await
}

#[tokio::test]
async fn a_check_repairs_what_was_deleted_or_changed() -> Result<()> {
    let rig = Rig::start("").await?;
    let ([clb, network], [lost_clb, lost_nlb]) = (elaborate(), elaborate());
    let all = [&clb, &network, &lost_clb, &lost_nlb];
    rig.all_ready(&all).await?;
    rig.assert_adopted(&all).await?;
    let state = || {
        let (classic, group) = (rig.classic(&clb), rig.target_group(&network, 80));
        let of_classic = (
            classic.listeners,
            classic.instances,
            classic.health_check,
            classic.attributes,
            classic.tags,
        );
        let of_nlb = (
            group.targets,
            group.health_check,
            rig.nlb(&network).attributes,
        );
        (
            of_classic,
            of_nlb,
            rig.rules(&classic.security_groups[0]),
            rig.rules(NODE_GROUP),
        )
    };
    let (before, own) = (state(), rig.classic(&clb).security_groups.remove(0));

    rig.ec2.remove::<Classic>(&lost_clb.name());
    rig.ec2.remove::<Nlb>(&lost_nlb.name());
    rig.ec2.edit::<Classic>(&clb.name(), |it| {
        it.listeners.remove(&443);
        it.instances.pop_first();
        it.tags.remove("team");
        it.health_check.interval = 99;
        it.attributes
            .insert("ConnectionSettings.IdleTimeout".into(), "1".into());
    });
    rig.ec2
        .edit::<TargetGroup>(&rig.target_group(&network, 80).name, |it| {
            it.targets.clear();
            it.health_check.path = Some("/other".into());
        });
    rig.ec2.edit::<Nlb>(&network.name(), |it| {
        it.listeners.remove(&443);
        it.attributes
            .insert("load_balancing.cross_zone.enabled".into(), "false".into());
    });
    rig.ec2.edit::<SecurityGroup>(NODE_GROUP, |it| {
        it.ingress.retain(|rule, _| rule.source == NODE_GROUP)
    });
    rig.ec2.edit::<SecurityGroup>(&own, |it| {
        it.ingress = [(Rule::tcp(80, "0.0.0.0/0"), String::new())].into()
    });

    let results = check(&rig, &all).await?;
    assert!(
        results.iter().all(|it| it.state() == State::Ready),
        "{results:#?}"
    );
    assert_eq!(state(), before);
    assert!(all.iter().all(|spec| rig.reach(spec, 443).len() == 2));
    assert_eq!(rig.ec2.all::<TargetGroup>().len(), 4);
    Ok(())
}

#[tokio::test]
async fn an_impaired_nlb_keeps_its_hostname_and_a_failed_one_is_no_success() -> Result<()> {
    let (rig, spec) = (Rig::start("").await?, nlb());
    rig.ready(&spec).await?;
    rig.restart().await?;
    for (state, expected) in [
        ("active_impaired", (State::Ready, 1)),
        ("failed", (State::Failed, 0)),
    ] {
        rig.ec2
            .edit::<Nlb>(&spec.name(), |it| it.state = state.into());
        let result = check(&rig, &[&spec]).await?.remove(0);
        assert_eq!((result.state(), result.addresses.len()), expected);
        assert!(
            [result.errors, result.warnings].concat()[0]
                .message
                .contains(state)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_classic_one_gains_new_tags_though_none_can_be_read() -> Result<()> {
    let (rig, spec) = (
        Rig::start("").await?,
        classic().with("additional-resource-tags", "a=1"),
    );
    rig.ec2.use_upstream_policy();
    rig.ready(&spec).await?;
    rig.assert_adopted(&[&spec]).await?;
    rig.ready(&spec.with("additional-resource-tags", &format!("a=2,{CLUSTER_TAG}=no")))
        .await?;
    let tags = rig.classic(&spec).tags;
    assert_eq!((&*tags["a"], &*tags[CLUSTER_TAG]), ("2", "owned"));
    Ok(())
}
