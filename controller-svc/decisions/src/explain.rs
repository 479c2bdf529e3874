//! What each controller would do with a Node, by the functions that the controllers decide with.

use std::sync::Arc;

use bulkhead_proto::v1::{GetIdentityResponse, InstanceQuery, SyncRoutesRequest};

use crate::{
    controllers::route::{condition::is_closed_by_us, routes_request, words},
    facts::{Explanation, Facts, Observed, Policy},
    flags::Flags,
    lineup::Lineup,
    model::{
        Answer, Claims, Class, Cloud, ForeignFault, Networks, Node, is_live_member, query_for,
    },
};

/// An [`Explanation`], and whose it is.
pub struct ControllerView {
    pub controller: &'static str,
    /// Whether what blocks it blocks the Node. If not, the explanation is of what it could do.
    pub counts: bool,
    /// Whether the controller's arguments give it a duty.
    pub enabled: bool,
    pub explanation: Explanation,
}

/// Every Node, as controllers with these flags would see it.
pub struct Survey {
    pub nodes: Vec<Arc<Node>>,
    /// `None` if the provider cannot be asked.
    pub cloud: Option<Cloud>,
    flags: Flags,
    lineup: Lineup,
    claims: Claims,
    networks: Networks,
}

impl Survey {
    pub fn new(
        nodes: Vec<Node>,
        identity: Option<GetIdentityResponse>,
        flags: Flags,
    ) -> anyhow::Result<Self> {
        let cloud = identity.map(Cloud::new).transpose()?;
        let mut claims = Claims::default();
        let nodes = Vec::from_iter(nodes.into_iter().map(|mut node| {
            node.classify(cloud.as_ref(), &flags.node_selector);
            claims.add(&node);
            Arc::new(node)
        }));
        Ok(Self {
            networks: Networks::of(nodes.iter().map(Arc::as_ref)),
            lineup: Lineup::new(&flags),
            nodes,
            cloud,
            flags,
            claims,
        })
    }

    /// What to ask the provider. `None` for a Node that it must not be asked about.
    pub fn query(node: &Node) -> Option<InstanceQuery> {
        (!node.is_foreign()).then(|| query_for(node))
    }

    /// The dry run that checks the routes of these Nodes. `None` if they are owed none.
    pub fn route_check(&self, nodes: &[Arc<Node>]) -> Option<SyncRoutesRequest> {
        let routes = &self.lineup.routes;
        let routed = Vec::from_iter(
            nodes
                .iter()
                .filter(|node| routes.syncs(node, self.networks)),
        );
        let request = routes_request(&routes.scope, &routed, &self.nodes);
        (self.can_run(&**routes) && !request.routes.is_empty()).then_some(SyncRoutesRequest {
            dry_run: true,
            ..request
        })
    }

    /// `answer` is to [`Self::query`]. Without a provider's identity the result is empty.
    pub fn explain(&self, node: &Node, answer: Answer, observed: &Observed) -> Vec<ControllerView> {
        let Some(cloud) = &self.cloud else {
            return Vec::new();
        };
        // The controllers never ask about an Unclaimed Node, so they see only the inventory.
        let answer = match answer {
            Answer::Found(it) if node.class == Class::Unclaimed && !is_live_member(&it) => {
                Answer::Absent
            }
            answer => answer,
        };
        let all = self.lineup.all();
        let mut running = all.to_vec();
        running.retain(|policy| self.can_run(&**policy));
        let rivals = (answer.instance()).map(|it| self.claims.rivals(it, &node.name));
        let facts = Facts {
            node,
            answer,
            rivals: rivals.unwrap_or_default(),
            networks: self.networks,
            cloud,
            running: &running,
        };
        let views = all.iter().map(|policy| {
            let runs = self.flags.controllers.includes(policy.name());
            let is_left_closed =
                !runs && policy.name() == self.lineup.routes.name() && is_closed_by_us(node);
            ControllerView {
                controller: policy.name(),
                counts: runs || is_left_closed,
                enabled: runs && !policy.is_switched_off(),
                explanation: match cloud.lacks(policy.needs()) {
                    _ if is_left_closed => Explanation::stuck(words::WAITING, words::LEFT_CLOSED),
                    Some(lacking) => {
                        Explanation::stuck("Unsupported", format!("the cloud lacks {lacking}"))
                    }
                    None => policy.explain(&facts, observed),
                },
            }
        });
        views.collect()
    }

