//! Rules on the Nodes' groups go when nothing needs them, and no sooner.

use super::*;

#[tokio::test]
async fn detaching_a_group_leaves_the_nodes_their_rule_for_each_other() -> Result<()> {
    let rig = Rig::start("").await?;
    let (spec, theirs) = (classic(), rig.open_group("theirs"));
    rig.ready(&spec).await?;
    rig.ready(&spec.with("security-groups", &theirs)).await?;
    assert_eq!(
        rig.rules(NODE_GROUP),
        [Rule::all(NODE_GROUP), Rule::all(&theirs)].into()
    );
    rig.ready(&spec.with("security-groups", NODE_GROUP)).await?;
    rig.assert_deleted_whole(&[&spec]).await?;

    // Nor does the rule go that lets another group's instances in.
    rig.ec2
        .launch_with(|it| it.security_groups = vec![theirs.clone()]);
    rig.ready(&spec.with("security-groups", &theirs)).await?;
    rig.delete(&spec).await?;
    assert!(rig.rules(NODE_GROUP).contains(&Rule::all(&theirs)));
    Ok(())
}

#[tokio::test]
async fn a_shared_rule_goes_with_its_last_user() -> Result<()> {
    let rig = Rig::start(SHARED).await?;
    let theirs = rig.open_group("theirs");
    let sharing = || classic().with("security-groups", &theirs);
    for [first, last] in [[sharing(), sharing()], [nlb(), nlb()]] {
        rig.ready(&first).await?;
        rig.ready(&last).await?;
        // The provider has then never heard of the one that stays.
        rig.restart().await?;
        assert_eq!(rig.drops(&last, 80, rig.delete(&first)).await?, [""; 0]);
        rig.assert_adopted(&[&last]).await?;
        rig.assert_deleted_whole(&[&last]).await?;
    }

    let all = [&sharing(), &sharing(), &nlb(), &nlb()];
    rig.all_ready(&all).await?;
    futures::future::try_join_all(all.map(|spec| rig.delete(spec))).await?;
    rig.assert_deleted_whole(&[]).await
}

#[tokio::test]
async fn a_node_port_that_another_service_has_taken_stays_open() -> Result<()> {
    let rig = Rig::start("").await?;
    let old = nlb();
    let new = nlb().edit(|it| it.ports.clone_from(&old.0.ports));
    rig.ready(&old).await?;
    rig.ready(&new).await?;
    assert_eq!(
        rig.drops(&new, 80, rig.ready(&old.ports(&[(80, 2)])))
            .await?,
        [""; 0]
    );
    rig.assert_deleted_whole(&[&new, &old]).await
}

#[tokio::test]
async fn rules_leave_untagged_groups_and_idle_ports_but_the_users_group_stays() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let untagged = rig.ec2.add_security_group("untagged", |_| ());
    rig.join(|it| it.security_groups = vec![untagged.clone()]);
    let theirs = rig.ec2.add_security_group("theirs", |it| {
        it.tags.extend([(CLUSTER_TAG.into(), "owned".into())])
    });
    let (clb, network) = (classic().with("extra-security-groups", &theirs), nlb());
    rig.all_ready(&[&clb, &network.local()]).await?;
    assert_eq!(rig.reach(&network, 80).len(), 3);
    rig.ready(&network).await?;
    let own = rig.classic(&clb).security_groups.remove(0);
    let needed = [
        Rule::all(&own),
        Rule::tcp(network.node_port(1), "0.0.0.0/0"),
        Rule::mtu("0.0.0.0/0"),
    ];
    assert_eq!(rig.rules(&untagged), needed.into());

    rig.restart().await?;
    rig.assert_deleted_whole(&[&clb, &network]).await?;
    assert_eq!(
        (rig.rules(&untagged), rig.rules(&theirs)),
        Default::default()
    );
    Ok(())
}

#[tokio::test]
async fn a_group_loses_its_rules_with_its_last_node_and_not_while_that_drains() -> Result<()> {
    let mut rig = Rig::start("").await?;
    let pool = rig.ec2.add_security_group("pool", |it| {
        it.tags.extend([(CLUSTER_TAG.into(), "owned".into())])
    });
    rig.join(|it| it.security_groups = vec![pool.clone()]);
    let all = [&classic(), &nlb()];
    rig.all_ready(&all).await?;
    rig.caller.nodes[2].set_role(BackendRole::Excluded);
    rig.all_ready(&all).await?;
    assert_eq!(rig.rules(&pool).len(), 3);
    rig.caller.nodes.pop();
    rig.all_ready(&all).await?;
    assert_eq!(rig.rules(&pool), [].into());
    Ok(())
}

#[tokio::test]
async fn a_full_group_stops_the_edit_and_drops_nothing() -> Result<()> {
    let rig = Rig::start("").await?;
    let spec = nlb();
    rig.ready(&spec).await?;
    rig.ec2.configure(|it| it.quotas.rules = 3);
    let edit = async {
        let errors = rig
            .failed(&spec.ports(&[(80, 2)]).ranges(&[NEAR]))
            .await?
            .errors;
        assert_eq!(errors[0].kind(), Kind::Quota);
        Ok(())
    };
    assert_eq!(rig.drops(&spec, 80, edit).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_cloud_config_can_leave_the_nodes_groups_alone() -> Result<()> {
    let rig = Rig::start("DisableSecurityGroupIngress = true").await?;
    let all = elaborate();
    rig.all_ready(&all.each_ref()).await?;
    rig.assert_deleted_whole(&all.each_ref()).await?;
    assert_eq!(
        rig.ec2.count(|it| it.is_write() && it.mentions(NODE_GROUP)),
        0
    );
    Ok(())
}
