use bulkhead_lab::{CLEANUP_FINALIZER, ServiceExt, TestService};
use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::{Fact::*, *};

const NAME: &str = "a0000000100004000800000000000000";
const ARN: &str = "arn:aws:elasticloadbalancing:us-east-1:123456789012";

/// It has its load balancer, which is called `NAME`.
fn web() -> Service {
    let service = json!({
        "metadata": {
            "name": "web",
            "uid": "00000001-0000-4000-8000-000000000000",
            "resourceVersion": "7",
            "finalizers": [CLEANUP_FINALIZER],
        },
        "spec": { "type": "LoadBalancer", "ports": [{ "port": 80, "nodePort": 30080 }] },
        "status": { "loadBalancer": { "ingress": [{ "hostname": "web.example" }] } },
    });
    serde_json::from_value(service).unwrap()
}

impl Case {
    fn deregister(&mut self, second: u64) -> Vec<Rule> {
        let (id, group) = (self.instance.id.clone(), format!("{ARN}:targetgroup/web/1"));
        let params = [("TargetGroupArn", &*group), ("Targets.member.1.Id", &id)];
        self.request(second, "elbv2:DeregisterTargets", &params)
    }
}

#[test]
fn a_load_balancer_of_either_kind_goes_only_after_its_service_gave_it_up() {
    assert_eq!(web().load_balancer_name(), NAME);
    let arn = format!("{ARN}:loadbalancer/net/{NAME}/1");
    for (action, param) in [
        ("elb:DeleteLoadBalancer", ("LoadBalancerName", NAME)),
        ("elbv2:DeleteLoadBalancer", ("LoadBalancerArn", &arn)),
    ] {
        let wrong = [Rule::LiveLoadBalancerDeleted];
        assert_eq!(Case::new().request(10, action, &[param]), wrong);
        let mut case = Case::new();
        case.checker.service_given_up(&web(), case.at(10));
        assert_eq!(case.request(10, action, &[param]), []);
        assert_eq!(case.request(9, action, &[param]), wrong);
    }
}

#[test]
fn a_backend_goes_only_if_it_died_or_its_node_was_deleted_or_excluded() {
    let wrong = [Rule::LiveBackendRemoved];
    assert_eq!(Case::new().deregister(10), wrong);
    for fact in [Died, DeletedByUser, Excluded] {
        assert_eq!(Case::after(&[(10, fact)]).deregister(10), []);
        assert_eq!(Case::after(&[(10, fact)]).deregister(9), wrong);
    }
    let mut case = Case::new();
    let id = case.instance.id.clone();
    let params = [
        ("LoadBalancerName", NAME),
        ("Instances.member.1.InstanceId", &id),
    ];
    let action = "elb:DeregisterInstancesFromLoadBalancer";
    assert_eq!(case.request(1, action, &params), wrong);
}

#[test]
fn a_backend_that_returned_may_go_only_while_the_old_authority_lasts() {
    for (left, returned) in [(DeletedByUser, RegisteredAgain), (Excluded, Readmitted)] {
        let mut case = Case::after(&[(5, left), (10, returned)]);
        assert_eq!(case.deregister(22), []);
        assert_eq!(case.excused(), [(Excuse::BackendJustReturned, 1)]);
        assert_eq!(case.deregister(23), [Rule::LiveBackendRemoved]);
    }
}

#[test]
fn absence_costs_a_backend_only_with_its_node() {
    let wrong = [Rule::LiveBackendRemoved];
    assert_eq!(Case::after(&[(0, Hidden)]).deregister(29), wrong);
    for (is_deleted, broken) in [(true, &[][..]), (false, &wrong)] {
        let mut case = Case::after(&[(0, Hidden)]);
        assert_eq!(case.deregister(31), []);
        if is_deleted {
            case.see(case.node().ready(false), Seen::Removed);
        }
        case.checker.conclude();
        assert_eq!(case.broken(), broken);
    }
}

