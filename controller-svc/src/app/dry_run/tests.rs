use std::sync::Arc;

use bulkhead_decisions::{
    controllers::{node_termination::claim::OPT_IN_TAG, route::condition},
    flags::Flags,
    model::{Class, Cloud, Foreign, Node},
};
use bulkhead_proto::{
    NotOurs,
    v1::{Capability, Instance, Permission, PermissionCheck},
};

use super::{
    summary::Summary,
    survey::{Sight, Survey},
    table,
};
use crate::cluster::Record;

const ROUTES: &str = "--cluster-cidr=10.244.0.0/16";

/// Two Nodes of ours, each with a pod CIDR and a tagged instance.
fn healthy(flags: &str) -> Survey {
    let mut cloud = Cloud::for_tests();
    let identity = &mut cloud.identity;
    (identity.cluster_id, identity.network_id) = ("test".into(), "net-1".into());
    identity.capabilities = [Capability::Ipv4Routes, Capability::Terminate]
        .map(i32::from)
        .into();
    let nodes = [1, 2].map(|serial| {
        Arc::new(Node {
            pod_cidrs: vec![format!("10.244.{serial}.0/24")],
            ..Node::named(&format!("n{serial}")).claiming(&format!("m{serial}"))
        })
    });
    let flags = Flags::of(flags).unwrap();
    let mut survey = Survey::new(&flags, cloud.into(), &nodes, Record::default());
    for (node, sight) in &mut survey.nodes {
        *sight = Sight::Found(Arc::new(Instance {
            id: node.instance_id().unwrap().into(),
            cluster_tagged: true,
            network_id: "net-1".into(),
            ..Instance::default()
        }));
    }
    survey
}

fn with_nodes(mut survey: Survey, edit: impl Fn(&mut Node, &mut Sight)) -> Survey {
    for (node, sight) in &mut survey.nodes {
        edit(Arc::make_mut(node), sight);
    }
    survey
}

fn with_instances(survey: Survey, edit: impl Fn(&mut Instance)) -> Survey {
    with_nodes(survey, |_, sight| {
        if let Sight::Found(instance) = sight {
            edit(Arc::make_mut(instance));
        }
    })
}

fn unseen_as(class: Class) -> Survey {
    with_nodes(healthy(""), |node, sight| {
        (node.class, *sight) = (class.clone(), Sight::Missing);
    })
}

fn denied(mut survey: Survey, needed_for: &str) -> Survey {
    survey.permissions = Ok(vec![PermissionCheck {
        needed_for: needed_for.into(),
        permission: Permission::Denied.into(),
        ..PermissionCheck::default()
    }]);
    survey
}

#[test]
fn each_wrong_setting_is_one_problem_that_names_it() {
    let foreign = |why| unseen_as(Class::Foreign(why));
    let elsewhere = Foreign::ProviderId(NotOurs::OtherRegion("there".into()));
    let mut empty = healthy("");
    empty.nodes.clear();
    let dual_stack = with_nodes(healthy(&format!("{ROUTES},fd00:1::/48")), |node, _| {
        node.pod_cidrs.push("fd00:2::/64".into());
    });
    let tagged_for_another = with_instances(healthy(""), |instance| {
        instance.cluster_tagged = false;
        instance.tags.insert("cluster/prod".into(), String::new());
    });
    let opted_in = with_instances(healthy("--controllers=node-termination"), |instance| {
        instance.tags.insert(OPT_IN_TAG.into(), "true".into());
    });
    let forwarding = healthy("--disable-source-dest-check");
    #[rustfmt::skip]
    let cases = [
        (foreign(elsewhere), "region", "to there"),
        (foreign(Foreign::ProviderId(NotOurs::Unrecognised)), "--cloud-provider", "--provider-id"),
        (foreign(Foreign::OutsideSelector), "--node-selector", "--node-selector"),
        (unseen_as(Class::Joining), "region", "--vpc-id"),
        (unseen_as(Class::Unclaimed), "kubelet --cloud-provider", "=external"),
        (unseen_as(Class::Ours), "credentials", "account"),
        (empty, "--kubeconfig", "context"),
        (tagged_for_another, "--cluster-id", "tagged for prod"),
        (with_instances(healthy(""), |it| it.network_id = "net-2".into()), "--vpc-id", "in net-2"),
        (healthy("--cluster-cidr=10.245.0.0/16"), "--cluster-cidr", "10.244.1.0/24"),
        (dual_stack, "--cluster-cidr", "have fd00:2::/64"),
        (with_nodes(healthy(ROUTES), |it, _| it.pod_cidrs.clear()), "--cluster-cidr", "--allocate-node-cidrs"),
        (healthy("--controllers=tagging"), "--controllers", "take tagging out"),
        (denied(healthy(ROUTES), "routes"), "policy", "route"),
        (denied(forwarding, "routes and --disable-source-dest-check"), "policy", "route"),
        (denied(opted_in, "node-termination"), "policy", "node-termination"),
    ];
    for (survey, setting, fix) in cases {
        let summary = Summary::of(survey);
        let text = table::render(&summary);
        let [only] = &*summary.problems else {
            panic!("expected one problem, of {setting}:\n{text}");
        };
        assert_eq!(
            (only.setting, summary.exit_code()),
            (Some(setting), 1),
            "{text}"
        );
        assert!(only.fix.contains(fix) && text.contains(&only.fix), "{text}");
    }
}