    /// Why no controller will ever serve the Node, if that is a mistake.
    pub fn fault_of(&self, node: &Node) -> Option<ForeignFault> {
        node.foreign_fault(self.cloud.as_ref()?)
    }

    /// Why no controller serves any Node, if that is a mistake.
    pub fn fault_of_all(&self) -> Option<ForeignFault> {
        let fault = self
            .cloud
            .as_ref()?
            .owns_no_node(self.nodes.iter().map(Arc::as_ref));
        fault.filter(|fault| fault.reason != ForeignFault::OTHERS)
    }

    fn can_run(&self, policy: &dyn Policy) -> bool {
        let is_served = |cloud: &Cloud| cloud.lacks(policy.needs()).is_none();
        self.flags.controllers.includes(policy.name()) && self.cloud.as_ref().is_some_and(is_served)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bulkhead_proto::v1::{Address, AddressType, Capability, Instance};

    use super::*;

    fn survey(node: Node) -> Survey {
        let identity = Cloud::for_tests().identity;
        Survey::new(vec![node], Some(identity), Flags::of("").unwrap()).unwrap()
    }

    fn tainted(provider_id: &str) -> Survey {
        let mut node = Node::named("n").tainted();
        node.provider_id = Some(provider_id.into());
        survey(node)
    }

    fn cloud_node(survey: &Survey, answer: Answer, observed: &Observed) -> Explanation {
        (survey.explain(&survey.nodes[0], answer, observed).remove(0)).explanation
    }

    fn found(member: bool) -> Answer {
        let address = Address {
            r#type: AddressType::InternalIp.into(),
            address: "10.0.0.1".into(),
            ..Address::default()
        };
        let instance = Instance {
            addresses: vec![address],
            member,
            ..Instance::default()
        };
        Answer::Found(instance.into())
    }

    #[test]
    fn it_tells_what_cloud_node_would_do_or_what_blocks_it() {
        let (survey, new) = (tainted("test://m1"), Observed::default());
        let Explanation {
            would, blocked_by, ..
        } = cloud_node(&survey, found(false), &new);
        assert!(
            would[0].contains("10.0.0.1") && would[1].starts_with("remove taint"),
            "{would:?}"
        );
        assert_eq!(blocked_by, None);
        let absent = cloud_node(&survey, Answer::Absent, &new);
        assert!(absent.blocked_by.unwrap().contains("no instance"));
        let old = Observed {
            age: Duration::from_secs(300),
            ..new
        };
        assert_eq!(
            cloud_node(&survey, found(false), &old).reason,
            Some("Pending")
        );
    }

    #[test]
    fn an_unclaimed_node_is_matched_only_to_a_member_of_the_cluster() {
        let unclaimed = survey(Node::named("host-1"));
        for (member, changes) in [(true, 1), (false, 0)] {
            let would = cloud_node(&unclaimed, found(member), &Observed::default()).would;
            assert_eq!(would.len(), changes, "{member}");
        }
    }

    #[test]
    fn a_node_that_gets_no_pod_cidr_is_stuck_once_it_is_not_new() {
        let flags = Flags::of("--cluster-cidr=10.0.0.0/8").unwrap();
        let mut identity = Cloud::for_tests().identity;
        identity.push_capabilities(Capability::Ipv4Routes);
        let mut node = Node::named("n");
        node.provider_id = Some("test://m1".into());
        let survey = Survey::new(vec![node], Some(identity), flags).unwrap();
        for (seconds, reason) in [(5, None), (300, Some("NoPodCIDR"))] {
            let observed = Observed {
                age: Duration::from_secs(seconds),
                ..Observed::default()
            };
            let route = &survey.explain(&survey.nodes[0], found(true), &observed)[2];
            assert!(route.explanation.blocked_by.is_some());
            assert_eq!(route.explanation.reason, reason);
        }
    }

    #[test]
    fn a_foreign_node_is_not_asked_about() {
        let node = &tainted("test://there/m1").nodes[0];
        assert_eq!((node.class.label(), Survey::query(node)), ("foreign", None));
    }
}
