//! Nothing leaks, wherever the provider stops.

use super::*;

/// Lets `work` make this many writes, and kills the provider. Says no if it needed no more.
pub async fn crash<T>(
    rig: &Rig,
    writes: usize,
    work: impl Future<Output = Result<T>>,
) -> Result<bool> {
    rig.ec2
        .inject(Fault::error(400, "Stopped", "").after_writes(writes));
    rig.ec2.clear_requests();
    work.await?;
    let was_cut = rig.ec2.count(|it| it.error_code() == Some("Stopped")) > 0;
    rig.restart().await?;
    rig.ec2.clear_faults();
    Ok(was_cut)
}

#[tokio::test]
async fn a_creation_that_is_cut_short_can_be_finished_or_deleted() -> Result<()> {
    let (rig, managed) = (Rig::start("").await?, Rig::start(MANAGED).await?);
    let ([clb, network], [_, guarded]) = (elaborate(), elaborate());
    let cut_everywhere = async |rig: &Rig, spec: &Spec| {
        rig.ec2.use_upstream_policy();
        let mut writes = 1;
        while crash(rig, writes, rig.call(&[spec], |_| ())).await? {
            rig.assert_deleted_whole(&[spec]).await?;
            crash(rig, writes, rig.call(&[spec], |_| ())).await?;
            rig.ready(spec).await?;
            assert_eq!(rig.reach(spec, 443).len(), 2, "after {writes} writes");
            rig.assert_deleted_whole(&[spec]).await?;
            writes += 1;
        }
        assert!(writes > 7, "{writes}");
        rig.assert_deleted_whole(&[spec]).await
    };
    cut_everywhere(&rig, &clb).await?;
    cut_everywhere(&rig, &network).await?;
    cut_everywhere(&managed, &guarded).await
}

#[tokio::test]
async fn a_deletion_that_is_cut_short_leaks_nothing() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    rig.ec2.use_upstream_policy();
    let [clb, network] = elaborate();
    let by_range = nlb()
        .with("security-groups", &rig.open_group("for-nlb"))
        .local();
    let shared = classic().with("security-groups", &rig.open_group("for-classic"));
    // Neither its target groups' names nor its security group's follow from what is left of it.
    let obscure = |spec: &Spec, interval, cluster: &str| {
        (spec.with("healthcheck-interval", interval)).edit(|it| it.cluster_name = cluster.into())
    };
    for (first, last) in [
        (&clb, &clb),
        (&shared, &shared),
        (&by_range, &by_range),
        (
            &obscure(&network, "17", "old"),
            &obscure(&network, "18", "new"),
        ),
    ] {
        for writes in 1.. {
            rig.ready(first).await?;
            rig.ready(last).await?;
            let was_cut = crash(&rig, writes, rig.delete_once(last, false)).await?;
            rig.assert_deleted_whole(&[last]).await?;
            if !was_cut {
                assert!(writes > 2, "{writes}");
                break;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_leaks_nothing() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    for action in [
        "CreateSecurityGroup",
        "AuthorizeSecurityGroupIngress",
        "elb:CreateLoadBalancer",
        "elbv2:CreateLoadBalancer",
        "elbv2:CreateTargetGroup",
        "elbv2:CreateListener",
    ] {
        rig.ec2.inject(Fault::lost_reply().on(action).times(1));
    }
    let all = elaborate();
    rig.all_ready(&all.each_ref()).await?;
    assert!(all.iter().all(|spec| rig.reach(spec, 443).len() == 2));
    rig.assert_deleted_whole(&all.each_ref()).await
}

#[tokio::test]
async fn what_is_only_named_alike_stays_and_what_is_held_is_waited_for() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let (spec, namesake) = (nlb(), nlb());
    rig.all_ready(&[&spec, &namesake]).await?;
    rig.ec2.remove::<Nlb>(&namesake.name());
    rig.restart().await?;
    rig.ec2
        .configure(|it| it.release_time = Duration::from_millis(500));
    let first = rig.delete_once(&spec, false).await?;
    assert!(
        !first.gone && first.errors.is_empty() && first.retry_after.is_some(),
        "{first:#?}"
    );
    rig.delete(&spec).await?;
    let left = rig.ec2.all::<TargetGroup>().into_iter().map(|it| it.port);
    assert_eq!(Vec::from_iter(left), [namesake.node_port(1)]);
    rig.assert_deleted_whole(&[&namesake]).await?;

    // The AWS Load Balancer Controller's group has the very name of ours, but not the tag.
    rig.ready(&spec).await?;
    let theirs = rig.nlb(&spec).security_groups.remove(0);
    rig.ec2.remove::<Nlb>(&spec.name());
    rig.ec2.edit::<SecurityGroup>(&theirs, |it| it.tags.clear());
    rig.ec2.edit::<SecurityGroup>(NODE_GROUP, |it| {
        it.ingress.insert(Rule::all(&theirs), String::new());
    });
    rig.restart().await?;
    rig.delete(&spec).await?;
    assert!(rig.rules(NODE_GROUP).contains(&Rule::all(&theirs)));
    Ok(())
}

#[tokio::test]
async fn nothing_is_gone_by_a_reply_that_lacks_its_list() -> Result<()> {
    let (rig, spec) = (Rig::start("").await?, nlb());
    rig.ready(&spec).await?;
    rig.restart().await?;
    let empty = "<DescribeLoadBalancersResponse><DescribeLoadBalancersResult/></DescribeLoadBalancersResponse>";
    rig.ec2
        .inject(Fault::body(empty).on("elbv2:DescribeLoadBalancers"));
    rig.ec2.clear_requests();
    let result = rig.delete_once(&spec, false).await?;
    assert!(
        !result.gone && result.errors[0].message.contains("lacks"),
        "{result:#?}"
    );
    assert_eq!(rig.ec2.writes(), 0);
    Ok(())
}
