//! `node-ipam`: a Node's pod CIDR is the IPv6 prefix delegated to its primary interface.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use async_trait::async_trait;
use bulkhead_proto::v1::{Capability, Instance};
use ipnet::{IpNet, Ipv6Net};

use crate::framework::{
    Context, Explanation, Facts, Next, NodeController, Registration, Runner, Setup,
};
use crate::node::Node;

pub(super) const REGISTRATION: Registration = Registration {
    name: "node-ipam",
    aliases: &[],
    on_by_default: false,
    build,
    explain,
};

/// An instance may ask for its prefix as it boots, so a short wait is no news.
const PERIODS_BEFORE_WARNING: u32 = 6;

struct NodeIpam {
    patience: Duration,
    amends_joining: bool,
}

/// Why a Node that needs a pod CIDR gets none yet.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Wait {
    #[error("the cloud does not show the Node's instance")]
    NoInstance,
    #[error("the primary interface of instance {0} has no IPv6 prefix; delegate one to it")]
    NoPrefix(String),
    #[error("the prefix of instance {0} is kept for another Node that claims it")]
    Contested(String),
}

fn build(setup: &mut Setup) -> anyhow::Result<Option<Runner>> {
    let mut cluster_cidrs = setup.flags.route.cluster_cidrs();
    if let Some(ipv4) = cluster_cidrs.find(|cidr| matches!(cidr, IpNet::V4(_))) {
        bail!(
            "node-ipam gives Nodes only an IPv6 pod CIDR, and none can be added later, but \
             --cluster-cidr holds the IPv4 range {ipv4}; remove that range, or turn node-ipam off"
        );
    }
    Ok(Some(Runner::per_node(NodeIpam {
        patience: setup.flags.node_monitor_period * PERIODS_BEFORE_WARNING,
        amends_joining: setup.is_enabled("cloud-node"),
    })))
}

fn explain(facts: &Facts) -> Explanation {
    if !lacks_pod_cidr(facts.node) {
        return Explanation::default();
    }
    match choose(
        facts.node,
        facts.answer.instance().map(Arc::as_ref),
        !facts.rivals.is_empty(),
    ) {
        Ok(prefix) => Explanation::would(format!("set the pod CIDR {prefix}")),
        Err(wait) => Explanation::blocked_by(wait),
    }
}

#[async_trait]
impl NodeController for NodeIpam {
    fn needs(&self) -> Option<Capability> {
        Some(Capability::DelegatedPrefixes)
    }

    fn concerns(&self, _: &Context, node: &Node) -> bool {
        lacks_pod_cidr(node) && !(self.amends_joining && node.is_uninitialized())
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        let instance = cx.instances.of(node);
        match choose(node, instance.as_deref(), is_contested(cx, node)) {
            Ok(prefix) => {
                let mut wanted = Node::clone(node);
                wanted.pod_cidrs = vec![prefix.to_string()];
                cx.update_node(node, &wanted).await?;
                Ok(Next::Done)
            }
            Err(wait) => {
                if node.age() >= self.patience && cx.instances.reading(node).is_some() {
                    cx.warn(node, "CIDRNotAvailable", format!("No pod CIDR yet: {wait}"));
                }
                Ok(Next::Recheck)
            }
        }
    }

    fn amend_joining(&self, cx: &Context, instance: &Instance, wanted: &mut Node) {
        if lacks_pod_cidr(wanted)
            && let Ok(prefix) = choose(wanted, Some(instance), is_contested(cx, wanted))
        {
            wanted.pod_cidrs = vec![prefix.to_string()];
        }
    }
}

fn lacks_pod_cidr(node: &Node) -> bool {
    node.instance_id().is_some() && node.pod_cidrs.is_empty() && node.deleted.is_none()
}

fn is_contested(cx: &Context, node: &Node) -> bool {
    let claimants = node.instance_id().map(|id| cx.nodes.claimants(id));
    claimants.is_some_and(|names| names.iter().any(|name| *name != node.name))
}

/// The lowest prefix, so that the choice does not depend on the order in which a cloud lists them.
fn choose(node: &Node, instance: Option<&Instance>, contested: bool) -> Result<Ipv6Net, Wait> {
    let instance = instance.ok_or(Wait::NoInstance)?;
    if contested && !instance.answers_to(&node.name) {
        return Err(Wait::Contested(instance.id.clone()));
    }
    let primary = instance.interfaces.first();
    primary
        .into_iter()
        .flat_map(|interface| &interface.delegated_prefixes)
        .filter_map(|prefix| prefix.parse::<Ipv6Net>().ok())
        .map(|prefix| prefix.trunc())
        .min()
        .ok_or_else(|| Wait::NoPrefix(instance.id.clone()))
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::NetworkInterface;

    use super::*;

    fn choice(name: &str, interfaces: &[&[&str]], contested: bool) -> Result<String, Wait> {
        let interface = |prefixes: &&[&str]| NetworkInterface {
            delegated_prefixes: prefixes.iter().map(ToString::to_string).collect(),
            ..NetworkInterface::default()
        };
        let instance = Instance {
            id: "m1".into(),
            names: vec!["host-1".into()],
            interfaces: interfaces.iter().map(interface).collect(),
            ..Instance::default()
        };
        let node = Node::named(name).claiming("m1");
        choose(&node, Some(&instance), contested).map(|prefix| prefix.to_string())
    }

    #[test]
    fn the_numerically_lowest_ipv6_prefix_wins_in_any_order() {
        let mut prefixes = [
            "10.0.0.16/28",
            "2001:db8:0:0:10::/80",
            "2001:db8:0:0:9::/80",
        ];
        for _ in 0..prefixes.len() {
            prefixes.rotate_left(1);
            let chosen = choice("host-1", &[&prefixes], false);
            assert_eq!(chosen.as_deref(), Ok("2001:db8:0:0:9::/80"));
        }
    }

    #[test]
    fn only_the_primary_interface_counts() {
        let waiting = Err(Wait::NoPrefix("m1".into()));
        assert_eq!(choice("host-1", &[&[], &["2001:db8::/80"]], false), waiting);
        assert_eq!(choice("host-1", &[&["10.0.0.16/28"]], false), waiting);
        assert_eq!(choice("host-1", &[], false), waiting);
    }

    #[test]
    fn of_two_claimants_only_the_one_named_after_the_instance_gets_its_prefix() {
        let interfaces: &[&[&str]] = &[&["2001:db8::/80"]];
        assert!(choice("host-1", interfaces, true).is_ok());
        assert!(choice("custom-name", interfaces, false).is_ok());
        assert_eq!(
            choice("custom-name", interfaces, true),
            Err(Wait::Contested("m1".into()))
        );
    }
}