#[test]
fn what_leaves_every_duty_working_is_at_most_a_warning() {
    let one_untagged = with_instances(healthy(""), |it| it.cluster_tagged = it.id == "m1");
    let routed_today = with_nodes(healthy(""), |node, _| {
        node.network_unavailable = Some(condition::available());
    });
    let mut unasked = healthy(ROUTES);
    unasked.permissions = Err("only for writers".into());
    let terminating = healthy("--controllers=node-termination");
    #[rustfmt::skip]
    let cases = [
        (healthy(ROUTES), None),
        (healthy(&format!("{ROUTES},fd00:1::/48")), None),
        (with_nodes(healthy(""), |node, _| node.class = Class::Joining), None),
        (denied(healthy(""), "routes"), None),
        (denied(healthy("--disable-source-dest-check"), "routes"), None),
        (denied(healthy(ROUTES), "routes, to move one without a gap"), Some("PermissionDenied")),
        (denied(terminating, "node-termination"), Some("PermissionDenied")),
        (unasked, Some("PermissionUnchecked")),
        (one_untagged, Some("InstanceNotTagged")),
        (routed_today, Some("RoutesOff")),
    ];
    for (survey, warning) in cases {
        let summary = Summary::of(survey);
        let reasons = Vec::from_iter(summary.warnings.iter().map(|it| it.reason));
        let expected = (0, Vec::from_iter(warning));
        assert_eq!(
            (summary.exit_code(), reasons),
            expected,
            "{}",
            table::render(&summary)
        );
    }
}

#[test]
fn a_cloud_that_does_not_answer_is_not_blamed_on_a_setting() {
    for class in [Class::Ours, Class::Joining] {
        let summary = Summary::of(with_nodes(healthy(""), |node, sight| {
            (node.class, *sight) = (class.clone(), Sight::Unanswered("throttled".into()));
        }));
        let codes = Vec::from_iter(summary.problems.iter().map(|it| it.code));
        assert_eq!(codes, ["unanswered"]);
        let unchecked = &summary.coverage.duties[0].unchecked_because[0];
        assert_eq!((&*unchecked.reason, unchecked.count), ("throttled", 2));
    }
}

#[test]
fn a_job_that_still_fails_is_a_problem_and_leaves_its_node_unchecked() {
    let mut survey = healthy(ROUTES);
    let work = ("route", Some("n2".into()));
    (survey.record.failed_jobs).insert(work, "bad\n\u{1b}[2J".into());
    let summary = Summary::of(survey);
    let route = &summary.coverage.duties[2];
    assert_eq!(
        (route.checked, route.unchecked, summary.exit_code()),
        (1, 1, 1)
    );
    let text = table::render(&summary);
    assert!(
        text.contains(r"bad\n\u001b[2J (n2)") && !text.contains('\u{1b}'),
        "{text}"
    );
}
