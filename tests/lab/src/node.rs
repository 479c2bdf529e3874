//! Nodes as a kubelet would register them, and short ways to read them.

use bulkhead_ec2_sim::Instance;
use k8s_openapi::api::core::v1::{
    ContainerImage, Node, NodeAddress, NodeCondition, NodeSpec, NodeStatus, Taint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const KWOK_MARK: &str = "kwok.x-k8s.io/node";

#[derive(Clone, Debug)]
#[must_use]
pub struct TestNode(Node);

impl TestNode {
    /// Ready, with no taint and no providerID.
    pub fn named(name: impl Into<String>) -> Self {
        let name = name.into();
        let mut node = Node::default();
        node.metadata.name = Some(name.clone());
        let hostname = name
            .split('.')
            .next()
            .unwrap_or_default()
            .chars()
            .take(63)
            .collect::<String>();
        Self(node)
            .label("kubernetes.io/hostname", &hostname)
            .ready(true)
    }

    /// Ready and uninitialized, with the instance's DNS name and providerID.
    pub fn joining(instance: &Instance) -> Self {
        Self::joining_by_name(instance).provider_id(instance.provider_id())
    }

    /// As `joining`, with no providerID.
    pub fn joining_by_name(instance: &Instance) -> Self {
        Self::named(&instance.private_dns_name).uninitialized()
    }

    /// Ready and uninitialized, with the OCI instance's host label and bare OCID.
    pub fn joining_oci(instance: &crate::oci::Instance) -> Self {
        Self::joining_oci_by_name(instance).provider_id(&instance.id)
    }

    /// As `joining_oci`, with no providerID.
    pub fn joining_oci_by_name(instance: &crate::oci::Instance) -> Self {
        Self::named(instance.host_label()).uninitialized()
    }

    /// Ready and untainted, with the instance's DNS name, providerID and first address.
    pub fn joined(instance: &Instance) -> Self {
        let node = Self::named(&instance.private_dns_name).provider_id(instance.provider_id());
        match instance.private_ip() {
            Some(ip) => node.address("InternalIP", &ip.to_string()),
            None => node,
        }
    }

    /// A simulated Node that is no cloud's. They take turns at a `kwok:` providerID, kwok's label
    /// and kwok's annotation; every second one is uninitialized, and every fifth not Ready.
    pub fn foreign(serial: usize) -> Self {
        let name = format!("kwok-{serial}");
        let node = Self::named(&name).ready(!serial.is_multiple_of(5));
        let node = if serial.is_multiple_of(2) {
            node.uninitialized()
        } else {
            node
        };
        match serial % 3 {
            0 => node.provider_id(format!("kwok:{name}")),
            1 => node.label(KWOK_MARK, "fake"),
            _ => node.annotation(KWOK_MARK, "fake"),
        }
    }

    pub fn edit(mut self, edit: impl FnOnce(&mut Node)) -> Self {
        edit(&mut self.0);
        self
    }

    fn spec(self, edit: impl FnOnce(&mut NodeSpec)) -> Self {
        self.edit(|node| edit(node.spec.get_or_insert_default()))
    }

    fn status(self, edit: impl FnOnce(&mut NodeStatus)) -> Self {
        self.edit(|node| edit(node.status.get_or_insert_default()))
    }

    pub fn renamed(self, name: impl Into<String>) -> Self {
        self.edit(|node| node.metadata.name = Some(name.into()))
    }

    pub fn provider_id(self, id: impl Into<String>) -> Self {
        self.spec(|spec| spec.provider_id = Some(id.into()))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.edit(|node| drop(node.labels_mut().insert(key.into(), value.into())))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.edit(|node| drop(node.annotations_mut().insert(key.into(), value.into())))
    }

    pub fn finalizer(self, name: &str) -> Self {
        self.edit(|node| node.finalizers_mut().push(name.into()))
    }

    pub fn uninitialized(self) -> Self {
        self.taint(UNINITIALIZED_TAINT)
    }

    /// `<key>=true:NoSchedule`.
    pub fn taint(self, key: &str) -> Self {
        let (value, effect) = (Some("true".into()), "NoSchedule".into());
        let taint = Taint {
            key: key.into(),
            value,
            effect,
            time_added: None,
        };
        self.spec(|spec| spec.taints.get_or_insert_default().push(taint))
    }

    /// Adds a pod CIDR: one of each IP family at most.
    pub fn pod_cidr(self, cidr: impl Into<String>) -> Self {
        let cidr = cidr.into();
        self.spec(|spec| {
            spec.pod_cidr.get_or_insert(cidr.clone());
            spec.pod_cidrs.get_or_insert_default().push(cidr);
        })
    }

    pub fn address(self, kind: &str, address: &str) -> Self {
        let address = NodeAddress {
            type_: kind.into(),
            address: address.into(),
        };
        self.status(|status| status.addresses.get_or_insert_default().push(address))
    }

    /// Not Ready is `Unknown`, as after the kubelet has gone silent.
    pub fn ready(self, ready: bool) -> Self {
        let (status, reason) = readiness(ready);
        self.condition("Ready", status, reason)
    }

    pub fn condition(self, kind: &str, status: &str, reason: &str) -> Self {
        self.status(|node_status| {
            let conditions = node_status.conditions.get_or_insert_default();
            conditions.retain(|other| other.type_ != kind);
            conditions.push(condition(kind, status, reason));
        })
    }

    /// Twenty images, which are most of a real Node's bytes.
    pub fn with_images(self) -> Self {
        let image = |n: i64| ContainerImage {
            names: Some(vec![
                format!("registry.example/team/service-{n}@sha256:{n:064x}"),
                format!("registry.example/team/service-{n}:v1.{n}.0"),
            ]),
            size_bytes: Some(50_000_000 + n),
        };
        self.status(|status| status.images = Some((0..20).map(image).collect()))
    }
}

impl From<TestNode> for Node {
    fn from(node: TestNode) -> Self {
        node.0
    }
}

pub(crate) fn readiness(ready: bool) -> (&'static str, &'static str) {
    if ready {
        ("True", "KubeletReady")
    } else {
        ("Unknown", "NodeStatusUnknown")
    }
}

pub(crate) fn condition(kind: &str, status: &str, reason: &str) -> NodeCondition {
    let now = Some(Time(Timestamp::now()));
    NodeCondition {
        type_: kind.into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: None,
        last_heartbeat_time: now.clone(),
        last_transition_time: now,
    }
}

/// Short ways to read a Node. `kube::ResourceExt` has the name, UID and finalizers.
pub trait NodeExt {
    fn provider_id(&self) -> Option<&str>;
    fn label(&self, key: &str) -> Option<&str>;
    fn taint_keys(&self) -> Vec<&str>;
    /// Each address's type and value, in order.
    fn addresses(&self) -> Vec<(&str, &str)>;
    fn pod_cidrs(&self) -> Vec<&str>;
    fn condition(&self, kind: &str) -> Option<&NodeCondition>;

    /// `True`, `False` or `Unknown`.
    fn condition_status(&self, kind: &str) -> Option<&str> {
        Some(&self.condition(kind)?.status)
    }

    fn has_taint(&self, key: &str) -> bool {
        self.taint_keys().contains(&key)
    }

    fn is_uninitialized(&self) -> bool {
        self.has_taint(UNINITIALIZED_TAINT)
    }

    /// The taint is gone, and it has a providerID and addresses.
    fn has_joined(&self) -> bool {
        !self.is_uninitialized() && self.provider_id().is_some() && !self.addresses().is_empty()
    }
}

impl NodeExt for Node {
    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn taint_keys(&self) -> Vec<&str> {
        let taints = self.spec.iter().flat_map(|spec| &spec.taints).flatten();
        taints.map(|taint| taint.key.as_str()).collect()
    }

    fn addresses(&self) -> Vec<(&str, &str)> {
        let addresses = self
            .status
            .iter()
            .flat_map(|status| &status.addresses)
            .flatten();
        addresses
            .map(|entry| (entry.type_.as_str(), entry.address.as_str()))
            .collect()
    }

    fn pod_cidrs(&self) -> Vec<&str> {
        self.spec
            .iter()
            .flat_map(|spec| &spec.pod_cidrs)
            .flatten()
            .map(String::as_str)
            .collect()
    }

    fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.status
            .as_ref()?
            .conditions
            .as_ref()?
            .iter()
            .find(|other| other.type_ == kind)
    }
}