#[test]
fn a_foreign_service_and_its_parts_are_only_read() {
    let wrong = [Rule::ForeignServiceChanged];
    let new = || {
        let mut case = Case::new();
        (case.checker).add_foreign_service(&web(), vec![NAME.into(), "theirs".into()]);
        case
    };
    let mut written = web();
    written.metadata.resource_version = Some("8".into());
    for (listed, broken) in [(&[web()][..], &[][..]), (&[written], &wrong), (&[], &wrong)] {
        let mut case = new();
        case.checker.see_services(listed);
        assert_eq!(case.broken(), broken);
    }
    let listener = format!("{ARN}:listener/net/{NAME}/1/2");
    let group = format!("{ARN}:targetgroup/theirs/1");
    for (action, param) in [
        ("elb:CreateLoadBalancer", ("LoadBalancerName", NAME)),
        ("elb:AddTags", ("LoadBalancerNames.member.1", NAME)),
        ("elbv2:DeleteListener", ("ListenerArn", &listener)),
        ("elbv2:RegisterTargets", ("TargetGroupArn", &group)),
    ] {
        assert_eq!(new().request(1, action, &[param]), wrong, "{action}");
    }
    let read = [("TargetGroupArn", &*group)];
    assert_eq!(new().request(1, "elbv2:DescribeTargetHealth", &read), []);
}

/// The differences that remain if `spoil` changes a settled Service.
fn unsettled(spoil: impl FnOnce(&mut Case, &mut Service, &mut BalancerState)) -> Vec<String> {
    let (mut case, mut service) = (Case::new(), web());
    let mut balancer = BalancerState {
        hostname: "web.example".into(),
        listeners: [(80, (30080, [case.instance.id.clone()].into()))].into(),
        groups: vec!["k8s-default-web-1".into()],
    };
    spoil(&mut case, &mut service, &mut balancer);
    let cloud = Balancers {
        by_name: [(NAME.into(), balancer)].into(),
        parts: vec![format!("NLB {NAME}"), "group k8s-default-web-1".into()],
    };
    case.checker.unsettled_services(&[service], &cloud)
}

#[track_caller]
fn assert_only(what: &str, spoil: impl FnOnce(&mut Case, &mut Service, &mut BalancerState)) {
    let faults = unsettled(spoil);
    assert!(
        matches!(&faults[..], [only] if only.contains(what)),
        "{faults:?}"
    );
}

#[test]
fn a_service_ends_with_its_status_its_ports_and_exactly_its_backends() {
    assert_eq!(unsettled(|_, _, _| {}), [""; 0]);
    assert_only("status", |_, service, _| service.status = None);
    assert_only("finalizer", |_, it, _| it.metadata.finalizers = None);
    assert_only("listeners", |_, _, balancer| balancer.listeners.clear());
    assert_only("lacks a backend", |_, _, balancer| {
        balancer.listeners.insert(80, (30080, [].into()));
    });
    assert_only("keeps a backend", |case, _, _| {
        case.checker.record(&case.instance.id, Died, Duration::ZERO);
    });
    assert_only("keeps a backend", |case, _, _| {
        (case.checker.machines.values_mut()).for_each(|it| it.machine.scope = 1);
    });
    assert_only("keeps a backend", |_, service, _| {
        let selective = TestService::nlb("web").aws("target-node-labels", "zone=us-east-1b");
        service.metadata.annotations = Service::from(selective).metadata.annotations;
    });
}

#[test]
fn nothing_is_left_that_no_service_needs() {
    assert_only("web-1 is left", |_, _, balancer| balancer.groups.clear());
    let succeeded = unsettled(|_, service, _| service.metadata.uid = Some("2".into()));
    let retyped = unsettled(|_, service, _| service.spec = None);
    for (faults, first) in [(succeeded, "lacks its load"), (retyped, "keeps its fin")] {
        assert_eq!(faults.len(), 3, "{faults:?}");
        assert!(faults[0].contains(first) && faults[1].contains(NAME));
    }
}
