//! The part of a Node that the controllers decide on, and whose Node it is.

mod class;
mod decode;
mod identity;
mod selector;
pub(crate) mod store;
mod text_map;
pub(crate) mod watch;

use std::{borrow::Cow, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[cfg(test)]
pub(crate) use class::Foreign;
pub(crate) use class::{Class, Cloud};
pub(crate) use decode::Versioned;
pub(crate) use identity::{IdentityError, verify_identity};
pub(crate) use selector::NodeSelector;
pub(crate) use text_map::TextMap;

pub(crate) const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const ADDRESS_TYPES: [&str; 5] = [
    "InternalIP",
    "ExternalIP",
    "InternalDNS",
    "ExternalDNS",
    "Hostname",
];

/// A Node without its version, images and timestamps, so that a heartbeat leaves it equal.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub name: Arc<str>,
    pub uid: String,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: TextMap,
    pub annotations: TextMap,
    pub finalizers: Vec<String>,
    pub owner_kinds: Vec<String>,
    pub provider_id: Option<String>,
    pub pod_cidrs: Vec<String>,
    pub taints: Vec<Taint>,
    pub addresses: Vec<Address>,
    pub ready: Option<Condition>,
    pub network_unavailable: Option<Condition>,
    pub class: Class,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Address {
    #[serde(rename = "type")]
    pub kind: Cow<'static, str>,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Condition {
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready
            .as_ref()
            .is_some_and(|ready| ready.status == Some(true))
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(UNINITIALIZED_TAINT)
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.class, Class::Foreign(_))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Zero if the API server's clock is ahead of ours.
    pub fn age(&self) -> Duration {
        let age = Timestamp::now().duration_since(self.created);
        age.try_into().unwrap_or_default()
    }

    /// The instance that the Node claims, if it is Ours.
    pub fn instance_id(&self) -> Option<&str> {
        match &self.class {
            Class::Ours { instance_id } => Some(instance_id),
            _ => None,
        }
    }
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Self::default()
        }
    }
}

impl Address {
    pub fn new(kind: &str, address: &str) -> Self {
        // Every Node has several, and would otherwise hold a copy of each one's type.
        let known = ADDRESS_TYPES.into_iter().find(|known| *known == kind);
        Self {
            kind: known.map_or_else(|| kind.to_owned().into(), Cow::Borrowed),
            address: address.to_owned(),
        }
    }
}

#[cfg(test)]
impl Node {
    /// An Unclaimed Node, made just now.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            uid: format!("uid-of-{name}"),
            created: Timestamp::now(),
            class: Class::Unclaimed,
            ..Self::default()
        }
    }

    pub fn claiming(mut self, instance_id: &str) -> Self {
        self.provider_id = Some(format!("test://{instance_id}"));
        self.class = Class::Ours {
            instance_id: instance_id.into(),
        };
        self
    }

    pub fn tainted(mut self) -> Self {
        self.taints.push(Taint::no_schedule(UNINITIALIZED_TAINT));
        if self.class == Class::Unclaimed {
            self.class = Class::Joining;
        }
        self
    }
}
