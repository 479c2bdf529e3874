//! `node-ipam`: a Node's pod CIDR is the IPv6 prefix delegated to its primary interface.

use std::sync::Arc;

use bulkhead_proto::v1::{Capability, Instance};
use ipnet::{IpNet, Ipv6Net};

use crate::{
    facts::{Explanation, Facts, Observed, Policy},
    model::{Node, may_take_over},
};

pub struct NodeIpam;

pub enum Decision {
    Nothing,
    /// The Node with its pod CIDR, and its instance.
    Assign(Box<Node>, Arc<Instance>),
    Wait(Wait),
}

/// Why a Node that needs a pod CIDR gets none yet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("the cloud does not show the Node's instance")]
    NoInstance,
    #[error("the primary interface of instance {0} has no IPv6 prefix; delegate one to it")]
    NoPrefix(String),
    #[error("the prefix of instance {0} is kept for another Node that claims it")]
    Contested(String),
}

impl NodeIpam {
    pub fn check(mut cluster_cidrs: impl Iterator<Item = IpNet>) -> anyhow::Result<()> {
        if let Some(ipv4) = cluster_cidrs.find(|cidr| matches!(cidr, IpNet::V4(_))) {
            anyhow::bail!(
                "node-ipam gives Nodes only an IPv6 pod CIDR, and none can be added later, but \
                 --cluster-cidr holds the IPv4 range {ipv4}; remove that range, or turn node-ipam off"
            );
        }
        Ok(())
    }
}

pub fn decide(facts: &Facts) -> Decision {
    let node = facts.node;
    let lacks_one = node.is_ours() && node.pod_cidrs.is_empty() && node.deleted.is_none();
    if !lacks_one || facts.awaits_initialization() {
        return Decision::Nothing;
    }
    let Some(instance) = facts.answer.instance() else {
        return Decision::Wait(Wait::NoInstance);
    };
    choose(facts, instance).map_or_else(Decision::Wait, |prefix| {
        let mut wanted = node.clone();
        wanted.pod_cidrs = vec![prefix.to_string()];
        Decision::Assign(wanted.into(), instance.clone())
    })
}

impl Policy for NodeIpam {
    fn name(&self) -> &'static str {
        "node-ipam"
    }

    fn needs(&self) -> Option<Capability> {
        Some(Capability::DelegatedPrefixes)
    }

    fn amend_joining(&self, facts: &Facts) -> Option<Node> {
        match decide(facts) {
            Decision::Assign(wanted, _) => Some(*wanted),
            Decision::Nothing | Decision::Wait(_) => None,
        }
    }

    fn explain(&self, facts: &Facts, _: &Observed) -> Explanation {
        match decide(facts) {
            Decision::Nothing => Explanation::default(),
            Decision::Assign(wanted, _) => {
                Explanation::would(format!("set the pod CIDR {}", wanted.pod_cidrs.concat()))
            }
            Decision::Wait(wait) => Explanation::stuck("CIDRNotAvailable", wait),
        }
    }
}

/// The lowest prefix, so that the choice does not depend on the order in which a cloud lists them.
fn choose(facts: &Facts, instance: &Instance) -> Result<Ipv6Net, Wait> {
    if !may_take_over(facts.node, instance, &facts.rivals) {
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
    use crate::model::{Answer, Rival};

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
        let mut facts = Facts::for_tests(&node, Answer::Found(instance.into()));
        facts.rivals.extend(contested.then(|| Rival {
            name: "other".into(),
            by_provider_id: true,
        }));
        choose(&facts, facts.instance().unwrap()).map(|prefix| prefix.to_string())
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
