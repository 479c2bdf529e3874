//! Nodes, Services and a cloud for tests.

use std::sync::{Arc, LazyLock};

use bulkhead_proto::v1::{GetIdentityResponse, Naming};
use k8s_openapi::jiff::Timestamp;

use crate::{
    facts::Facts,
    model::{Answer, Class, Cloud, Networks, Node, Service, Taint, UNINITIALIZED_TAINT},
};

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
        (self.claim, self.class) = (Some(Arc::from(instance_id)), Class::Ours);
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

impl Service {
    /// Of type LoadBalancer, and not yet seen by any controller.
    pub fn named(name: &str) -> Self {
        Self {
            namespace: "default".into(),
            name: name.into(),
            uid: format!("uid-of-{name}").into(),
            is_load_balancer: true,
            ..Self::default()
        }
    }
}

impl Cloud {
    /// Owns `m1`, `test://m1` and `test://here/m1`, and gives out names that start with `host-`.
    pub fn for_tests() -> Self {
        let naming = Naming {
            provider_id_patterns: vec![r"^(?:test://+(?:(?P<region>\w+)/)?)?(?P<id>m\d+)$".into()],
            regions: vec!["here".into()],
            node_name_patterns: vec!["^host-".into()],
        };
        let identity = GetIdentityResponse {
            naming: Some(naming),
            cluster_tag: "cluster/test".into(),
            ..GetIdentityResponse::default()
        };
        Self::new(identity).expect("the patterns are valid")
    }
}

impl<'a> Facts<'a> {
    /// With no rival, and no other controller.
    pub fn for_tests(node: &'a Node, answer: Answer) -> Self {
        static CLOUD: LazyLock<Cloud> = LazyLock::new(Cloud::for_tests);
        Self {
            node,
            answer,
            rivals: Vec::new(),
            networks: Networks::default(),
            cloud: &CLOUD,
            running: &[],
        }
    }
}
