//! What keeps a Node from being initialised, and what to do about it.

use std::net::IpAddr;

pub(super) const NODE_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NodeIpError {
    #[error("is {0:?}, which is neither one IP address nor one of each family")]
    Malformed(String),
    #[error("names {0}, which is not among the instance's addresses")]
    NotOnInstance(IpAddr),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocker {
    #[error(
        "the cloud shows no instance for providerID {0}. A new instance can take a while to appear. \
         If this lasts, check the kubelet's --provider-id, and the provider's account and region"
    )]
    NoSuchId(String),
    #[error(
        "no instance of the cluster is named as this Node is. A new instance can take a while to appear. \
         If this lasts, check the provider's account and region, and then name the Node after its \
         instance or set the kubelet's --provider-id"
    )]
    NoSuchName,
    #[error("the provider could not look up its instance: {cause}. {}", advice(*lasting))]
    LookupFailed {
        cause: String,
        /// It will not pass by itself.
        lasting: bool,
    },
    #[error("instance {0} is terminated or on its way there. Delete the Node if it stays")]
    Terminated(String),
    #[error(
        "instance {0} has no IP address yet. If this lasts, check that it has one of the IP families \
         that the provider is configured with"
    )]
    NoAddress(String),
    #[error("the annotation {NODE_IP_ANNOTATION} {0}. Correct the kubelet's --node-ip")]
    NodeIp(NodeIpError),
}

impl Blocker {
    /// The Event's reason, and the metric label of that name.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoSuchId(_) | Self::NoSuchName => "InstanceNotFound",
            Self::LookupFailed { .. } => "InstanceLookupFailed",
            Self::Terminated(_) => "InstanceTerminated",
            Self::NoAddress(_) => "InstanceHasNoAddress",
            Self::NodeIp(_) => "InvalidNodeIP",
        }
    }
}

fn advice(lasting: bool) -> &'static str {
    match lasting {
        true => "Once that is mended, the Node joins by itself",
        false => "It is asked again every few seconds; if this lasts, see the provider's log",
    }
}
