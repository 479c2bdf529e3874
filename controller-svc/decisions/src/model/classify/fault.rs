//! When being Foreign is a mistake: its cause and its fix, in the same words wherever they show.

use bulkhead_proto::NotOurs;

use super::Cloud;
use crate::model::{
    Node,
    class::{Class, Foreign, IGNORE_LABEL, LONGEST_PROVIDER_ID},
};

/// What Cluster API, cloud-init, shells and systemd leave of a variable that was not replaced.
const TEMPLATE_MARKS: [&str; 2] = ["{{", "$"];
/// Leaves room for the fix in an Event.
const LONGEST_QUOTE: usize = 150;
const REGISTER_AGAIN: &str =
    "then delete the Node and restart the kubelet, since a providerID cannot be changed";

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignFault {
    /// Of the Event, and the value of the metric label `reason`.
    pub reason: &'static str,
    pub cause: String,
    pub fix: String,
}

impl ForeignFault {
    /// Those of [`Node::foreign_fault`].
    pub const NODE_REASONS: [&str; 2] = ["ForeignProviderID", "OversizedProviderID"];
    /// Those of [`Cloud::owns_no_node`].
    pub const CLUSTER_REASONS: [&str; 5] = [
        "ForeignProviderID",
        "OversizedProviderID",
        "OutsideSelector",
        "Unreadable",
        Self::OTHERS,
    ];
    /// Each Node is another cloud's, simulated or ignored, which a hybrid cluster may intend.
    pub const OTHERS: &str = "Others";

    pub fn message(&self) -> String {
        format!("{}; {}", self.cause, self.fix)
    }
}

impl Node {
    /// Why this Node will stay tainted, if its providerID is meant for this cloud but unusable.
    pub fn foreign_fault(&self, cloud: &Cloud) -> Option<ForeignFault> {
        self.is_uninitialized().then(|| unusable(self, cloud))?
    }
}

impl Cloud {
    /// Why Bulkhead has nothing to work on, if the cluster has Nodes and all are Foreign.
    pub fn owns_no_node<'a>(
        &self,
        nodes: impl IntoIterator<Item = &'a Node>,
    ) -> Option<ForeignFault> {
        let nodes = Vec::from_iter(nodes);
        let find = |why| {
            nodes
                .iter()
                .copied()
                .find(|node| matches!(&node.class, Class::Foreign(it) if *it == why))
        };
        if nodes.iter().any(|node| node.is_ours()) || find(Foreign::Unjudged).is_some() {
            return None;
        }
        let about = |node: &Node, reason, cause: &str, fix: &str| ForeignFault {
            reason,
            cause: format!(
                "none of the {} Node(s) is Bulkhead's. For example {}: {cause}",
                nodes.len(),
                node.name
            ),
            fix: fix.to_owned(),
        };
        // A wrong region comes first, and no Node without a providerID may hide it. A serverless
        // Node has this cloud's scheme and no instance, but is never tainted.
        let elsewhere = nodes.iter().filter(|node| {
            matches!(
                node.class,
                Class::Foreign(Foreign::ProviderId(NotOurs::OtherRegion(_)))
            )
        });
        let tainted = nodes.iter().filter(|node| node.is_uninitialized());
        let mistaken = elsewhere.chain(tainted).find_map(|node| {
            let fault = unusable(node, self)?;
            Some(about(node, fault.reason, &fault.cause, &fault.fix))
        });
        if mistaken.is_some() || !nodes.iter().all(|node| node.is_foreign()) {
            return mistaken;
        }
        for (why, fix) in [
            (
                Foreign::OutsideSelector,
                "correct --node-selector, or label the Nodes",
            ),
            (
                Foreign::Unreadable,
                "look in it for an odd value, such as a time out of range",
            ),
        ] {
            if let Some(node) = find(why.clone()) {
                return Some(about(node, why.label(), &why.to_string(), fix));
            }
        }
        let cause = "like the rest, it is another cloud's, serverless, simulated or ignored";
        let fix = format!(
            "unless that is intended, check the kubelets' --provider-id, the provider's \
             --cloud-provider and the label {IGNORE_LABEL}"
        );
        Some(about(nodes.first()?, ForeignFault::OTHERS, cause, &fix))
    }
}

fn unusable(node: &Node, cloud: &Cloud) -> Option<ForeignFault> {
    let (Class::Foreign(why), Some(id)) = (&node.class, &node.provider_id) else {
        return None;
    };
    let (name, region) = (&cloud.identity.cloud, cloud.regions());
    let quoted = || format!("{:?}", &id[..id.floor_char_boundary(LONGEST_QUOTE)]);
    let is_template = || TEMPLATE_MARKS.iter().any(|mark| id.contains(mark));
    let is_meant_for_us = || match scheme(id) {
        Some(scheme) => scheme.eq_ignore_ascii_case(name),
        None => {
            let is_padded = cloud.naming.parse_provider_id(unwrapped(id)).is_ok();
            is_padded || node.claim.is_some() || is_template()
        }
    };
    let correct = || format!("correct the kubelet's --provider-id, {REGISTER_AGAIN}");
    let elsewhere = |theirs| {
        format!("its providerID is of the region {theirs}, but the provider serves {region}")
    };
    let (cause, fix) = match why {
        Foreign::ProviderId(NotOurs::OtherRegion(theirs)) if !cloud.identity.scopes.is_empty() => (
            elsewhere(theirs),
            format!(
                "give the provider a --scope for {theirs} (cloud.scopes in the chart). If the Node \
                 is another controller's, label it {IGNORE_LABEL}=true. Otherwise {}",
                correct()
            ),
        ),
        Foreign::ProviderId(NotOurs::OtherRegion(theirs)) => (
            elsewhere(theirs),
            format!(
                "if the cluster is in {theirs}, correct the provider's region (cloud.region in \
                 the chart, or the cloud config). If the Node is another controller's, label it \
                 {IGNORE_LABEL}=true. Otherwise {}",
                correct()
            ),
        ),
        Foreign::Oversized if is_meant_for_us() => (
            format!(
                "its providerID has {} bytes, and the limit is {LONGEST_PROVIDER_ID}",
                id.len()
            ),
            correct(),
        ),
        Foreign::ProviderId(_) if is_meant_for_us() && is_template() => (
            format!(
                "its providerID {} holds a template that was not expanded",
                quoted()
            ),
            format!(
                "make the machine's bootstrap expand it, or drop the kubelet's --provider-id, {REGISTER_AGAIN}"
            ),
        ),
        Foreign::ProviderId(_) if is_meant_for_us() => (
            format!(
                "its providerID {} is not in a form that names an instance of {name}",
                quoted()
            ),
            correct(),
        ),
        _ => return None,
    };
    let reason = why.label();
    Some(ForeignFault { reason, cause, fix })
}

