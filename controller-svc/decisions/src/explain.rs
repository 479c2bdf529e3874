//! What each controller would do with a Node, by the functions that the controllers decide with.

use std::sync::Arc;

use bulkhead_proto::v1::{GetIdentityResponse, InstanceQuery};

use crate::{
    facts::{Explanation, Facts, Policy},
    flags::Flags,
    lineup::Lineup,
    model::{Answer, Claims, Class, Cloud, Node, is_live_member, query_for},
};

/// An [`Explanation`], and whose it is.
pub struct ControllerView {
    pub controller: &'static str,
    /// Whether the controller's arguments turn it on.
    pub enabled: bool,
    pub explanation: Explanation,
}

/// A Node to explain.
pub struct Subject {
    node: Node,
    cloud: Option<Cloud>,
    flags: Flags,
}

impl Subject {
    /// `identity` is `None` if the provider cannot be asked.
    pub fn new(
        mut node: Node,
        identity: Option<GetIdentityResponse>,
        flags: Flags,
    ) -> anyhow::Result<Self> {
        let cloud = identity.map(Cloud::new).transpose()?;
        node.classify(cloud.as_ref(), &flags.node_selector);
        Ok(Self { node, cloud, flags })
    }

    /// `foreign`, `joining`, `unclaimed` or `ours`; `unknown` if only a provider could tell.
    pub fn class(&self) -> &'static str {
        self.node.class.label()
    }

    /// Why no controller touches the Node, if that is so.
    pub fn why_foreign(&self) -> Option<String> {
        match &self.node.class {
            Class::Foreign(why) => Some(why.to_string()),
            _ => None,
        }
    }

    /// What to ask the provider. `None` for a Node that it must not be asked about.
    pub fn query(&self) -> Option<InstanceQuery> {
        (!self.node.is_foreign()).then(|| query_for(&self.node))
    }

    /// `answer` is to [`Self::query`], and `cluster` holds every Node. Without a provider's
    /// identity the result is empty.
    pub fn explain(&self, answer: Answer, cluster: Vec<Node>) -> Vec<ControllerView> {
        let Some(cloud) = &self.cloud else {
            return Vec::new();
        };
        // The controllers never ask about an Unclaimed Node, so they see only the inventory.
        let answer = match answer {
            Answer::Found(it) if self.node.class == Class::Unclaimed && !is_live_member(&it) => {
                Answer::Absent
            }
            answer => answer,
        };
        let mut claims = Claims::default();
        let cluster = Vec::from_iter(cluster.into_iter().map(|mut node| {
            node.classify(Some(cloud), &self.flags.node_selector);
            claims.add(&node);
            Arc::new(node)
        }));
        let all = Lineup::new(&self.flags).all();
        let is_on = |policy: &dyn Policy| self.flags.controllers.includes(policy.name());
        let mut running = all.to_vec();
        running.retain(|policy| is_on(&**policy) && cloud.lacks(policy.needs()).is_none());
        let rivals = answer
            .instance()
            .map(|it| claims.rivals(it, &self.node.name));
        let facts = Facts {
            node: &self.node,
            answer,
            rivals: rivals.unwrap_or_default(),
            cloud,
            running: &running,
        };
        let views = all.iter().map(|policy| ControllerView {
            controller: policy.name(),
            enabled: is_on(&**policy),
            explanation: match cloud.lacks(policy.needs()) {
                Some(lacking) => Explanation::blocked_by(format!("the cloud lacks {lacking}")),
                None => policy.explain(&facts, &cluster),
            },
        });
        views.collect()
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::{Address, AddressType, Instance};

    use super::*;

    fn subject(provider_id: &str) -> Subject {
        let mut node = Node::named("n").tainted();
        node.provider_id = Some(provider_id.into());
        Subject::new(
            node,
            Some(Cloud::for_tests().identity),
            Flags::of("").unwrap(),
        )
        .unwrap()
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
        let cloud_node = |lookup| {
            subject("test://m1")
                .explain(lookup, Vec::new())
                .remove(0)
                .explanation
        };
        let would = cloud_node(found(false)).would;
        assert!(
            would[0].contains("10.0.0.1") && would[1].starts_with("remove taint"),
            "{would:?}"
        );
        assert!(
            cloud_node(Answer::Absent)
                .blocked_by
                .unwrap()
                .contains("no instance")
        );
    }

    #[test]
    fn an_unclaimed_node_is_matched_only_to_a_member_of_the_cluster() {
        let (identity, flags) = (Cloud::for_tests().identity, Flags::of("").unwrap());
        let unclaimed = Subject::new(Node::named("host-1"), Some(identity), flags).unwrap();
        for (member, changes) in [(true, 1), (false, 0)] {
            let views = unclaimed.explain(found(member), Vec::new());
            assert_eq!(views[0].explanation.would.len(), changes, "{member}");
        }
    }

    #[test]
    fn a_foreign_node_is_not_asked_about() {
        let foreign = subject("test://there/m1");
        assert_eq!((foreign.class(), foreign.query()), ("foreign", None));
        assert!(foreign.why_foreign().unwrap().contains("another region"));
    }
}
