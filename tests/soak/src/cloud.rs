//! Puts what the EC2 simulator shows into the checker's words.

use std::time::Instant;

use bulkhead_lab::ec2::{Ec2, Instance, Request, State};

use crate::checker::{CloudRequest, CloudWrite, InstanceState, Machine, OPT_IN_TAG};
use crate::checker::{RouteState, Routes};

pub(crate) fn machine(instance: &Instance, node_name: &str, cidr: &str) -> Machine {
    let address = instance.private_ip().map(|ip| ip.to_string());
    Machine {
        id: instance.id.clone(),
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
        _ => None,
    };
    CloudRequest {
        at: request.at.saturating_duration_since(began),
        provider: request.access_key().unwrap_or_default().into(),
        action: request.action.clone(),
        write,
    }
}