/// Without the blanks and quotes that a script may have left around it.
fn unwrapped(provider_id: &str) -> &str {
    provider_id.trim_matches(|it: char| it.is_whitespace() || matches!(it, '"' | '\''))
}

fn scheme(provider_id: &str) -> Option<&str> {
    let (scheme, _) = unwrapped(provider_id).split_once(':')?;
    let is_name = |it: char| it.is_ascii_alphanumeric() || matches!(it, '+' | '-' | '.');
    scheme.chars().all(is_name).then_some(scheme)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cloud() -> Cloud {
        let mut cloud = Cloud::for_tests();
        (cloud.identity.cloud, cloud.identity.region) = ("test".into(), "here".into());
        cloud
    }

    fn classed(mut node: Node, provider_id: &str) -> Node {
        node.provider_id = Some(provider_id.into());
        node.classify(Some(&cloud()), &"pool!=other".parse().unwrap());
        node
    }

    fn tainted(provider_id: &str) -> Node {
        classed(Node::named("n").tainted(), provider_id)
    }

    fn untainted(provider_id: &str) -> Node {
        classed(Node::named("n"), provider_id)
    }

    fn labelled(key: &str, value: &str, provider_id: &str) -> Node {
        let mut node = Node::named("n").tainted();
        node.labels.insert(key, value);
        classed(node, provider_id)
    }

    #[test]
    fn an_unusable_provider_id_of_this_cloud_has_a_cause_and_a_fix() {
        let [foreign, oversized] = ForeignFault::NODE_REASONS;
        let padded = format!("test://{}m1", "/".repeat(600));
        let wide = format!("test://{}", "é".repeat(250));
        for (provider_id, reason, cause, fix) in [
            (
                "test://there/m1",
                foreign,
                "region there, but the provider serves here",
                "cloud.region",
            ),
            (
                "test://here/{{ ds.meta_data.instance_id }}",
                foreign,
                "template",
                "expand it",
            ),
            ("test://$(ZONE)/m1", foreign, "template", "expand it"),
            ("${ID:-none}", foreign, "template", "expand it"),
            ("test://here/", foreign, "\"test://here/\"", "--provider-id"),
            ("TEST://m1", foreign, "form", "--provider-id"),
            ("\"test://m1\"", foreign, "form", "--provider-id"),
            ("m1\r", foreign, r#""m1\r""#, "--provider-id"),
            (&wide, foreign, "form", "--provider-id"),
            (&padded, oversized, "609 bytes", "--provider-id"),
        ] {
            let fault = tainted(provider_id)
                .foreign_fault(&cloud())
                .expect(provider_id);
            assert_eq!(fault.reason, reason);
            assert!(
                fault.cause.contains(cause) && fault.fix.contains(fix),
                "{fault:?}"
            );
            assert!(fault.message().len() < 500, "{fault:?}");
            assert_eq!(untainted(provider_id).foreign_fault(&cloud()), None);
        }
    }

    #[test]
    fn a_node_that_is_anothers_is_no_fault() {
        for node in [
            tainted("test://m1"),
            tainted("gce://project/zone/m1"),
            tainted("gce://{{ name }}"),
            tainted("test-hybrid://here/m1"),
            tainted(&format!("gce://{}", "x".repeat(600))),
            tainted("rack-7"),
            labelled(IGNORE_LABEL, "true", "test://there/m1"),
            labelled("pool", "other", "test://there/m1"),
        ] {
            assert_eq!(node.foreign_fault(&cloud()), None, "{node:?}");
        }
    }

    #[test]
    fn a_cluster_without_a_node_of_ours_is_told_its_likeliest_cause() {
        let (ours, gce) = (untainted("test://m1"), tainted("gce://m1"));
        let (elsewhere, serverless) = (untainted("test://there/m1"), untainted("test://task/x"));
        let outside = labelled("pool", "other", "test://m1");
        let (joining, unjudged) = (Node::named("n").tainted(), Node::default());
        for (nodes, reason) in [
            (vec![], None),
            (vec![&gce, &elsewhere, &ours], None),
            (vec![&gce, &joining], None),
            (vec![&unjudged], None),
            (vec![&gce, &elsewhere], Some("ForeignProviderID")),
            (vec![&joining, &elsewhere], Some("ForeignProviderID")),
            (vec![&gce, &outside], Some("OutsideSelector")),
            (vec![&gce, &serverless], Some("Others")),
        ] {
            let found = cloud().owns_no_node(nodes.iter().copied());
            assert_eq!(found.map(|it| it.reason), reason, "{nodes:?}");
            assert!(reason.is_none_or(|it| ForeignFault::CLUSTER_REASONS.contains(&it)));
        }
    }
}
