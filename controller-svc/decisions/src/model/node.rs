//! The part of a Node that the controllers decide on.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Class, TextMap};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const NO_LOAD_BALANCERS_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Deleting a Node that has it asks for the end of its machine.
pub const TERMINATION_FINALIZER: &str = "bulkhead.internal/termination";

/// A Node without its version, images and timestamps, so that a heartbeat leaves it equal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Arc<str>,
    pub uid: String,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: TextMap,
    /// Its instance-type label was set by something other than a cloud controller.
    pub instance_type_overridden: bool,
    pub annotations: TextMap,
    pub finalizers: Vec<String>,
    pub owner_kinds: Vec<String>,
    pub provider_id: Option<String>,
    pub pod_cidrs: Vec<String>,
    pub taints: Vec<Taint>,
    pub addresses: Vec<Address>,
    pub ready: Option<Condition>,
    pub network_unavailable: Option<Condition>,
    /// Some part of it could not be read, and is missing here.
    pub unreadable: bool,
    pub class: Class,
    /// The ID of the instance that its providerID names, whatever its class.
    pub claim: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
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

    pub fn is_ours(&self) -> bool {
        self.class == Class::Ours
    }

    pub fn has_termination_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|name| name == TERMINATION_FINALIZER)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Zero if the API server's clock is ahead of ours.
    pub fn age(&self, now: Timestamp) -> Duration {
        let age = now.duration_since(self.created);
        age.try_into().unwrap_or_default()
    }

    /// The instance that the Node claims, if it is Ours.
    pub fn instance_id(&self) -> Option<&str> {
        self.claim.as_deref().filter(|_| self.is_ours())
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
        Self {
            kind: kind.to_owned(),
            address: address.to_owned(),
        }
    }
}
