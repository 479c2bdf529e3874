//! The part of a Service that its load balancer rests on, and how that is read from JSON. A part
//! that cannot be read makes the Service unreadable, and fails nothing.

use std::sync::Arc;

use bulkhead_proto::v1::{LoadBalancerAddress, ServicePort};
use serde::Deserialize;

use super::{
    TextMap,
    decode::{Part, parse, read},
};

/// Upstream's, so that either program can finish the other's deletions.
pub const LOAD_BALANCER_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: Arc<str>,
    pub deleted: bool,
    pub finalizers: Vec<String>,
    pub annotations: TextMap,
    pub is_load_balancer: bool,
    pub class: Option<String>,
    pub ports: Vec<ServicePort>,
    pub source_ranges: Vec<String>,
    pub local_traffic: bool,
    pub health_check_node_port: i32,
    pub ip_families: Vec<String>,
    pub ip_family_policy: String,
    pub requested_ip: String,
    pub session_affinity: String,
    /// Its `status.loadBalancer.ingress`.
    pub addresses: Vec<LoadBalancerAddress>,
    /// Some part of it could not be read, and is missing here.
    pub unreadable: bool,
}

/// A Service, and its `resourceVersion`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
pub struct VersionedService {
    pub service: Service,
    pub version: u64,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    spec: Option<Part<Spec>>,
    status: Option<Part<Status>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    annotations: Option<Part<TextMap>>,
    finalizers: Option<Part<Vec<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    load_balancer_class: Option<String>,
    ports: Vec<Port>,
    load_balancer_source_ranges: Vec<String>,
    external_traffic_policy: String,
    health_check_node_port: i32,
    ip_families: Vec<String>,
    ip_family_policy: String,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    session_affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    protocol: String,
    port: i32,
    node_port: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancerStatus {
    ingress: Vec<Ingress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ingress {
    hostname: String,
    ip: String,
    ip_mode: String,
}

impl Service {
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn has_finalizer(&self) -> bool {
        (self.finalizers.iter()).any(|name| name == LOAD_BALANCER_FINALIZER)
    }

    /// Whether its status has these addresses. The API server fills in a mode that was left out.
    pub fn shows(&self, addresses: &[LoadBalancerAddress]) -> bool {
        self.addresses.len() == addresses.len()
            && self.addresses.iter().zip(addresses).all(|(has, wanted)| {
                (&has.hostname, &has.ip) == (&wanted.hostname, &wanted.ip)
                    && (wanted.ip_mode.is_empty() || has.ip_mode == wanted.ip_mode)
            })
    }
}

impl From<Object> for VersionedService {
    fn from(object: Object) -> Self {
        let (meta, mut unreadable) = (object.metadata, false);
        let flaw = &mut unreadable;
        let (spec, status) = (read(object.spec, flaw), read(object.status, flaw));
        let version = parse(&meta.resource_version, flaw);
        let ports = spec.ports.into_iter().map(|port| ServicePort {
            name: port.name,
            protocol: port.protocol,
            port: port.port,
            node_port: port.node_port,
        });
        let ingress = status.load_balancer.ingress.into_iter();
        let addresses = ingress.map(|entry| LoadBalancerAddress {
            hostname: entry.hostname,
            ip: entry.ip,
            ip_mode: entry.ip_mode,
        });
        let service = Service {
            namespace: meta.namespace,
            name: meta.name,
            uid: meta.uid.into(),
            deleted: meta.deletion_timestamp.is_some(),
            finalizers: read(meta.finalizers, flaw),
            annotations: read(meta.annotations, flaw),
            is_load_balancer: spec.r#type == "LoadBalancer",
            class: spec.load_balancer_class,
            ports: ports.collect(),
            source_ranges: spec.load_balancer_source_ranges,
            local_traffic: spec.external_traffic_policy == "Local",
            health_check_node_port: spec.health_check_node_port,
            ip_families: spec.ip_families,
            ip_family_policy: spec.ip_family_policy,
            requested_ip: spec.load_balancer_ip,
            session_affinity: spec.session_affinity,
            addresses: addresses.collect(),
            unreadable,
        };
        Self { service, version }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object() -> Value {
        json!({
            "metadata": {
                "namespace": "shop", "name": "web", "uid": "u", "resourceVersion": "7",
                "finalizers": [LOAD_BALANCER_FINALIZER], "annotations": {"a": "b"},
            },
            "spec": {
                "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 32000,
                "loadBalancerIP": "192.0.2.1", "loadBalancerSourceRanges": ["10.0.0.0/8"],
                "ports": [{"protocol": "TCP", "port": 80, "targetPort": "http", "nodePort": 30080}],
            },
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": "VIP"}]}},
        })
    }

    fn decode(object: &Value) -> Service {
        let seen: VersionedService = serde_json::from_str(&object.to_string()).unwrap();
        seen.service
    }

    #[test]
    fn a_service_is_read_and_shows_an_address_whose_mode_was_filled_in() {
        let service = decode(&object());
        assert!(service.is_load_balancer && service.local_traffic && !service.unreadable);
        assert_eq!(service.ports[0].node_port, 30080);
        assert_eq!(service.health_check_node_port, 32000);
        assert_eq!(service.requested_ip, "192.0.2.1");
        assert_eq!(service.source_ranges, ["10.0.0.0/8"]);
        let address = |ip_mode: &str| LoadBalancerAddress {
            ip: "192.0.2.1".into(),
            ip_mode: ip_mode.into(),
            ..LoadBalancerAddress::default()
        };
        assert!(service.shows(&[address("")]) && !service.shows(&[address("Proxy")]));
    }

    #[test]
    fn an_unreadable_service_keeps_its_identity_and_its_finalizer() {
        for part in [
            "/spec/ports",
            "/status/loadBalancer",
            "/metadata/annotations",
        ] {
            let mut object = object();
            *object.pointer_mut(part).unwrap() = json!(7);
            let service = decode(&object);
            assert!(service.unreadable && service.has_finalizer(), "{part}");
            assert_eq!(service.path(), "shop/web");
        }
    }
}
