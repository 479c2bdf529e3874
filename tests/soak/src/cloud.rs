//! Puts what the EC2 simulator shows into the checker's words.

use std::collections::BTreeMap;
use std::time::Instant;

use bulkhead_lab::ec2::{Classic, Ec2, Instance, Nlb, Request, State, TargetGroup, View};

use crate::checker::{BalancerEdit, BalancerState, Balancers, RouteState, Routes};
use crate::checker::{CloudRequest, CloudWrite, InstanceState, Machine, OPT_IN_TAG};

/// How a write to ELB names what it changes.
const BALANCER_PARAMS: [&str; 7] = [
    "LoadBalancerName",
    "LoadBalancerNames.member.1",
    "Name",
    "LoadBalancerArn",
    "ListenerArn",
    "TargetGroupArn",
    "ResourceArns.member.1",
];

/// In the first scope.
pub(crate) fn machine(instance: &Instance, node_name: &str, cidr: &str) -> Machine {
    let address = instance.private_ip().map(|ip| ip.to_string());
    Machine {
        id: instance.id.clone(),
        scope: 0,
        provider_id: instance.provider_id(),
        interface: instance.interfaces[0].id.clone(),
        node_name: node_name.into(),
        address: address.unwrap_or_default(),
        cidr: cidr.into(),
        needs_route: (instance.interfaces.iter()).all(|i| i.ipv6_prefixes.is_empty()),
        opted_in: instance.tags.contains_key(OPT_IN_TAG),
        impersonated: node_name != instance.private_dns_name,
    }
}

pub(crate) fn instance_state(instance: &Instance) -> InstanceState {
    InstanceState {
        running: instance.state == State::Running,
        forwards: instance.interfaces.iter().all(|i| !i.source_dest_check),
        tags: instance.tags.clone(),
    }
}

pub(crate) fn routes(ec2: &Ec2, table: &str) -> Routes {
    let routes = ec2.routes(table).into_iter().map(|(cidr, route)| {
        let state = RouteState {
            target: format!("{:?}, blackhole: {}", route.target, route.blackhole),
            instance_id: route.instance_id,
        };
        (cidr, state)
    });
    routes.collect()
}

pub(crate) fn balancers(view: &View) -> Balancers {
    let mut by_name = BTreeMap::new();
    for classic in view.all::<Classic>() {
        let listeners = (classic.listeners.iter())
            .map(|(port, it)| (*port, (it.instance_port, classic.instances.clone())));
        let state = BalancerState {
            hostname: classic.dns_name,
            listeners: listeners.collect(),
            groups: classic.security_groups,
        };
        by_name.insert(classic.name, state);
    }
    for nlb in view.all::<Nlb>() {
        let mut state = BalancerState {
            hostname: nlb.dns_name,
            listeners: BTreeMap::new(),
            groups: nlb.security_groups,
        };
        for (port, group) in view.target_groups_of(&nlb.name) {
            let instances = group.targets.into_iter().map(|(id, _)| id).collect();
            state.listeners.insert(port, (group.port, instances));
            state.groups.push(group.name);
        }
        by_name.insert(nlb.name, state);
    }
    let parts = view.leftovers();
    Balancers { by_name, parts }
}

/// Whether any load balancer or target group has the instance.
pub(crate) fn is_backend(view: &View, id: &str) -> bool {
    let has_it = |group: &TargetGroup| group.targets.iter().any(|(target, _)| target == id);
    (view.all::<Classic>().iter()).any(|it| it.instances.contains(id))
        || view.all::<TargetGroup>().iter().any(has_it)
}

pub(crate) fn request(request: &Request, began: Instant) -> CloudRequest {
    let either = |names: &[&str]| {
        let value = names.iter().find_map(|name| request.param(name));
        value.unwrap_or_default().to_owned()
    };
    let table = either(&["RouteTableId"]);
    let cidr = either(&["DestinationIpv6CidrBlock", "DestinationCidrBlock"]);
    let target = either(&["InstanceId", "NetworkInterfaceId"]);
    let write = match request.action.as_str() {
        _ if request.is_dry_run() => None,
        "TerminateInstances" => {
            let ids = request
                .list("InstanceId")
                .into_iter()
                .map(String::from)
                .collect();
            Some(CloudWrite::Terminate { ids })
        }
        "CreateRoute" => Some(CloudWrite::CreateRoute { table, cidr }),
        "ReplaceRoute" => Some(CloudWrite::ReplaceRoute {
            table,
            cidr,
            target,
        }),
        "DeleteRoute" => Some(CloudWrite::DeleteRoute { table, cidr }),
        action if action.contains(':') && request.is_write() => {
            Some(balancer_write(request, &either(&BALANCER_PARAMS)))
        }
        _ => None,
    };
    CloudRequest {
        at: request.at.saturating_duration_since(began),
        provider: request.caller().unwrap_or_default().into(),
        action: request.action.clone(),
        write,
    }
}

/// `subject` is a name, or an ARN that ends in `KIND/NAME/...` or `KIND/net/NAME/...`.
fn balancer_write(request: &Request, subject: &str) -> CloudWrite {
    let name = subject.split('/').skip(1).find(|part| *part != "net");
    let removal = |list: &str, field: &str| {
        let ids = (1..).map_while(|n| request.param(&format!("{list}.member.{n}.{field}")));
        BalancerEdit::RemoveBackends(ids.map(String::from).collect())
    };
    let edit = match request.action.as_str() {
        "elb:DeleteLoadBalancer" | "elbv2:DeleteLoadBalancer" => BalancerEdit::Delete,
        "elb:DeregisterInstancesFromLoadBalancer" => removal("Instances", "InstanceId"),
        "elbv2:DeregisterTargets" => removal("Targets", "Id"),
        _ => BalancerEdit::Other,
    };
    let name = name.unwrap_or(subject).into();
    CloudWrite::Balancer { name, edit }
}
