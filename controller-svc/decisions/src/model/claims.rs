//! Which Nodes claim an instance. A kubelet chooses its own providerID, so a claim must be checked
//! before it earns a Node anything, while any claim at all protects the instance.

use std::{collections::BTreeSet, sync::Arc};

use bulkhead_proto::{short_name, v1::Instance};

use super::Node;

/// The claims of every Node, of any class, each with the Node's name.
#[derive(Default)]
pub struct Claims(BTreeSet<(Claim, Arc<str>)>);

/// A Node whose providerID names no instance claims one by its name and its addresses.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Id(Arc<str>),
    Name(Arc<str>),
    ShortName(Arc<str>),
    Address(Arc<str>),
}

/// Another Node that claims an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Rival {
    pub name: Arc<str>,
    /// If not, it shares a name or an address with the instance.
    pub by_provider_id: bool,
}

impl Claims {
    pub fn add(&mut self, node: &Node) {
        self.0.extend(claims_of(node));
    }

    pub fn remove(&mut self, node: &Node) {
        for claim in claims_of(node) {
            self.0.remove(&claim);
        }
    }

    /// The names of the Nodes whose providerID names this instance.
    pub fn by_provider_id(&self, instance_id: &str) -> Vec<Arc<str>> {
        self.holders(Claim::Id(instance_id.into())).collect()
    }

    /// Every Node that claims the instance, but for the one of this name.
    pub fn rivals(&self, instance: &Instance, except: &str) -> Vec<Rival> {
        let names = instance.names.iter().map(|it| Claim::Name(it[..].into()));
        let short_names = (instance.short_names.iter()).map(|it| Claim::ShortName(it[..].into()));
        let addresses = (instance.addresses.iter()).map(|it| Claim::Address(it.address[..].into()));
        let others = names.chain(short_names).chain(addresses);
        let others: BTreeSet<_> = others.flat_map(|claim| self.holders(claim)).collect();
        let by_id = self.by_provider_id(&instance.id).into_iter();
        (by_id.map(|name| (name, true)))
            .chain(others.into_iter().map(|name| (name, false)))
            .filter(|(name, _)| **name != *except)
            .map(|(name, by_provider_id)| Rival {
                name,
                by_provider_id,
            })
            .collect()
    }

    fn holders(&self, claim: Claim) -> impl Iterator<Item = Arc<str>> {
        let from = self.0.range((claim.clone(), Arc::default())..);
        let equal = from.take_while(move |(found, _)| *found == claim);
        equal.map(|(_, name)| name.clone())
    }
}

fn claims_of(node: &Node) -> impl Iterator<Item = (Claim, Arc<str>)> {
    let claims = match &node.claim {
        Some(id) => vec![Claim::Id(id.clone())],
        None => {
            let ips = node.addresses.iter().filter(|one| one.kind.ends_with("IP"));
            let names = [
                Claim::Name(node.name.clone()),
                Claim::ShortName(short_name(&node.name).into()),
            ];
            ips.map(|ip| Claim::Address(ip.address[..].into()))
                .chain(names)
                .collect()
        }
    };
    claims.into_iter().map(|claim| (claim, node.name.clone()))
}

/// Whether the Node may be given what is the instance's and can never be changed again: its
/// providerID or its prefix. Of several claimants, only one that is named after it may.
pub fn may_take_over(node: &Node, instance: &Instance, rivals: &[Rival]) -> bool {
    rivals.is_empty() || instance.answers_to(&node.name)
}

/// Why a Node cannot be trusted to be its instance.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum IdentityError {
    #[error("the Node's providerID does not name instance {0}")]
    NotClaimed(String),
    #[error("instance {0} lacks the cluster's tag")]
    Untagged(String),
    #[error("the Node's name is not one of the names of instance {0}")]
    OtherName(String),
    #[error("Node {rival} also claims instance {instance}")]
    Contested { instance: String, rival: Arc<str> },
}

/// Whether the Node is the instance, and nothing else is. Addresses prove nothing: we wrote them.
pub fn verify_identity<'a>(
    node: &Node,
    instance: &Instance,
    rivals: impl IntoIterator<Item = &'a Rival>,
) -> Result<(), IdentityError> {
    let id = || instance.id.clone();
    if node.instance_id() != Some(&instance.id) {
        Err(IdentityError::NotClaimed(id()))
    } else if !instance.cluster_tagged {
        Err(IdentityError::Untagged(id()))
    } else if !instance.answers_to(&node.name) {
        Err(IdentityError::OtherName(id()))
    } else if let Some(rival) = rivals.into_iter().next() {
        Err(IdentityError::Contested {
            instance: id(),
            rival: rival.name.clone(),
        })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1;

    use super::*;
    use crate::model::{Address, Class, Foreign};

    #[test]
    fn a_node_of_any_class_claims_by_its_provider_id_or_else_by_name_or_address() {
        let address = "10.0.0.1";
        let nodes = [
            Node::named("own").claiming("m1"),
            Node {
                class: Class::Foreign(Foreign::Ignored),
                ..Node::named("ignored").claiming("m1")
            },
            Node::named("host-1.corp"),
            Node {
                addresses: vec![Address::new("InternalIP", address)],
                ..Node::named("custom")
            },
            Node::named("host-10"),
            Node::named("host-1.earlier").claiming("m2"),
        ];
        let instance = Instance {
            id: "m1".into(),
            short_names: vec!["host-1".into()],
            addresses: vec![v1::Address {
                address: address.into(),
                ..v1::Address::default()
            }],
            ..Instance::default()
        };
        let mut claims = Claims::default();
        nodes.iter().for_each(|node| claims.add(node));
        let rivals = claims.rivals(&instance, "own");
        let found = Vec::from_iter(rivals.iter().map(|it| (&*it.name, it.by_provider_id)));
        assert_eq!(
            found,
            [("ignored", true), ("custom", false), ("host-1.corp", false)]
        );
        nodes.iter().for_each(|node| claims.remove(node));
        assert!(claims.0.is_empty());
    }

    #[test]
    fn the_claim_the_tag_the_name_and_no_rival_are_each_required() {
        let node = Node::named("host-1.corp").claiming("m1");
        let instance = Instance {
            id: "m1".into(),
            cluster_tagged: true,
            short_names: vec!["host-1".into()],
            ..Instance::default()
        };
        assert_eq!(verify_identity(&node, &instance, &[]), Ok(()));

        let untagged = Instance {
            cluster_tagged: false,
            ..instance.clone()
        };
        let refusal =
            |node, instance, rivals: &[Rival]| verify_identity(node, instance, rivals).unwrap_err();
        let (impostor, unclaimed) = (Node::named("host-2").claiming("m1"), Node::named("host-1"));
        let rivals = [Rival {
            name: "host-2".into(),
            by_provider_id: true,
        }];
        use IdentityError::*;
        assert!(matches!(refusal(&node, &untagged, &[]), Untagged(_)));
        assert!(matches!(refusal(&impostor, &instance, &[]), OtherName(_)));
        assert!(matches!(refusal(&unclaimed, &instance, &[]), NotClaimed(_)));
        assert!(matches!(
            refusal(&node, &instance, &rivals),
            Contested { .. }
        ));
    }
}
