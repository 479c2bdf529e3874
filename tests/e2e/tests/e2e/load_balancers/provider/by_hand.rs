//! What people added stays, and what the Service gave up goes.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{deletion::crash, *};

const OFFICE: &str = "192.0.2.0/24";

/// Copies the listener on port 443, with its certificate.
fn add_listener(rig: &Rig, spec: &Spec, port: u16, to: u16) {
    rig.ec2.edit::<Classic>(&spec.name(), |it| {
        let mut listener = it.listeners[&443].clone();
        (listener.instance_port, listener.policies) = (to, Vec::new());
        it.listeners.insert(port, listener);
    });
}

fn add_nlb_listener(rig: &Rig, spec: &Spec, port: u16, group: &str) {
    rig.ec2.edit::<Nlb>(&spec.name(), |it| {
        let mut listener = it.listeners[&80].clone();
        (listener.target_group, listener.arn) = (group.into(), format!("{}{port}", listener.arn));
        it.listeners.insert(port, listener);
    });
}

/// A copy of port 80's, with another name.
fn copy_target_group(rig: &Rig, spec: &Spec, name: &str) -> TargetGroup {
    let mut copy = rig.target_group(spec, 80);
    (copy.arn, copy.name) = (copy.arn.replace(&copy.name, name), name.into());
    copy
}

/// Gives port 80 a target group of another name.
fn rename_target_group(rig: &Rig, spec: &Spec, name: &str) {
    let old = rig.target_group(spec, 80).name;
    rig.ec2.put(copy_target_group(rig, spec, name));
    rig.ec2.edit::<Nlb>(&spec.name(), |it| {
        it.listeners.get_mut(&80).unwrap().target_group = name.into()
    });
    rig.ec2.remove::<TargetGroup>(&old);
}

fn allow(rig: &Rig, group: &str, rule: Rule, description: &str) {
    let rule = (rule, description.to_owned());
    (rig.ec2).edit::<SecurityGroup>(group, |it| it.ingress.extend([rule]));
}

fn ports(rig: &Rig, spec: &Spec) -> Vec<u16> {
    let forwards = rig.ec2.forwards().into_iter();
    let forwards = forwards.filter(|it| it.load_balancer == spec.name());
    forwards.map(|it| it.port).collect()
}

fn names(result: &Synced, text: &str) -> bool {
    result.warnings.iter().any(|it| it.message.contains(text))
}

#[tokio::test]
async fn a_classic_ones_listeners_and_rules_outlast_a_takeover_and_edits() -> Result<()> {
    let rig = Rig::start("").await?;
    let [spec, _] = elaborate();
    let spec = spec.edit(|it| it.health_check_node_port = 31000);
    let spec = spec.ports(&[(80, 1), (443, 2)]);
    rig.ready(&spec).await?;
    rig.assert_adopted(&[&spec]).await?;
    let own = rig.classic(&spec).security_groups.remove(0);
    // To no node port, to one of the Service's, and to another Service's.
    for (port, to, from) in [(22, 22, NEAR), (8443, 31001, NEAR), (9000, 32000, OFFICE)] {
        add_listener(&rig, &spec, port, to);
        allow(&rig, &own, Rule::tcp(port, from), "");
    }
    // Another Service's sync shows the provider the rules before the listeners.
    rig.call(&[&classic()], |it| {
        (it.dry_run, it.max_age) = (true, Some(Default::default()))
    })
    .await?;
    assert_eq!(rig.ready(&spec).await?.changes, []);
    allow(&rig, &own, Rule::tcp(443, OFFICE), "");
    allow(&rig, &own, Rule::tcp(80, "0.0.0.0/0"), "for a day");
    allow(&rig, &own, Rule::tcp(80, "2001:db8::/32"), "");
    let rules = rig.rules(&own);
    let result = rig.assert_adopted(&[&spec]).await?.remove(0);
    for text in ["port 22 ", "port 8443", "port 9000", OFFICE] {
        assert!(names(&result, text), "{text}: {result:#?}");
    }

    // The provider is away while the Service gives up a port and a range.
    rig.restart().await?;
    let near = "203.0.113.0/25";
    let spec = spec.ports(&[(80, 1)]).ranges(&[near]);
    rig.ready(&spec).await?;
    assert_eq!(ports(&rig, &spec), [22, 80, 8443, 9000]);
    assert_eq!(
        &rules - &rig.rules(&own),
        [Rule::tcp(80, NEAR), Rule::tcp(443, NEAR), Rule::mtu(NEAR)].into()
    );
    rig.ready(&spec.ports(&[(81, 1)])).await?;
    assert_eq!(ports(&rig, &spec), [22, 81, 8443, 9000]);
    rig.assert_deleted_whole(&[&spec]).await
}

