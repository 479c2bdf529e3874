//! A kubelet chooses its own providerID, so a claim must be checked before it is worth anything.

use std::sync::Arc;

use bulkhead_proto::v1::Instance;

use super::Node;

/// Why a Node cannot be trusted to be its instance.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum IdentityError {
    #[error("the Node's providerID does not name instance {0}")]
    NotClaimed(String),
    #[error("instance {0} lacks the cluster's tag")]
    Untagged(String),
    #[error("the Node's name is not one of the names of instance {0}")]
    OtherName(String),
    #[error("Node {rival} also claims instance {instance}")]
    Contested { instance: String, rival: Arc<str> },
}

/// `rivals` are the other Nodes that claim the instance. Addresses prove nothing: we wrote them.
pub(crate) fn verify_identity(
    node: &Node,
    instance: &Instance,
    rivals: &[Arc<str>],
) -> Result<(), IdentityError> {
    let id = || instance.id.clone();
    if node.instance_id() != Some(&instance.id) {
        Err(IdentityError::NotClaimed(id()))
    } else if !instance.cluster_tagged {
        Err(IdentityError::Untagged(id()))
    } else if !instance.answers_to(&node.name) {
        Err(IdentityError::OtherName(id()))
    } else if let Some(rival) = rivals.first() {
        Err(IdentityError::Contested {
            instance: id(),
            rival: rival.clone(),
        })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let refusal = |node, instance, rivals| verify_identity(node, instance, rivals).unwrap_err();
        let (impostor, unclaimed) = (Node::named("host-2").claiming("m1"), Node::named("host-1"));
        let rivals = ["host-2".into()];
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
