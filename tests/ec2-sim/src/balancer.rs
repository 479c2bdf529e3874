//! Classic and Network load balancers and target groups, as plain data that a test may edit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Tags;

/// An instance's ID and a port on it.
pub type Backend = (String, u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Initial,
    Healthy,
    Unhealthy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub protocol: String,
    /// `None` is `traffic-port`.
    pub port: Option<u16>,
    pub path: Option<String>,
    /// Seconds, as is the timeout.
    pub interval: u32,
    pub timeout: u32,
    pub healthy: u32,
    pub unhealthy: u32,
    pub success_codes: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Classic {
    pub name: String,
    pub dns_name: String,
    pub vpc_id: String,
    pub internal: bool,
    pub subnets: BTreeSet<String>,
    pub security_groups: Vec<String>,
    /// By the load balancer's port.
    pub listeners: BTreeMap<u16, ClassicListener>,
    /// Without those that are draining.
    pub instances: BTreeSet<String>,
    pub health_check: HealthCheck,
    /// By their path in the API, as in `ConnectionSettings.IdleTimeout`. Additional ones start
    /// with `elb.`.
    pub attributes: Tags,
    pub policies: BTreeMap<String, Policy>,
    /// By the instance's port.
    pub backend_policies: BTreeMap<u16, Vec<String>>,
    pub tags: Tags,
    pub(crate) serial: u64,
    #[serde(skip)]
    pub(crate) drains: Drains<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassicListener {
    pub protocol: String,
    pub instance_protocol: String,
    pub instance_port: u16,
    pub certificate: Option<String>,
    pub policies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// As in `ProxyProtocolPolicyType`.
    pub kind: String,
    pub attributes: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nlb {
    pub name: String,
    pub arn: String,
    pub dns_name: String,
    pub vpc_id: String,
    pub internal: bool,
    /// `active`, `active_impaired` or `failed`. For `Settings::provisioning_time`, reads say
    /// `provisioning` instead.
    pub state: String,
    pub ip_address_type: String,
    /// By subnet.
    pub subnets: BTreeMap<String, Mapping>,
    pub security_groups: Vec<String>,
    /// By port.
    pub listeners: BTreeMap<u16, Listener>,
    pub attributes: Tags,
    pub tags: Tags,
    pub(crate) serial: u64,
    #[serde(skip)]
    pub(crate) provisioned_at: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub allocation_id: Option<String>,
    pub private_ip: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub arn: String,
    pub protocol: String,
    /// Its name.
    pub target_group: String,
    pub certificate: Option<String>,
    pub extra_certificates: Vec<String>,
    pub ssl_policy: Option<String>,
    pub alpn_policy: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetGroup {
    pub name: String,
    pub arn: String,
    pub vpc_id: String,
    pub protocol: String,
    pub port: u16,
    pub health_check: HealthCheck,
    /// Without those that are draining.
    pub targets: BTreeSet<Backend>,
    pub attributes: Tags,
    pub tags: Tags,
    #[serde(skip)]
    pub(crate) drains: Drains<Backend>,
}

/// What was deregistered, and until when it drains.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Drains<T>(pub(crate) BTreeMap<T, Instant>);

impl<T: Ord + Clone> Drains<T> {
    fn under_way(&self, registered: &BTreeSet<T>) -> BTreeSet<T> {
        let now = Instant::now();
        (self.0.iter())
            .filter(|(it, until)| now < **until && !registered.contains(it))
            .map(|(it, _)| it.clone())
            .collect()
    }
}

impl Classic {
    pub fn draining(&self) -> BTreeSet<String> {
        self.drains.under_way(&self.instances)
    }
}

impl TargetGroup {
    pub fn draining(&self) -> BTreeSet<Backend> {
        self.drains.under_way(&self.targets)
    }
}

impl Nlb {
    pub(crate) fn shown_state(&self) -> &str {
        match self.provisioned_at {
            Some(at) if Instant::now() < at => "provisioning",
            _ => &self.state,
        }
    }

    pub(crate) fn forwards_to(&self, target_group: &str) -> bool {
        (self.listeners.values()).any(|listener| listener.target_group == target_group)
    }
}

pub(crate) fn is_on(attributes: &Tags, key: &str) -> bool {
    attributes.get(key).is_some_and(|value| value == "true")
}