#[tokio::test]
async fn an_nlbs_listeners_and_target_groups_outlast_a_takeover_and_edits() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let [_, spec] = elaborate();
    rig.ready(&spec).await?;
    let mut theirs = copy_target_group(&rig, &spec, "k8s-admin");
    theirs.targets.pop_first();
    rig.ec2.put(theirs.clone());
    add_nlb_listener(&rig, &spec, 9000, "k8s-admin");
    add_nlb_listener(&rig, &spec, 8080, &rig.target_group(&spec, 80).name);
    rig.ec2.edit::<Nlb>(&spec.name(), |it| {
        let secure = it.listeners.get_mut(&443).unwrap();
        secure.extra_certificates.push(CERTIFICATES[1].into());
        it.ip_address_type = "dualstack".into();
    });
    allow(
        &rig,
        &rig.nlb(&spec).security_groups[0],
        Rule::tcp(9000, NEAR),
        "",
    );
    allow(&rig, NODE_GROUP, Rule::tcp(22, OFFICE), "");
    let result = rig.assert_adopted(&[&spec]).await?.remove(0);
    assert!(
        names(&result, "port 9000") && names(&result, "port 8080"),
        "{result:#?}"
    );

    rig.restart().await?;
    rig.ready(&spec.ports(&[(80, 1)])).await?;
    assert_eq!(ports(&rig, &spec), [80, 8080, 9000]);
    // A second way to a node port goes with it, since another Service may get it next.
    rig.ready(&spec.ports(&[(80, 3)])).await?;
    assert_eq!(ports(&rig, &spec), [80, 9000]);

    // A group of theirs that stands in for ours is used, and is not deleted either.
    rename_target_group(&rig, &spec, "k8s-web");
    rig.assert_adopted(&[&spec.ports(&[(80, 3)])]).await?;
    rig.delete(&spec).await?;
    let left = rig.ec2.all::<TargetGroup>();
    assert_eq!(
        Vec::from_iter(left.iter().map(|it| &it.name)),
        ["k8s-admin", "k8s-web"]
    );
    assert_eq!(left[0], theirs);
    Ok(())
}

