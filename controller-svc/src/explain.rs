//! What each controller would do with a Node, by the functions that the controllers decide with.

use std::sync::Arc;

use anyhow::Context as _;
use bulkhead_client::Lookup;
use bulkhead_proto::v1::{GetIdentityResponse, InstanceQuery};
use clap::Parser;
use serde::Serialize;

use crate::{
    controllers,
    flags::Flags,
    framework::Facts,
    instances::{Answer, query_for},
    node::{Class, Cloud, Node, Versioned},
};

/// One controller's view of a Node. With neither field set, it has nothing to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    /// Each thing that it would do, for people.
    pub would: Vec<String>,
    /// What keeps it from doing more.
    pub blocked_by: Option<String>,
}

impl Explanation {
    pub(crate) fn would(change: String) -> Self {
        Self {
            would: vec![change],
            blocked_by: None,
        }
    }

    pub(crate) fn blocked_by(why: impl ToString) -> Self {
        Self {
            would: Vec::new(),
            blocked_by: Some(why.to_string()),
        }
    }
}

/// An [`Explanation`], and whose it is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ControllerView {
    pub controller: &'static str,
    /// Whether the controller's arguments turn it on.
    pub enabled: bool,
    #[serde(flatten)]
    pub explanation: Explanation,
}

/// A Node to explain.
#[derive(Debug)]
pub struct Subject {
    node: Node,
    cloud: Option<Cloud>,
    flags: Flags,
}

impl Subject {
    /// `identity` is `None` if the provider cannot be asked. `controller_args` are those that
    /// `controller-svc` runs with, if they are known.
    pub fn new(
        node_json: &str,
        identity: Option<GetIdentityResponse>,
        controller_args: &[String],
    ) -> anyhow::Result<Self> {
        let arguments = controller_args.iter().map(String::as_str);
        let flags = Flags::try_parse_from(["controller-svc"].into_iter().chain(arguments))?;
        flags.check()?;
        let cloud = identity.map(Cloud::new).transpose()?;
        let mut node = Versioned::from_json(node_json)
            .context("cannot read the Node")?
            .node;
        node.class = Class::of(&node, cloud.as_ref(), &flags.node_selector);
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

    /// `lookup` answers [`Self::query`], and `cluster` holds the JSON of every Node. Without a
    /// provider's identity the result is empty.
    pub fn explain<'a>(
        &self,
        lookup: Lookup,
        cluster: impl IntoIterator<Item = &'a str>,
    ) -> Vec<ControllerView> {
        let Some(cloud) = &self.cloud else {
            return Vec::new();
        };
        let answer = Answer::from(lookup);
        let id = answer.instance().map(|instance| instance.id.as_str());
        let rival = |json| -> Option<Arc<str>> {
            let mut other = Versioned::from_json(json).ok()?.node;
            other.class = Class::of(&other, Some(cloud), &self.flags.node_selector);
            (other.name != self.node.name && other.instance_id()? == id?).then_some(other.name)
        };
        let facts = Facts {
            node: &self.node,
            answer: &answer,
            rivals: &cluster.into_iter().filter_map(rival).collect::<Vec<_>>(),
            cloud,
            flags: &self.flags,
        };
        let views = controllers::ALL.iter().map(|controller| ControllerView {
            controller: controller.name,
            enabled: self.flags.controllers.includes(controller.name),
            explanation: (controller.explain)(&facts),
        });
        views.collect()
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_client::Found;
    use bulkhead_proto::v1::{Address, AddressType, Instance};
    use serde_json::json;

    use super::*;
    use crate::{fake_cluster::node_json, node::UNINITIALIZED_TAINT};

    fn subject(provider_id: &str) -> Subject {
        let mut node = node_json("n", 1);
        node["spec"] = json!({"providerID": provider_id, "taints": [{"key": UNINITIALIZED_TAINT}]});
        Subject::new(&node.to_string(), Some(Cloud::for_tests().identity), &[]).unwrap()
    }

    #[test]
    fn it_tells_what_cloud_node_would_do_or_what_blocks_it() {
        let cloud_node = |lookup| {
            subject("test://m1")
                .explain(lookup, [])
                .remove(0)
                .explanation
        };
        let address = Address {
            r#type: AddressType::InternalIp.into(),
            address: "10.0.0.1".into(),
            ..Address::default()
        };
        let found = Found {
            instance: Instance {
                addresses: vec![address],
                ..Instance::default()
            },
            read_at: None,
            age: Default::default(),
            stale: false,
        };
        let would = cloud_node(Lookup::Found(found.into())).would;
        assert!(
            would[0].contains("10.0.0.1") && would[1].starts_with("remove taint"),
            "{would:?}"
        );
        assert!(
            cloud_node(Lookup::Absent)
                .blocked_by
                .unwrap()
                .contains("no instance")
        );
    }

    #[test]
    fn a_foreign_node_is_not_asked_about() {
        let foreign = subject("test://there/m1");
        assert_eq!((foreign.class(), foreign.query()), ("foreign", None));
        assert!(foreign.why_foreign().unwrap().contains("another region"));
    }
}