#[tokio::test]
async fn a_renumbered_port_is_not_taken_for_theirs_wherever_the_provider_stops() -> Result<()> {
    let rig = Rig::start("").await?;
    for kind in [classic, nlb] {
        for writes in 1.. {
            let old = kind();
            let new = old.ports(&[(8080, 1)]);
            rig.ready(&old).await?;
            let was_cut = crash(&rig, writes, rig.call(&[&new], |_| ())).await?;
            rig.ready(&new).await?;
            assert_eq!(ports(&rig, &new), [8080], "after {writes} writes");
            if !was_cut {
                assert!(writes > 1);
                break;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn their_security_groups_stay_and_the_services_go() -> Result<()> {
    let rig = Rig::start(MANAGED).await?;
    let [one, other, theirs] = ["one", "other", "theirs"].map(|name| rig.open_group(name));
    let (clb, network) = (classic(), nlb());
    let both = |group: &str| [&clb, &network].map(|it| it.with("security-groups", group));
    let assert_groups = |expected: &[&String]| {
        for groups in [
            rig.classic(&clb).security_groups,
            rig.nlb(&network).security_groups,
        ] {
            assert_eq!(
                BTreeSet::from_iter(&groups),
                expected.iter().copied().collect()
            );
        }
    };
    rig.all_ready(&[&clb, &network]).await?;
    // An edit while the provider is away leaves nothing of the old groups.
    for group in [&other, &one] {
        rig.restart().await?;
        rig.all_ready(&both(group).each_ref()).await?;
        assert_groups(&[group]);
    }
    rig.assert_adopted(&both(&one).each_ref()).await?;

    // The provider has not seen theirs when the edit comes.
    (rig.ec2).edit::<Classic>(&clb.name(), |it| it.security_groups.push(theirs.clone()));
    (rig.ec2).edit::<Nlb>(&network.name(), |it| {
        it.security_groups.push(theirs.clone())
    });
    allow(&rig, NODE_GROUP, Rule::all(&theirs), "");
    rig.all_ready(&both(&format!("{one},{other}")).each_ref())
        .await?;
    assert_groups(&[&one, &other, &theirs]);
    rig.all_ready(&both(&other).each_ref()).await?;
    assert_groups(&[&other, &theirs]);

    let results = rig.assert_adopted(&both(&other).each_ref()).await?;
    assert!(results.iter().all(|it| names(it, &theirs)), "{results:#?}");
    rig.delete(&network).await?;
    rig.delete(&clb).await?;
    assert_eq!(
        rig.rules(NODE_GROUP),
        [Rule::all(NODE_GROUP), Rule::all(&theirs)].into()
    );
    Ok(())
}

#[tokio::test]
async fn a_deletion_spares_the_groups_that_other_load_balancers_have() -> Result<()> {
    let rig = Rig::start("").await?;
    let (lender, model) = (classic(), nlb());
    rig.all_ready(&[&lender, &model]).await?;
    let lent = rig.classic(&lender).security_groups.remove(0);
    let borrower = classic().with("security-groups", &lent);
    rig.ready(&borrower).await?;
    assert_eq!(
        rig.drops(&borrower, 80, rig.delete(&lender)).await?,
        [""; 0]
    );

    let mut alb = rig.nlb(&model);
    alb.arn = alb
        .arn
        .replace(&format!("/net/{}", alb.name), "/app/ingress");
    (alb.name, alb.security_groups) = ("ingress".into(), vec![lent.clone()]);
    alb.listeners.clear();
    rig.ec2.put(alb);
    rig.delete(&borrower).await?;
    assert!(rig.rules(NODE_GROUP).contains(&Rule::all(&lent)));
    Ok(())
}

#[tokio::test]
async fn an_old_nlb_keeps_its_health_check_while_protected_and_then_leaks_nothing() -> Result<()> {
    let (rig, spec) = (Rig::start("").await?, nlb().local());
    rig.ready(&spec).await?;
    let service = format!("default/{}", spec.0.name);
    let hash = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, service.as_bytes()));
    let name = format!("k8s-tg-{}-80-{}", &hash[..13], spec.node_port(1));
    rename_target_group(&rig, &spec, &name);
    rig.assert_adopted(&[&spec]).await?;

    let protect = |on: bool| {
        let pair = ("deletion_protection.enabled".to_owned(), on.to_string());
        (rig.ec2).edit::<Nlb>(&spec.name(), |it| it.attributes.extend([pair]));
    };
    protect(true);
    let before = rig.target_group(&spec, 80);
    assert_eq!(
        rig.delete_once(&spec, false).await?.errors[0].kind(),
        Kind::InUse
    );
    assert_eq!(rig.target_group(&spec, 80), before);

    protect(false);
    assert!(crash(&rig, 2, rig.delete_once(&spec, false)).await?);
    assert!(rig.ec2.get::<Nlb>(&spec.name()).is_none());
    rig.assert_deleted_whole(&[&spec]).await
}

#[tokio::test]
async fn what_another_replica_opened_is_not_taken_for_theirs() -> Result<()> {
    let (rig, spec) = (Rig::start("").await?, classic());
    rig.ready(&spec).await?;
    let own = rig.classic(&spec).security_groups.remove(0);
    let before = rig.rules(&own);
    let mut other = Caller::start(Launch::provider(&rig.ec2), "").await?;
    other.nodes.clone_from(&rig.nodes);
    rig.assert_adopted(&[&spec]).await?;
    other.ready(&spec.ports(&[(80, 1), (443, 2)])).await?;
    rig.settle(&[&spec], true).await?;
    assert_eq!((ports(&rig, &spec), rig.rules(&own)), (vec![80], before));
    Ok(())
}
